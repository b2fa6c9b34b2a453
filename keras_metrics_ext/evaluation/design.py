"""How the data came about, and how verdicts on it are to be reached."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from keras_metrics_ext.core.arguments import checked, refusal
from keras_metrics_ext.wrappers.bootstrap import CONFIDENCE, Bootstrap


class Folding(NamedTuple):
    """The rows of each fold in a cross-validation's pooled data."""

    rows: tuple[slice, ...]
    # How many rows a fold tests on, over how many it trains on.
    test_share: float


@dataclasses.dataclass(frozen=True)
class Design:
    """`Bootstrap`'s arguments, and the folds if there are any."""

    confidence: float = 0.95
    replicates: int = 2000
    seed: int | None = None
    cluster: str | int | None = None
    block: int | None = None
    method: Any = None
    folds: Folding | None = None

    def __post_init__(self) -> None:
        checked("confidence", CONFIDENCE, self.confidence)
        if self.folds and self.method:
            raise refusal("method", "None for `Folds`, which have a test of their own", self.method)

    @classmethod
    def taken_from(cls, options: Mapping[str, Any], **own: Any) -> tuple[Self, dict[str, Any]]:
        """Make a design from a user's options, and return it with the other options."""
        names = {field.name for field in dataclasses.fields(cls)} - {"folds"}
        given = {name: x for name, x in options.items() if name in names and x is not None}
        return cls(**own | given), {name: x for name, x in options.items() if name not in names}

    @property
    def tail(self) -> float:
        return (1 - self.confidence) / 2

    def around(self, metric: Any) -> Bootstrap:
        arguments = {name: value for name, value in vars(self).items() if name != "folds"}
        return Bootstrap(metric, **arguments)
