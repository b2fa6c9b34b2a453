"""Finds the event files that Keras's TensorBoard callback writes, so that pictures can join them.

TensorBoard's Python loader leaves a file for good once a newer one appears in the same folder.
"""

import os
import weakref
from collections.abc import Callable
from typing import Any

import keras

from keras_metrics_ext.keras_hooks import patching

_boards: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def _note_boards(set_model: Callable[..., None], callbacks: Any, model: Any) -> None:
    set_model(callbacks, model)
    boards = [c for c in callbacks.callbacks if isinstance(c, keras.callbacks.TensorBoard)]
    for callback in callbacks.callbacks:
        if getattr(callback, "_joins_tensorboard", False):
            _boards[callback] = boards


def writer_beside(callback: Any, log_dir: str, split: str) -> Any:
    """TensorFlow's writer for this folder, if Keras's callback runs beside `callback` with one."""
    for board in _boards.get(callback, ()):
        if os.path.abspath(board.log_dir) == os.path.abspath(log_dir):
            writer = board._train_writer if split == "train" else board._val_writer
            return writer if hasattr(writer, "as_default") else None
    return None


def install() -> None:
    patching.require(keras.callbacks.TensorBoard, "_train_writer", "_val_writer")
    patching.around(keras.callbacks.CallbackList, "set_model", _note_boards)
