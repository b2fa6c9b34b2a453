"""A callback for metrics on predictions that are not the training outputs."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from keras_metrics_ext.core.arguments import (
    CALLABLE,
    Rule,
    checked,
    integer,
    list_of,
    optional,
    refusal,
)
from keras_metrics_ext.core.composite import warn_if_unlike_keras
from keras_metrics_ext.core.keys import UNNAMED
from keras_metrics_ext.core.reading import has_state, keys_of
from keras_metrics_ext.core.results import final_values
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.keras_hooks import status
from keras_metrics_ext.keras_hooks.callback_list import AddsLogs
from keras_metrics_ext.keras_hooks.monitors import NOT_EVALUATED, logged_by_callbacks
from keras_metrics_ext.keras_hooks.staleness import note_weights
from keras_metrics_ext.models.batches import Batches, ModelBatch
from keras_metrics_ext.models.forward import Forward
from keras_metrics_ext.wrappers.collection import Collection
from keras_metrics_ext.wrappers.foreign import ANY_METRIC
from keras_metrics_ext.wrappers.prepared import Transformed


class Evaluator(AddsLogs):
    """Scores predictions on `data` after each epoch, and logs them as `val_` keys.

    It is for predictions that are not the training outputs, such as decoded boxes or generated
    text, and for further validation sets. It sees what validation would: the model's mask, and
    the weights that `SwapEMAWeights` puts in. Its keys reach History and every other callback,
    wherever it stands among them.

    Args:
        metrics: Our metrics or Keras's, as objects, functions or strings. It works on copies of
            ours: `evaluator.metrics["f1"]` reads the state, or with several data sets
            `evaluator.metrics["clean"]["f1"]`.
        data: `(x, y)` or `(x, y, sample_weight)` as arrays, or a `tf.data.Dataset`, a `PyDataset`,
            a `DataLoader` or a list of such batches. A dict of them by name logs `val_clean_f1`.
        predict: `predict(x)` or `predict(model, x)` gives a batch's predictions; by default the
            model does.
        every: Score every so many epochs. The others log NaN, which callbacks pass over.
        batch_size: For `data` that is arrays.
        output: Which of a model's several outputs to score, by name or place.
        steps: How many batches to take of each data set; by default all.
    """

    def __init__(
        self,
        metrics: Iterable[MetricLike],
        data: Any,
        predict: Callable[..., Any] | None = None,
        every: int = 1,
        batch_size: int = 32,
        *,
        output: str | int | None = None,
        steps: int | None = None,
    ) -> None:
        super().__init__()
        given = checked("metrics", list_of(Rule("", lambda x: x), "a list of metrics"), metrics)
        for metric in given:
            warn_if_unlike_keras(metric)
        members = checked("metrics", list_of(ANY_METRIC, "a list of metrics"), given)
        self.data = data
        self.predict = checked("predict", optional(CALLABLE), predict)
        self.every = checked("every", integer(1), every)
        self.batch_size = checked("batch_size", integer(1), batch_size)
        self.output = output
        self.steps = steps
        by_name = {name: Collection(members) for name in self._data_sets()}
        self.metrics: Any = by_name if isinstance(data, Mapping) else by_name[None]
        self._collections = by_name
        # A transform may pick from several outputs itself.
        self._transforms = any(isinstance(member, Transformed) for member in members)

    def _data_sets(self) -> dict[Any, Batches]:
        """By name, or under None if there is just one."""
        given = self.data if isinstance(self.data, Mapping) else {None: self.data}
        if not given or any(isinstance(data, Iterator) for data in given.values()):
            raise refusal("data", "something that can be read again in each epoch", self.data)
        return {name: Batches(data, self.batch_size, self.steps) for name, data in given.items()}

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        if reason := status.missing.get("callback list"):
            message = (
                f"As {reason}, callbacks that stand before `Evaluator` do not see its keys, and it "
                "does not see the weights of `SwapEMAWeights`."
            )
            warnings.warn(message, stacklevel=2)
        if self.every > 1 and (reason := status.missing.get("monitors")):
            message = f"As {reason}, callbacks count the epochs that `Evaluator` skips as bad ones."
            warnings.warn(message, stacklevel=2)
        known = logged_by_callbacks.setdefault(model, {})
        known.update({metrics: _prefix(name) for name, metrics in self._collections.items()})

    def _feed(self, metrics: Collection, batches: Iterable[ModelBatch]) -> bool:
        """It says whether there was any batch."""
        keeps_all = self._transforms or self.predict is not None
        forward = Forward(
            self.model, self.predict, self.output, keeps_all=keeps_all, gets_model=False
        )
        batch = None
        for batch in batches:
            metrics.update_state(*forward(batch), x=batch.x)
        return batch is not None

    def _scores(self, metrics: Collection, batches: Iterable[ModelBatch]) -> dict[str, float]:
        metrics.reset_state()
        if not self._feed(metrics, batches):
            raise ValueError("`Evaluator` got no batches: its `data` is empty.")
        note_weights(self.model, [metrics])
        return final_values(metrics)

    def _skipped(self, metrics: Collection, batches: Batches) -> dict[str, float]:
        """History needs each key in each epoch, and a first batch tells the names of classes."""
        if not has_state(metrics) and any(UNNAMED in key for key in keys_of(metrics)):
            self._feed(metrics, itertools.islice(batches, 1))
            metrics.reset_state()
        return dict.fromkeys(metrics.result(), NOT_EVALUATED)

    @contextlib.contextmanager
    def _as_in_validation(self) -> Iterator[None]:
        for swapper in self.swappers:
            swapper.on_test_begin()
        try:
            yield
        finally:
            for swapper in self.swappers:
                swapper.on_test_end()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        score = self._skipped if (epoch + 1) % self.every else self._scores
        values = {}
        with self._as_in_validation():
            for name, batches in self._data_sets().items():
                for key, value in score(self._collections[name], batches).items():
                    values[f"val_{_prefix(name)}{key}"] = value
        if taken := values.keys() & logs.keys():
            raise ValueError(
                "Evaluator would overwrite a key. Give its metric another `name=`. Received: "
                f"{sorted(taken)}"
            )
        logs.update(values)


def _prefix(name: Any) -> str:
    return "" if name is None else f"{name}_"
