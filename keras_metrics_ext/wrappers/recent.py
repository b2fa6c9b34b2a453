"""Any metric over the last N steps."""

import numpy as np

from keras_metrics_ext.core.arguments import argument, integer, refusal
from keras_metrics_ext.core.composite import MEMBER, Wrapper
from keras_metrics_ext.core.family import descendants_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.state.along import Prepared
from keras_metrics_ext.state.recent import Windowed
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.step import current_step
from keras_metrics_ext.state.view import Snapshot, StateView
from keras_metrics_ext.wrappers.collection import Collection
from keras_metrics_ext.wrappers.foreign import refuse_foreign


def _in_validation(call: Call) -> Call | None:
    step = current_step()
    return call if call.training is False or (step and step.is_symbolic) else None


def _of_whole_validation(statistic: Statistic) -> Statistic:
    return Prepared.of(statistic, _in_validation)


@saveable
class Recent(Wrapper):
    """A metric over the last N steps of this epoch, in every step's logs, as `recent_f1`.

    Up to 20 steps the window is exact. A longer one moves on by a twentieth of its length at a
    time, so it may be that much shorter or longer. The final value of a validation pass, of
    `evaluate` and of an `Evaluator` is that of the whole data set, and not of its last batches.

    >>> metric = Recent("recall", steps=1)
    >>> metric.update_state([1, 1], [0.1, 0.2])
    >>> float(metric([1, 1], [0.9, 0.2]))
    0.5
    """

    key = "recent"
    _goes_inside = (Collection,)

    metric: Argument[MetricLike, Metric] = argument(
        MEMBER, "Any of our metrics that keeps no rows."
    )
    steps: int = argument(
        integer(1, 2**30), "How many steps; 1 gives the batch's own value.", default=100
    )

    def check(self) -> None:
        refuse_foreign(self.metric)
        if any(statistic.keeps_rows for statistic in self.metric._statistics):
            has_bins = any(hasattr(each, "num_bins") for each in descendants_of(self.metric))
            advice = "Give it `num_bins=1024`" if has_bins else "Use `Evaluator(every_steps=...)`"
            raise ValueError(
                f"`Recent` needs a state of a fixed size, and `{self.metric.name}` keeps its rows. "
                f"{advice}."
            )
        if any(statistic.counts_steps for statistic in self.metric._statistics):
            raise refusal("metric", "one that is not `Recent` already", self.metric)
        self.name = self.name or f"recent_{self.metric.name}"
        super().check()

    def wrap(self, statistic: Statistic) -> Statistic:
        return Windowed.of(statistic, self.steps)

    def declare(self) -> tuple[Statistic, ...]:
        return (*super().declare(), *map(_of_whole_validation, self.metric._statistics))

    def _members_view(self, state_view: StateView) -> StateView:
        def fetch(statistic: Statistic) -> Snapshot | None:
            whole = _of_whole_validation(statistic)
            is_validation = state_view.is_final and np.any(state_view.has_data(whole))
            return state_view.snapshot(whole if is_validation else self.wrap(statistic))

        return state_view.through(fetch)
