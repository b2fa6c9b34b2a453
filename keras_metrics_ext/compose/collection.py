"""Many metrics for the price of one."""

from keras_metrics_ext.compose.members import MEMBER, Composite, merged
from keras_metrics_ext.core.arguments import argument, list_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.state import Readout
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import Direction, Tensor


@saveable
class Collection(Composite):
    """Computes each distinct statistic of its members once, and logs each under its own key.

    It works on copies of the members: `collection["f1"]` is the one that holds the state.
    """

    key = "collection"
    direction = None

    members: tuple[Metric, ...] = argument(
        list_of(MEMBER, "a list of keras_metrics_ext's metrics (Keras's own go beside it)"),
        "Metrics, as objects, functions or strings.",
    )

    def sharers(self) -> tuple[Metric, ...]:
        return self.members

    def declare(self) -> tuple[Statistic, ...]:
        return tuple(statistic for member in self.members for statistic in member.statistics)

    def key_directions(self) -> dict[str, Direction]:
        return merged(self.name, [member.key_directions() for member in self.members])

    def values(self, readout: Readout) -> dict[str, Tensor]:
        return merged(self.name, [member.values(readout) for member in self.members])

    def __getitem__(self, name: str) -> Metric:
        return {member.name: member for member in self.members}[name]

    # Or Python would iterate by asking for members 0, 1, 2...
    __iter__ = None
