"""Images, tables and PR curves as TensorBoard events."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_metrics_ext.classification.statistics.histogram import Curve

# TensorBoard's PR Curves tab takes thresholds that are evenly spaced from 0 to 1.
_PR_THRESHOLDS = 501


def pr_curve_rows(curve: Curve) -> np.ndarray:
    """Sample a curve as TensorBoard's PR Curves tab takes it."""
    # For each threshold, take the last point whose scores all reach it.
    points = np.searchsorted(-curve.thresholds, -np.linspace(0, 1, _PR_THRESHOLDS), "right") - 1
    if curve.thresholds[0] > 1 or curve.thresholds[-1] < 0:
        # The tab knows no other scale, so its slider then goes by the share predicted negative.
        called = curve.tp + curve.fp
        points = np.searchsorted(called / called[-1], np.linspace(1, 0, _PR_THRESHOLDS))
    rows = (curve.tp, curve.fp, curve.tn, curve.fn, curve.precision, curve.recall)
    return np.stack([row[points] for row in rows]).astype("float32")


class _Joined:
    """Writes events through the writer of Keras's callback, which closes it."""

    def __init__(self, writer: Callable[[], Any]) -> None:
        self._writer = writer

    def add_event(self, event: Any) -> None:
        writer, content = self._writer(), event.summary.SerializeToString()
        if hasattr(writer, "as_default"):
            import tensorflow as tf

            with writer.as_default(), tf.summary.record_if(True):
                tf.summary.experimental.write_raw_pb(content, event.step)
        else:
            from tensorboardX.proto.summary_pb2 import Summary

            writer._get_file_writer().add_summary(Summary.FromString(content), event.step)
        writer.flush()

    def flush(self) -> None:
        """Do nothing, since each event has been flushed already."""

    close = flush


class EventFile:
    def __init__(self, folder: str, shared: Callable[[], Any]) -> None:
        """Use the writer that `shared` returns, or if that is None, open a new event file."""
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer = (
            _Joined(shared) if shared() else EventFileWriter(folder, filename_suffix=".plots")
        )

    def _add(self, step: int, tag: str, plugin: str, tensor: np.ndarray, **options: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.plugins.image import metadata as images
        from tensorboard.plugins.pr_curve import metadata as pr_curves
        from tensorboard.plugins.text import metadata as text
        from tensorboard.util.tensor_util import make_tensor_proto

        metadata = {"images": images, "pr_curves": pr_curves, "text": text}[plugin]
        event = Event(wall_time=time.time(), step=step)
        event.summary.value.add(
            tag=tag,
            metadata=metadata.create_summary_metadata(
                display_name=None, description=None, **options
            ),
            tensor=make_tensor_proto(tensor),
        )
        self._writer.add_event(event)

    def add_image(self, step: int, tag: str, width: int, height: int, png: bytes) -> None:
        self._add(step, tag, "images", np.array([b"%d" % width, b"%d" % height, png], object))

    def add_markdown(self, step: int, tag: str, markdown: str) -> None:
        self._add(step, tag, "text", np.array(markdown.encode(), object))

    def add_pr_curve(self, step: int, tag: str, rows: np.ndarray) -> None:
        self._add(step, tag, "pr_curves", rows, num_thresholds=_PR_THRESHOLDS)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
