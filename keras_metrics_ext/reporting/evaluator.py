"""A callback for metrics on predictions that are not the training outputs."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from keras_metrics_ext.compose.collection import Collection
from keras_metrics_ext.compose.foreign import ANY_METRIC
from keras_metrics_ext.core.arguments import CALLABLE, checked, integer, list_of, optional, refusal
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.inputs.pieces import in_batches
from keras_metrics_ext.keras_hooks import status
from keras_metrics_ext.keras_hooks.callback_list import AddsLogs
from keras_metrics_ext.keras_hooks.monitors import NOT_EVALUATED, logged_by_callbacks


class Evaluator(AddsLogs):
    """Scores predictions on `data` after each epoch, and logs them as `val_` keys.

    It is for predictions that are not the training outputs, such as decoded boxes or generated
    text. Its keys reach History and every other callback, wherever it stands among them.

    Args:
        metrics: Our metrics or Keras's, as objects, functions or strings. It works on copies of
            ours: `evaluator.metrics["f1"]` reads the state.
        data: `(x, y)` or `(x, y, sample_weight)` as arrays, or a `tf.data.Dataset`, a `PyDataset`,
            a `DataLoader` or a list of such batches.
        predict: `predict(x)` gives a batch's predictions; by default `predict_on_batch`.
        every: Score every so many epochs. The others log NaN, which callbacks pass over.
        batch_size: For `data` that is arrays.
    """

    def __init__(
        self,
        metrics: Iterable[MetricLike],
        data: Any,
        predict: Callable[[Any], Any] | None = None,
        every: int = 1,
        batch_size: int = 32,
    ) -> None:
        super().__init__()
        self.metrics = Collection(
            checked("metrics", list_of(ANY_METRIC, "a list of metrics"), metrics)
        )
        if isinstance(data, Iterator):
            raise refusal("data", "something that can be read again in each epoch", data)
        self.data = data
        self.predict = checked("predict", optional(CALLABLE), predict)
        self.every = checked("every", integer(1), every)
        self.batch_size = checked("batch_size", integer(1), batch_size)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        if reason := status.missing.get("callback list"):
            message = f"As {reason}, callbacks that stand before `Evaluator` do not see its keys."
            warnings.warn(message, stacklevel=2)
        if self.every > 1 and (reason := status.missing.get("monitors")):
            message = f"As {reason}, callbacks count the epochs that `Evaluator` skips as bad ones."
            warnings.warn(message, stacklevel=2)
        known = logged_by_callbacks.setdefault(model, [])
        known[:] = [*(metric for metric in known if metric is not self.metrics), self.metrics]

    def _batches(self) -> Iterable[Any]:
        data = self.data
        if isinstance(data, tuple):
            batches = in_batches(self.batch_size, data[1], data[0], *data[2:])
            return ((x, y, *weights) for y, x, *weights in batches)
        if isinstance(data, keras.utils.PyDataset):
            return map(
                data.__getitem__, range(len(data) if hasattr(data, "__len__") else data.num_batches)
            )
        return data.as_numpy_iterator() if hasattr(data, "as_numpy_iterator") else data

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (epoch + 1) % self.every:
            values = dict.fromkeys(self.metrics.result(), NOT_EVALUATED)
        else:
            self.metrics.reset_state()
            for batch in self._batches():
                x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
                y_pred = (self.predict or self.model.predict_on_batch)(x)
                self.metrics.update_state(y, y_pred, weights, x=x)
            values = {key: float(value) for key, value in self.metrics.result().items()}
        if taken := {f"val_{key}" for key in values} & logs.keys():
            raise ValueError(
                "Evaluator would overwrite a key. Give its metric another `name=`. Received: "
                f"{sorted(taken)}"
            )
        logs.update({f"val_{key}": value for key, value in values.items()})
