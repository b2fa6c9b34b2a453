"""Some metrics on some data sets, for whatever weights a model has when it is asked."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras

from keras_metrics_ext.core.arguments import CALLABLE, Rule, checked, list_of, optional, refusal
from keras_metrics_ext.core.joining import join, shares_of
from keras_metrics_ext.core.keys import UNNAMED
from keras_metrics_ext.core.reading import has_state, keys_of
from keras_metrics_ext.core.results import final_values
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.keras_hooks.adapter import adapter_of
from keras_metrics_ext.keras_hooks.staleness import note_weights
from keras_metrics_ext.models.batches import Batches, ModelBatch
from keras_metrics_ext.models.forward import Forward, output_name
from keras_metrics_ext.models.scored_metrics import ScoredMetrics
from keras_metrics_ext.models.shares import Meeting, OwnShare, distinct_shares
from keras_metrics_ext.wrappers.prepared import Transformed


def prefix_of(name: Any) -> str:
    """Return what a data set's name puts before its keys."""
    return "" if name is None else f"{name}_"


def _is_read_only_once(data: Any) -> bool:
    # What `flow_from_directory` returns is both an iterator and a `PyDataset`.
    return isinstance(data, Iterator) and not isinstance(data, keras.utils.PyDataset)


class Scorer:
    """Scores an `Evaluator`'s data sets. It takes the same arguments."""

    def __init__(
        self,
        metrics: Iterable[MetricLike],
        data: Any,
        predict: Callable[..., Any] | None,
        batch_size: int,
        output: str | int | None,
        steps: int | None,
    ) -> None:
        given = checked("metrics", list_of(Rule("", lambda x: x), "a list of metrics"), metrics)
        # The data sets by name. A single one has the name None.
        self._data = dict(data) if isinstance(data, Mapping) else {None: data}
        if not self._data or any(map(_is_read_only_once, self._data.values())):
            raise refusal("data", "something that can be read again in each epoch", data)
        self._predict = checked("predict", optional(CALLABLE), predict)
        self._output = output
        self._batches = {name: Batches(own, batch_size, steps) for name, own in self._data.items()}
        self.collections = {name: ScoredMetrics(given) for name in self._data}
        # A transform may pick from several outputs itself.
        self._keeps_all = bool(predict) or any(isinstance(m, Transformed) for m in given)

    @property
    def keys(self) -> list[str]:
        """List the keys, as far as they are known before the first batch."""
        pairs = self.collections.items()
        return [f"val_{prefix_of(name)}{key}" for name, own in pairs for key in keys_of(own)]

    def _feed(self, model: Any, metrics: ScoredMetrics, batches: Iterable[ModelBatch]) -> bool:
        """Update the metrics with every batch, and return whether there was any."""
        forward = Forward(
            model, self._predict, self._output, keeps_all=self._keeps_all, gets_model=False
        )
        is_empty = True
        for batch in batches:
            scored = forward(batch)
            if is_empty:
                metrics.start_over(model, self._output, Call.of(*scored))
            metrics.update_state(*scored, x=batch.x)
            is_empty = False
        return not is_empty

    def _feed_together(self, model: Any, name: Any, meeting: Meeting) -> bool:
        metrics = self.collections[name]
        own = OwnShare(self._data[name], self._batches[name])
        share = shares_of([metrics]) if self._feed(model, metrics, own) else None
        shares = distinct_shares(meeting.processes, meeting.next_key(), own.identity, share)
        join([metrics], list(filter(None, shares)))
        return any(shares)

    def scores(self, model: Any, meeting: Meeting | None) -> dict[str, float]:
        """Score each data set. With a `meeting`, join the data of all processes."""
        values: dict[str, float] = {}
        for name, metrics in self.collections.items():
            metrics.reset_state()
            if meeting:
                has_data = self._feed_together(model, name, meeting)
            else:
                has_data = self._feed(model, metrics, self._batches[name])
            if not has_data:
                raise ValueError("`Evaluator` got no batches: its `data` is empty.")
            adapter = adapter_of(model)
            note_weights(model, adapter.run, [metrics])
            adapter.note_reading(output_name(model, self._output), metrics)
            values |= {f"val_{prefix_of(name)}{key}": x for key, x in final_values(metrics).items()}
        return values

    def keys_in_logs(self, model: Any) -> list[str]:
        """List the keys, which History needs in every epoch.

        A first batch gives the classes' names.
        """
        keys = []
        for name, metrics in self.collections.items():
            if not has_state(metrics) and any(UNNAMED in key for key in keys_of(metrics)):
                self._feed(model, metrics, itertools.islice(self._batches[name], 1))
                metrics.reset_state()
            keys += [f"val_{prefix_of(name)}{key}" for key in metrics.result()]
        return keys
