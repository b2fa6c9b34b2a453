"""Puts callbacks that log keys before those that read them, and finds TensorBoard's event files.

TensorBoard's Python loader leaves a file for good once a newer one appears in the same folder, so
pictures must join the files that Keras's callback writes.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_metrics_ext.keras_hooks import patching


class AddsLogs(keras.callbacks.Callback):
    """A callback that runs before the others, since it logs keys that they may read."""

    # Those beside it that give the model other weights for validation.
    swappers: Sequence[Any] = ()


class JoinsTensorBoard(keras.callbacks.Callback):
    """A callback that writes into the event files of Keras's, where that runs beside it."""

    boards: Sequence[Any] = ()

    def writer_beside(self, log_dir: str, split: str) -> Any:
        """TensorFlow's writer for this folder; None if there is none."""
        for board in self.boards:
            if os.path.abspath(board.log_dir) == os.path.abspath(log_dir):
                writer = board._train_writer if split == "train" else board._val_writer
                return writer if hasattr(writer, "as_default") else None
        return None


def _arrange(set_model: Callable[..., None], callbacks: Any, model: Any) -> None:
    members = callbacks.callbacks
    members.sort(key=lambda callback: not isinstance(callback, AddsLogs))
    for callback in members:
        if isinstance(callback, JoinsTensorBoard):
            callback.boards = [c for c in members if isinstance(c, keras.callbacks.TensorBoard)]
        if isinstance(callback, AddsLogs):
            swapper = keras.callbacks.SwapEMAWeights
            callback.swappers = [c for c in members if isinstance(c, swapper)]
    set_model(callbacks, model)


def plan() -> list[patching.Patch]:
    patching.require(keras.callbacks.TensorBoard, "_train_writer", "_val_writer")
    patching.require(keras.callbacks.CallbackList().callbacks, "sort")
    return [patching.around(keras.callbacks.CallbackList, "set_model", _arrange)]
