"""A user's own wrapper, which changes what any metric is given."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.arguments import argument
from keras_metrics_ext.core.composite import MEMBER, Wrapper
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.state.along import Prepared
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.wrappers.users_code import adopt


@dataclasses.dataclass(frozen=True)
class _Preparation:
    identity: tuple[type[Metric], str]
    prepare: Callable[..., tuple[Any, Any, Any]] = dataclasses.field(compare=False)

    def __call__(self, call: Call) -> Call:
        with on_host(False):
            y_true, y_pred, weights = self.prepare(
                call.y_true, call.y_pred, call.sample_weight, call.x
            )
        return call.with_tensors(y_true, y_pred).changed(sample_weight=weights)


class InputWrapper(Wrapper):
    """The base for your own wrapper: any metric, on what `prepare` makes of each batch.

    It logs its member's keys. Each annotated attribute is an argument of its constructor, and is
    saved with the model.

    >>> class Unweighted(InputWrapper):
    ...     def prepare(self, y_true, y_pred, sample_weight, x):
    ...         return y_true, y_pred, None
    >>> float(Unweighted("recall")([1, 1], [0.9, 0.1], sample_weight=[3, 1]))
    0.5
    """

    key = "input_wrapper"

    metric: Argument[MetricLike, Metric] = argument(MEMBER, "Any of our metrics.")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        adopt(cls)

    def prepare(self, y_true: Any, y_pred: Any, sample_weight: Any, x: Any) -> tuple[Any, Any, Any]:
        """Return `(y_true, y_pred, sample_weight)` for the member, with one row for each row given.

        `x` is the model's inputs. The weights and `x` may be None.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `prepare`.")

    def wrap(self, statistic: Statistic) -> Statistic:
        own = {k: v for k, v in self.arguments().items() if k not in ("metric", "name")}
        return Prepared.of(statistic, _Preparation((type(self), fingerprint(own)), self.prepare))
