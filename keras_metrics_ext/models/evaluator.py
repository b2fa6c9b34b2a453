"""A callback that validates on any predictions, after each epoch or every N steps."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import keras

from keras_metrics_ext.backend.processes import PATIENCE, other_processes
from keras_metrics_ext.core.arguments import FLAG, checked, integer, optional, refusal
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.keras_hooks import status
from keras_metrics_ext.keras_hooks.adapter import adapter_of
from keras_metrics_ext.keras_hooks.callback_list import AddsLogs
from keras_metrics_ext.keras_hooks.monitors import NOT_EVALUATED
from keras_metrics_ext.keras_hooks.undisturbed import as_in_validation, undisturbed, with_values
from keras_metrics_ext.models.clock import Clock
from keras_metrics_ext.models.scorer import Scorer, prefix_of
from keras_metrics_ext.models.shares import Meeting

_STEERING = (keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau)
_ALONE = (
    "Only some processes have this `Evaluator`, so a decision on its keys would not reach the "
    "others. Give every process the same `Evaluator` and callbacks."
)


class Evaluator(AddsLogs):
    """A callback that scores `data` after each epoch or every N steps, and logs `val_` keys.

    Use it for long epochs, for further validation sets, and for predictions that are not the
    training outputs, such as decoded boxes or generated text. It sees what validation would: the
    model's mask, and the weights that `SwapEMAWeights` swaps in. Its keys reach History and every
    other callback, wherever it stands in the list. It does not change the training.

    ```python
    evaluator = kme.Evaluator(["f1"], {"clean": (x_clean, y_clean), "noisy": (x_noisy, y_noisy)})
    model.fit(x, y, epochs=9, callbacks=[evaluator, keras.callbacks.EarlyStopping("val_noisy_f1")])
    ```

    Args:
        metrics: Our metrics or Keras's, as objects, functions or strings. It works on copies of
            ours: `evaluator.metrics["f1"]` reads the state, or with several data sets
            `evaluator.metrics["clean"]["f1"]`.
        data: `(x, y)` or `(x, y, sample_weight)` as arrays, or a `tf.data.Dataset`, a `PyDataset`,
            a `DataLoader` or a list of such batches. A dict of them by name logs `val_clean_f1`.
        predict: `predict(x)` or `predict(model, x)` returns a batch's predictions. By default the
            model predicts them.
        every: Score every N epochs. The other epochs log NaN, which callbacks skip.
        batch_size: The batch size, if `data` is arrays.
        output: The name or the index of the output to score, in a multi-output model.
        steps: How many batches to take from each data set. The default is all.
        every_steps: Also score after every N training steps, counted across epochs.
        at_start: Whether to score before the first step too.
        callbacks: Keras callbacks that treat each scoring as an epoch, with `step` in its logs.
            They see the weights that were scored.

    Attributes:
        history: A dict with a list for "step" and for each key, with an entry for each scoring.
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
        every_steps: int | None = None,
        at_start: bool = False,
        callbacks: Iterable[keras.callbacks.Callback] | None = None,
    ) -> None:
        super().__init__()
        self.every = checked("every", integer(1), every)
        self.every_steps = checked("every_steps", optional(integer(1)), every_steps)
        self.at_start = checked("at_start", FLAG, at_start)
        self.callbacks = keras.tree.flatten([] if callbacks is None else callbacks)
        if not all(isinstance(each, keras.callbacks.Callback) for each in self.callbacks):
            raise refusal("callbacks", "a list of Keras callbacks", callbacks)
        self._scorer = Scorer(metrics, data, predict, batch_size, output, steps)
        collections = self._scorer.collections
        self.metrics: Any = collections if isinstance(data, Mapping) else collections[None]
        self.history: dict[str, list[Any]] = {"step": []}
        self._clock: Clock | None = None
        self._meeting: Meeting | None = None
        # With several processes, the weights at the start until it is known who scores them.
        self._first_weights: list[Any] | None = None
        self._latest: dict[str, float] = {}
        # Keras need not wait for each step where this only counts them.
        self.async_safe = not (every_steps or at_start)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        if reason := status.missing.get("callback list"):
            message = (
                f"As {reason}, callbacks that stand before `Evaluator` do not see its keys, and it "
                "does not see the weights of `SwapEMAWeights`."
            )
            warn(message)
        if self.every > 1 and (reason := status.missing.get("monitors")):
            message = f"As {reason}, callbacks count the epochs that `Evaluator` skips as bad ones."
            warn(message)
        known = adapter_of(self.model).run.logged_by_callbacks
        known.update({each: prefix_of(name) for name, each in self._scorer.collections.items()})
        for callback in self.callbacks:
            callback.set_model(model)

    def on_train_begin(self, logs: Any = None) -> None:
        self._clock, self._first_weights, self._latest = None, None, {}
        processes = other_processes()
        name = fingerprint([self._scorer.keys, self.every, self.every_steps, self.at_start])
        self._meeting = Meeting(processes, name) if processes else None
        for callback in self.callbacks:
            callback.set_params({**(self.params or {}), "epochs": None, "steps": None})
            callback.on_train_begin({})

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._clock:
            return self._clock.begin_epoch()
        # Other callbacks may have restored a backup, so the clock starts only now.
        self._clock = clock = Clock(
            self.model, epoch, (self.params or {}).get("steps"), self.every_steps
        )
        steps = self.history["step"]
        if steps and (steps[-1] > clock.step or not clock.step):
            self.history = {"step": []}
        if self.at_start and self.history["step"][-1:] != [clock.step]:
            if self._meeting:
                self._first_weights = self.model.get_weights()
            else:
                self._score(clock.step)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        clock = cast(Clock, self._clock)
        if self._first_weights is not None:
            with with_values(self.model.weights, self._first_weights):
                self._score(clock.step, is_averaged=False)
            self._first_weights = None
        if clock.is_due_after(batch):
            self._score(clock.step)
            if adapter_of(self.model).run.has_validation:
                self._refuse_taken(self._latest, {f"val_{key}" for key in logs})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # A loop of the user's own may call nothing but this.
        step = self._clock.step if self._clock else 0
        if self._clock and self._latest and self.history["step"][-1] == step:
            values = self._latest
        elif (epoch + 1) % self.every:
            with undisturbed(self.model):
                values = dict.fromkeys(self._scorer.keys_in_logs(self.model), NOT_EVALUATED)
        else:
            values = self._score(step)
        self._refuse_taken(values, logs)
        logs.update(values)

    def on_train_end(self, logs: Any = None) -> None:
        for callback in self.callbacks:
            callback.on_train_end(dict(self._latest))
        if self._meeting:
            self._meeting.leave()

    def _refuse_taken(self, values: Mapping[str, float], keys: Iterable[str]) -> None:
        if taken := values.keys() & set(keys):
            raise ValueError(
                "Evaluator would overwrite a key. Give its metric another `name=`. Received: "
                f"{sorted(taken)}"
            )

    def _score(self, step: int, is_averaged: bool = True) -> dict[str, float]:
        model = self.model
        meeting = self._meeting if self._meeting and self._meeting.are_all_there else None
        with undisturbed(model), as_in_validation(model, self.beside if is_averaged else ()):
            self._latest = values = self._scorer.scores(model, meeting)
            epoch = len(self.history["step"])
            logs = {"step": step, **values}
            for key, value in logs.items():
                self.history.setdefault(key, []).append(value)
            if (self.every_steps or self.at_start) and not (meeting and meeting.processes.rank):
                self.write_by_step(values, step)
            for callback in self.callbacks:
                callback.on_epoch_begin(epoch, {})
                callback.on_epoch_end(epoch, logs)
        if self._meeting:
            self._agree(meeting)
        return values

    def _agree(self, meeting: Meeting | None) -> None:
        """Share a decision to stop. If one process stopped alone, the others would wait forever."""
        model = self.model
        if meeting:
            wishes = meeting.processes.gather(meeting.next_key(), model.stop_training, PATIENCE)
            model.stop_training = any(wishes)
            return
        steering = (c for c in (*self.callbacks, *self.beside) if isinstance(c, _STEERING))
        is_stopping = self.callbacks and model.stop_training
        if is_stopping or any(callback.monitor in self._latest for callback in steering):
            raise ValueError(_ALONE)
