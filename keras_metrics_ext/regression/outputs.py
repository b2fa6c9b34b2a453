"""Base classes for metrics on numbers, with one value for each output."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import (
    FLAG,
    NAMES,
    NOT_NEGATIVE,
    argument,
    either,
    list_of,
    one_of,
    refusal,
)
from keras_metrics_ext.core.keys import Parts
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.types import (
    Argument,
    Names,
    Numbers,
)
from keras_metrics_ext.inputs.batch import Reader
from keras_metrics_ext.regression.readers import RegressionReader

CONSTANT = "the targets or the predictions are constant"
_Combining = Literal["uniform_average", "raw_values", "variance_weighted", "pooled"] | None


class TargetMetric(DataMetric):
    """A metric on numeric targets."""

    _is_smooth = True
    _shapes = "Both are `(..., outputs)`; `(N,)` and `(N, 1)` are the same."

    _: KW_ONLY
    ignore_nan: bool = argument(FLAG, "Whether to skip targets that are NaN.", default=False)

    def reader(self) -> Reader:
        return reader_for(self, RegressionReader)


class RegressionMetric(TargetMetric):
    """Subclasses give `per_output`, whose last axis is the outputs."""

    weighs_by_variance: ClassVar[bool] = False

    _: KW_ONLY
    multioutput: Argument[_Combining | Numbers, _Combining | tuple[float, ...]] = argument(
        either(
            one_of("uniform_average", "raw_values", "variance_weighted", "pooled", None),
            list_of(NOT_NEGATIVE, "a list of one weight for each output"),
        ),
        'How outputs combine, as in scikit-learn; "raw_values" or None logs one key each, and '
        '"pooled" scores all of them as one.',
        default="uniform_average",
    )
    output_names: Names = argument(NAMES, "A name for each output, for keys.", default=None)

    def check(self) -> None:
        super().check()
        if self.multioutput == "variance_weighted" and not self.weighs_by_variance:
            allowed = '"variance_weighted" only for R2Score and ExplainedVariance'
            raise refusal("multioutput", allowed, self.multioutput)
        if isinstance(self.multioutput, tuple) and not any(self.multioutput):
            raise refusal("multioutput", "weights that are not all 0", self.multioutput)

    def reader(self) -> Reader:
        given = self.output_names or self.multioutput
        by_step = len(given) > 1 if isinstance(given, tuple) else self.has_parts
        return reader_for(self, RegressionReader, self.multioutput == "pooled", by_step)

    @property
    def has_parts(self) -> bool:
        return self.multioutput in ("raw_values", None)

    def per_output(self, *views: Any) -> Tensor:
        raise NotImplementedError

    def formula(self, *views: Any) -> Tensor | Parts:
        values = self.per_output(*views)
        count = values.shape[-1]
        for name in ("multioutput", "output_names"):
            given = getattr(self, name)
            if isinstance(given, tuple) and len(given) != count:
                raise refusal(name, f"one entry for each of {count} output(s)", given)
        if self.has_parts:
            return Parts(self.output_names or [str(i) for i in range(count)], values)
        if self.multioutput in ("uniform_average", "pooled"):
            return ops.mean(values, axis=-1)
        if self.multioutput == "variance_weighted":
            scatter = views[0].scatter_true
            weights = ops.where(ops.sum(scatter, axis=-1, keepdims=True) > 0, scatter, 1.0)
        else:
            weights = ops.convert_to_tensor(self.multioutput, backend.float_dtype)
        return ops.sum(ops.where(weights > 0, values, 0.0) * weights, axis=-1) / ops.sum(
            weights, axis=-1
        )

    def blank(self) -> Tensor | Parts:
        names = self.output_names or ()
        return Parts(names, ops.full((len(names),), NAN)) if self.has_parts else super().blank()
