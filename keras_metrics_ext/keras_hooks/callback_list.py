"""Puts callbacks that log keys before those that read them, and finds TensorBoard's event files.

TensorBoard's Python loader leaves a file for good once a newer one appears in the same folder, so
pictures must join the files that Keras's callback writes.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from keras_metrics_ext.keras_hooks import patching, status
from keras_metrics_ext.keras_hooks.adapter import attached_adapter, known_adapter


class AddsLogs(keras.callbacks.Callback):
    """A callback that runs before the others, since it logs keys that they may read."""

    # All that run beside it.
    beside: Sequence[Any] = ()

    def write_by_step(self, values: Mapping[str, float], step: int) -> None:
        """Write values to Keras's TensorBoard callbacks, under their tags for validation by
        step.
        """
        for board in (
            each for each in self.beside if isinstance(each, keras.callbacks.TensorBoard)
        ):
            writer = board._val_writer
            for key, value in values.items():
                tag = f"evaluation_{key.removeprefix('val_')}_vs_iterations"
                if not hasattr(writer, "as_default"):
                    writer.add_scalar(tag, value, step)
                    continue
                with writer.as_default(), board.summary.record_if(True):
                    board.summary.scalar(tag, value, step=step)
            writer.flush()


class JoinsTensorBoard(keras.callbacks.Callback):
    """A callback that writes into the event files of Keras's, where that runs beside it."""

    boards: Sequence[Any] = ()

    def finish(self) -> None:
        """Write what is pending. `fit` calls this also if it raises, and skips `on_train_end`."""

    def writer_beside(self, log_dir: str, split: str) -> Any:
        """Return the TensorFlow or tensorboardX writer for this folder, or None if there is
        none.
        """
        for board in self.boards:
            if os.path.abspath(board.log_dir) == os.path.abspath(log_dir):
                return board._train_writer if split == "train" else board._val_writer
        return None


def _beginning_an_epoch(
    begin: Callable[..., None], callbacks: Any, *args: Any, **kwargs: Any
) -> None:
    model = callbacks.model
    if adapter := known_adapter(model):
        adapter.begin_epoch(model)
    begin(callbacks, *args, **kwargs)
    if adapter and adapter.run.is_fitting:  # A callback may have changed a metric's constants.
        adapter.renew_function(model, True)


def _arrange(set_model: Callable[..., None], callbacks: Any, model: Any) -> None:
    members = callbacks.callbacks
    members.sort(key=lambda callback: not isinstance(callback, AddsLogs))
    for callback in members:
        if isinstance(callback, JoinsTensorBoard):
            callback.boards = [c for c in members if isinstance(c, keras.callbacks.TensorBoard)]
        if isinstance(callback, AddsLogs):
            callback.beside = [c for c in members if c is not callback]
    set_model(callbacks, model)
    # A metric that a layer makes in its `build` shows here for the first time.
    if "models" in status.installed and attached_adapter(model and callbacks.model):
        patching.around_callback_method(callbacks, "on_epoch_begin", _beginning_an_epoch)


def plan() -> list[patching.Patch]:
    patching.require(keras.callbacks.TensorBoard, "_train_writer", "_val_writer")
    patching.require(keras.callbacks.CallbackList().callbacks, "sort")
    return [patching.around(keras.callbacks.CallbackList, "set_model", _arrange)]
