"""What a metric defines. core/metric.py does the rest, and gives Keras's interface."""

import abc
from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self, cast

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Direction, Tensor
from keras_metrics_ext.core.arguments import FLOAT_DTYPE, TEXT, argument
from keras_metrics_ext.core.declared import Declared
from keras_metrics_ext.core.keys import Parts, Result
from keras_metrics_ext.core.resamples import Estimates, Resamples
from keras_metrics_ext.core.types import Argument
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.intervals.estimates import ANY_NUMBER
from keras_metrics_ext.intervals.methods import JackknifeT, Method
from keras_metrics_ext.state.metric_state import MetricState
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView


class AbstractMetric(Declared):
    """A metric is a statistic plus a formula: `declare` names the one, and `formula` is the other.

    Members that start with an underscore are the package's, and keep out of the way of the
    arguments of a user's subclass.
    """

    # The default name, the function's name and the string.
    key: ClassVar[str]
    # Whether higher or lower is better; None if neither is.
    direction = cast(Direction, "max")
    # The least and the greatest value that it can take.
    _limits = ANY_NUMBER
    # Why valid data may have no value, for the warning.
    _undefined_when: ClassVar[str] = "its formula divides by zero on this data"
    # Whether the function has a gradient.
    _is_smooth: ClassVar[bool] = False
    # The least data that has a value: an "example" such as a whole image, any single "row" as for a
    # loss, or only several "rows" together, as for an area.
    _unit = cast(str, "rows")
    # Whether it is still no mean over those units, as a root of a mean or a ratio of sums is not.
    _pools_before_its_formula: ClassVar[bool] = False
    # Whether even a single value is logged as a dict.
    _is_dict: ClassVar[bool] = False

    # Set when the metric is made. They have no annotations, which would make them arguments.
    _statistics = cast(tuple[Statistic, ...], ())
    _state = cast(MetricState, None)
    _held_by = cast("Callable[[], AbstractMetric | None] | None", None)
    _warned = cast(set[Hashable], None)

    _: KW_ONLY
    name: Argument[str | None, str] = argument(
        TEXT, "The key in History, in place of the default.", default=None
    )
    dtype: Argument[Any, str] = argument(
        FLOAT_DTYPE, "Taken as in Keras; results are float32.", default=None
    )

    @property
    def _holder(self) -> "AbstractMetric | None":
        """Return the metric that holds this one. The link is weak, so that it makes no cycle."""
        link = vars(self).get("_held_by")
        return link() if link else None

    @property
    def _is_mean(self) -> bool:
        """Return whether its value is the mean of its values on batches of one size."""
        return self._unit != "rows" and not self._pools_before_its_formula

    # Every metric gives these two.

    @abc.abstractmethod
    def declare(self) -> tuple[Statistic, ...]:
        """The statistics whose views `formula` takes, in order."""

    def formula(self, *views: Any) -> Tensor | Parts:
        """The value. Wrappers put axes in front of the views, so index from the right."""
        raise NotImplementedError

    # It may give these.

    def check(self) -> None:
        """Refuse arguments that contradict each other."""

    def default_name(self) -> str:
        return self.key

    def blank(self) -> Tensor | Parts:
        """The value before the first batch, when not even the layout is known."""
        return ops.full((), NAN, "float32")

    def _value(self, *views: Any) -> Tensor | Parts:
        """`formula`, for a base class that must step in before or after a user's."""
        return self.formula(*views)

    def _field(self) -> str | None:
        """The kind of task that its input belongs to, if that shows."""
        fields = [member._field() for member in self._members()]
        return next(filter(None, fields), None) if fields else self._statistics[0].reader.field

    def _calls_python(self, training: bool) -> bool:
        """Whether a step of this phase must, which TensorFlow's XLA cannot."""
        return any(member._calls_python(training) for member in self._members())

    def _constants(self) -> list[Any]:
        """Stand for what a compiled step holds fixed, though the user may change it."""
        return [each for member in self._members() for each in member._constants()]

    def _hangs_on_class_order(self, count: int) -> bool:
        """Whether its value would change if so many classes were numbered in another order."""
        return False

    def _has_no_value_even_if_perfect(self, *views: Any) -> bool:
        """On the host, return whether the labels alone force a stand-in such as `zero_division`."""
        return False

    def _streaming_alternative(self) -> str | None:
        """Name our string for the same value that has no limit on rows, if there is one."""
        return None

    def _method(self, layout: Layout) -> Method:
        """The kind of interval that suits this metric."""
        return JackknifeT(self._limits)

    def _textbook_methods(self) -> Mapping[str, Method]:
        """Those that `method=` may name for it, besides the percentile bootstrap."""
        return {}

    def _is_cheap_to_leave_out(self) -> bool:
        """Whether its values without each unit in turn cost about what one value does."""
        return not any(statistic.keeps_rows for statistic in self._statistics)

    def _cases(self, *views: Any) -> np.ndarray:
        """On the host, the weight that each key rests on; or one column for all keys."""
        return self._statistics[0].cases(views[0])

    # A metric that holds others gives these in place of `formula`.

    def _members(self) -> tuple["AbstractMetric", ...]:
        """They keep no state of their own, and read this metric's."""
        return ()

    def _members_view(self, state_view: StateView) -> StateView:
        """This metric's state, as its members see it."""
        return state_view

    def _metrics_to_warn_of(
        self, state_view: StateView
    ) -> list[tuple["AbstractMetric", StateView]]:
        """The metrics that a warning about bad input should name, each with its state."""
        lent = self._members_view(state_view)
        blamed = [pair for member in self._members() for pair in member._metrics_to_warn_of(lent)]
        return blamed or [(self, state_view)]

    @abc.abstractmethod
    def _results(self, state_view: StateView) -> list[Result]:
        """Every key, with its value, direction and role."""

    @abc.abstractmethod
    def _estimates(self, resamples: Resamples) -> Estimates:
        """Every key's value with its intervals."""

    @abc.abstractmethod
    def _with_defaults(self, shared: Mapping[str, Any]) -> Self:
        """A copy, with the `shared` arguments that it takes and has not set."""
