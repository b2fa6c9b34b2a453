"""A full metric from a user's formula of counts."""

from collections.abc import Callable
from typing import Any, ClassVar, overload

from keras_metrics_ext.backend.types import Direction, Tensor
from keras_metrics_ext.classification.counting import WITH_SAMPLES, CountMetric
from keras_metrics_ext.classification.statistics.counts import Counts
from keras_metrics_ext.core.registry import MetricFunction
from keras_metrics_ext.inputs.shapes import as_float, fits
from keras_metrics_ext.intervals.estimates import ANY_NUMBER
from keras_metrics_ext.wrappers.formulas import as_decorator
from keras_metrics_ext.wrappers.users_code import call_users


class _UserCounts(CountMetric):
    averages = WITH_SAMPLES
    _limits = ANY_NUMBER
    user_formula: ClassVar[Callable[..., Tensor]]

    def score(self, counts: Counts) -> Tensor:
        value = as_float(
            call_users(type(self).user_formula, counts.tp, counts.fp, counts.fn, counts.tn)
        )
        if not fits(tuple(value.shape), tuple(counts.tp.shape)):
            raise ValueError(
                f"`{self.key}` must work entry by entry, with no sum or mean: the counts hold one "
                f"entry per class. Received: a result of shape {tuple(value.shape)}"
            )
        return value


@overload
def from_counts(
    formula: Callable[..., Any], *, direction: Direction = None, name: str | None = None
) -> MetricFunction[...]: ...


@overload
def from_counts(
    *, direction: Direction = None, name: str | None = None
) -> Callable[[Callable[..., Any]], MetricFunction[...]]: ...


def from_counts(
    formula: Callable[..., Tensor] | None = None,
    *,
    direction: Direction = None,
    name: str | None = None,
) -> Any:
    """Make a metric from `formula(tp, fp, fn, tn)`, written with operators or `keras.ops`.

    The result goes into `compile`, can be called on `(y_true, y_pred)`, and has its class, which
    takes `threshold`, `average` and the rest, as `.metric_class`.

    >>> @from_counts(direction="min")
    ... def cost(tp, fp, fn, tn):
    ...     return fp + 10 * fn
    >>> float(cost([0, 1, 1], [0.9, 0.2, 0.8]))
    11.0

    Args:
        formula: Gets each count as a tensor with an entry for each class.
        direction: "max" if higher is better, "min" if lower is, None if neither.
        name: The key in History; by default the formula's name.

    Returns:
        A metric function, or a decorator that makes one if `formula` is left out.
    """
    return as_decorator(_UserCounts, formula, direction, name)
