"""A user's own stateful metric, from terms that are summed over the epoch."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Direction, Tensor
from keras_metrics_ext.core.metric import DataMetric, Metric, reader_for
from keras_metrics_ext.core.sums import identity_of
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import BAD_TERM
from keras_metrics_ext.inputs.rows import RowReader
from keras_metrics_ext.inputs.shapes import as_float, fits
from keras_metrics_ext.intervals.cases import in_a_mean
from keras_metrics_ext.intervals.methods import CheckedBootstrap, Method
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.stores import Summed
from keras_metrics_ext.wrappers.users_code import adopt, call_users


@dataclasses.dataclass(frozen=True)
class TermLayout(Layout):
    names: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class NamedSums(Summed):
    """Sums of a user's terms. Their names travel with the layout, so that a pickle keeps them."""

    identity: tuple[type[Metric], str]
    terms: Callable[[Batch], dict[str, Tensor]] = dataclasses.field(compare=False)

    def read(self, call: Call, earlier: Layout | None) -> Batch:
        batch = self.reader.batch_of(call, earlier)
        terms = self.terms(batch)
        columns = ops.concatenate(list(terms.values()), axis=1)
        faults = batch.faults | {BAD_TERM: batch.reducer.count_outside(ops.sum(columns, axis=1))}
        return batch.changed(
            layout=TermLayout("terms", len(terms), names=tuple(terms)),
            y_pred=columns,
            faults=faults,
        )

    def summarize(self, batch: Batch) -> Tensor:
        """Sum the terms.

        An extra last column shows that rows came, even if all their terms were 0.
        """
        return batch.reducer.total(
            ops.concatenate([batch.y_pred, ops.ones_like(batch.y_pred[:, :1])], axis=1)
        )

    def view(self, layout: Any, summary: Tensor) -> dict[str, Tensor]:
        return dict(zip(layout.names, ops.unstack(summary[..., :-1], axis=-1), strict=True))

    def cases(self, view: dict[str, np.ndarray]) -> np.ndarray:
        """Count the cases conservatively, since the value may depend on a sum of only a few
        rows.
        """
        return in_a_mean(np.abs(np.stack(list(view.values()), axis=-1)))


class TermMetric(DataMetric):
    """A metric whose `_terms` come from a user's code."""

    _is_smooth = True
    _unit = "row"
    _pools_before_its_formula = True

    def _terms(self, batch: Batch) -> dict[str, Tensor]:
        """Return the terms by name, each as `(positions, 1)`."""
        raise NotImplementedError

    def _method(self, layout: Layout) -> Method:
        # One large term lowers the count, and the samples that have one need an interval most.
        return CheckedBootstrap(least_units=3)

    def _per_position(self, term: Any, batch: Batch, like: Tensor) -> Tensor:
        if isinstance(term, int | float):
            term = as_float(ops.ones_like(like)) * term
        shape = tuple(getattr(term, "shape", ()))
        if len(shape) not in (1, 2) or not fits(shape[:1], tuple(batch.y_true.shape[:1])):
            raise ValueError(
                f"`{self.key}` must return one term for each sample, with no sum or mean over the "
                f"batch. Received: shape {shape} from y_true.shape={tuple(batch.y_true.shape)}"
            )
        term = as_float(term)
        return ops.expand_dims(term, 1) if len(shape) == 1 else ops.sum(term, axis=1, keepdims=True)

    def declare(self) -> tuple[Statistic, ...]:
        return (NamedSums(reader_for(self, RowReader), identity_of(self), self._terms),)


class SumMetric(TermMetric):
    """The base for your own metric: a formula of terms that are summed over the epoch.

    A subclass gives `terms` and `formula`, and a `direction`. It gets masks, weights, exact sums,
    replicas, saving and every wrapper. Its key is its name in snake case, and each annotated
    attribute is an argument of its constructor.

    >>> class PowerError(SumMetric):
    ...     direction = "min"
    ...     power: float = 2.0
    ...
    ...     def terms(self, y_true, y_pred):
    ...         return {"error": keras.ops.abs(y_true - y_pred) ** self.power, "count": 1}
    ...
    ...     def formula(self, sums):
    ...         return (sums["error"] / sums["count"]) ** (1 / self.power)
    >>> metric = PowerError(power=1)
    >>> metric.name, float(metric([1, 2], [2, 5]))
    ('power_error', 2.0)
    """

    direction = cast(Direction, None)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        adopt(cls)

    def terms(self, y_true: Tensor, y_pred: Tensor) -> Mapping[str, Any]:
        """Return each position's terms by name, from `(positions, columns)` tensors.

        A plain number stands for that number at each entry of `y_true`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `terms(y_true, y_pred)`.")

    def formula(self, sums: Mapping[str, Tensor]) -> Tensor:
        """Compute the value from the sums of the terms over columns and, weighted, over the epoch.

        Write it entry by entry: under a wrapper, a sum has an entry for each group or resample.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `formula(sums)`.")

    def _terms(self, batch: Batch) -> dict[str, Tensor]:
        terms = call_users(self.terms, batch.y_true, batch.y_pred)
        if not isinstance(terms, Mapping) or not terms:
            raise ValueError(f"`{self.key}` must return a dict of terms. Received: {terms!r:.80}")
        return {
            name: self._per_position(terms[name], batch, batch.y_true) for name in sorted(terms)
        }

    def _value(self, *views: Any) -> Tensor:
        value = as_float(call_users(self.formula, *views))
        like = next(iter(views[0].values()))
        if not fits(tuple(value.shape), tuple(like.shape)):
            raise ValueError(
                f"The formula of `{self.key}` must work entry by entry, with no sum or mean. "
                f"Received: shape {tuple(value.shape)} from sums of shape {tuple(like.shape)}"
            )
        return value
