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
        FLOAT_DTYPE, "Accepted as in Keras. Results are float32.", default=None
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
        """Return the statistics whose views `formula` takes, in order."""

    def formula(self, *views: Any) -> Tensor | Parts:
        """Compute the value. Wrappers put axes in front of the views, so index from the right."""
        raise NotImplementedError

    # A metric may define the following.

    def check(self) -> None:
        """Refuse arguments that contradict each other."""

    def default_name(self) -> str:
        return self.key

    def blank(self) -> Tensor | Parts:
        """Return the value before the first batch, when not even the layout is known."""
        return ops.full((), NAN, "float32")

    def _value(self, *views: Any) -> Tensor | Parts:
        """Call `formula`. A base class overrides this to act before or after a user's formula."""
        return self.formula(*views)

    def _field(self) -> str | None:
        """Return the kind of task that the input belongs to, or None if that is unknown."""
        fields = [member._field() for member in self._members()]
        return next(filter(None, fields), None) if fields else self._statistics[0].reader.field

    def _calls_python(self, training: bool) -> bool:
        """Return whether a step of this phase calls Python, which TensorFlow's XLA cannot do."""
        return any(member._calls_python(training) for member in self._members())

    def _constants(self) -> list[Any]:
        """List markers of what a compiled step treats as constant, although the user may
        change it.
        """
        return [each for member in self._members() for each in member._constants()]

    def _depends_on_class_order(self, count: int) -> bool:
        """Return whether the value would change if `count` classes were numbered in another
        order.
        """
        return False

    def _has_no_value_even_if_perfect(self, *views: Any) -> bool:
        """On the host, return whether the labels alone force a stand-in such as `zero_division`."""
        return False

    def _streaming_alternative(self) -> str | None:
        """Name our string for the same value that has no limit on rows, if there is one."""
        return None

    def _method(self, layout: Layout) -> Method:
        """Return the kind of interval that suits this metric."""
        return JackknifeT(self._limits)

    def _textbook_methods(self) -> Mapping[str, Method]:
        """Return the methods that `method=` may name, besides the percentile bootstrap."""
        return {}

    def _is_cheap_to_leave_out(self) -> bool:
        """Return whether all leave-one-out values together cost about as much as one value."""
        return not any(statistic.keeps_rows for statistic in self._statistics)

    def _cases(self, *views: Any) -> np.ndarray:
        """Return the weight of the cases behind each key, or one column for all keys. Host only."""
        return self._statistics[0].cases(views[0])

    # A metric that holds others gives these in place of `formula`.

    def _members(self) -> tuple["AbstractMetric", ...]:
        """Return the metrics inside this one. They keep no state, and read this metric's."""
        return ()

    def _members_view(self, state_view: StateView) -> StateView:
        """Return this metric's state as its members see it."""
        return state_view

    def _metrics_to_warn_of(
        self, state_view: StateView
    ) -> list[tuple["AbstractMetric", StateView]]:
        """Return the metrics that a warning about bad input should name, each with its state."""
        lent = self._members_view(state_view)
        blamed = [pair for member in self._members() for pair in member._metrics_to_warn_of(lent)]
        return blamed or [(self, state_view)]

    @abc.abstractmethod
    def _results(self, state_view: StateView) -> list[Result]:
        """Return every key, with its value, direction and role."""

    @abc.abstractmethod
    def _estimates(self, resamples: Resamples) -> Estimates:
        """Return every key's value with its interval estimates."""

    @abc.abstractmethod
    def _with_defaults(self, shared: Mapping[str, Any]) -> Self:
        """Return a copy, with the `shared` arguments that it takes and has not set."""
