"""The metrics that a model was compiled with, under the keys that Keras gives them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import Direction


class Compiled(NamedTuple):
    metric: keras.metrics.Metric
    # The metric's name, with the output's name, `weighted_` or a number where Keras adds one.
    key: str
    # The list that it is in: one for each output, with and without weights.
    group: Any

    def key_directions(self) -> dict[str, Direction]:
        if not isinstance(self.metric, Metric):
            return {self.key: None}
        # Keras flattens a dict result under its own keys alone.
        return (
            self.metric.key_directions()
            if self.metric.logs_dict
            else {self.key: self.metric.direction}
        )


def in_container(container: Any) -> Iterator[Compiled]:
    """The metrics in Keras's holder for those of `compile`."""
    seen: Counter[str] = Counter()
    for weighted, attribute in enumerate(("_flat_metrics", "_flat_weighted_metrics")):
        for group in filter(None, getattr(container, attribute, ())):
            prefix = f"{group.output_name}_" if group.output_name else ""
            for metric in group.metrics:
                key = prefix + metric.name
                if weighted and seen[key]:
                    key = f"{prefix}weighted_{metric.name}"
                yield Compiled(metric, f"{key}_{seen[key]}" if seen[key] else key, group)
                seen[key] += 1


def ours_in(model: Any) -> list[Compiled]:
    """Our metrics in `model`, those that a custom step updates included."""
    found = []
    for metric in getattr(model, "metrics", ()):
        found += list(in_container(metric)) or [Compiled(metric, metric.name, None)]
    return [entry for entry in found if isinstance(entry.metric, Metric)]
