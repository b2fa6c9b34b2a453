"""The callback that draws the compiled metrics' state in TensorBoard."""

import os
import warnings
from typing import Any

import keras

from keras_metrics_ext.core import compiled
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.metrics.curves import CurveMetric
from keras_metrics_ext.reporting.events import EventFile
from keras_metrics_ext.reporting.figures import extra
from keras_metrics_ext.reporting.history import draw_history
from keras_metrics_ext.reporting.pictures import can_be_drawn, class_curves, pictures_of
from keras_metrics_ext.reporting.report import classification_report, has_counts


class TensorBoardPlots(keras.callbacks.Callback):
    """Writes, after each epoch, whatever the compiled metrics can show.

    Count metrics give a per-class table and picture, `ConfusionMatrix` its matrix, curve metrics
    ROC and precision-recall curves, `CalibrationError` a reliability diagram, and `Bootstrap` its
    interval as a band. All come from the metrics' state, with no second pass over the data.

    Args:
        log_dir: The folder given to `keras.callbacks.TensorBoard`, which writes the scalars.
    """

    def __init__(self, log_dir: str | os.PathLike[str] = "logs") -> None:
        super().__init__()
        extra("matplotlib.figure", "plots")
        self.log_dir = os.fspath(log_dir)
        self._files: dict[str, EventFile] = {}
        self._logs: list[dict[str, float]] = []
        self._step = 0
        self._is_fitting = self._awaits_training_state = self._has_advised = False

    def on_train_begin(self, logs: Any = None) -> None:
        self._is_fitting, self._logs = True, []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._step, self._awaits_training_state = epoch, True

    def on_test_begin(self, logs: Any = None) -> None:
        # The last moment before Keras resets the metrics for validation.
        self._write_training_state()

    def on_test_end(self, logs: Any = None) -> None:
        self._write_state("validation")
        if not self._is_fitting:
            self._finish()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._write_training_state()
        self._logs.append({**(logs or {}), "epoch": epoch})
        self._write_bands()
        for file in self._files.values():
            file.flush()

    def on_train_end(self, logs: Any = None) -> None:
        self._is_fitting = False
        self._finish()

    def _finish(self) -> None:
        self._step += 1
        while self._files:
            self._files.popitem()[1].close()

    def _file(self, split: str) -> EventFile:
        if split not in self._files:
            self._files[split] = EventFile(os.path.join(self.log_dir, split))
        return self._files[split]

    def _write_training_state(self) -> None:
        if self._awaits_training_state:
            self._awaits_training_state = False
            self._write_state("train")

    def _drawable(self) -> dict[str, Metric]:
        """By key, one metric for each distinct set of pictures."""
        distinct: dict[Any, tuple[str, Metric]] = {}
        for entry in compiled.ours_in(self.model):
            for leaf in filter(can_be_drawn, entry.metric.leaves()):
                choice = [
                    getattr(leaf, name, None) for name in ("class_names", "labels", "class_id")
                ]
                key = leaf.name if entry.metric.logs_dict else entry.key
                distinct.setdefault((id(entry.group), leaf.statistics[0], *choice), (key, leaf))
        by_key: dict[str, Metric] = {}
        for key, leaf in distinct.values():
            by_key[f"{key}_{len(by_key)}" if key in by_key else key] = leaf
        return by_key

    def _intervals(self) -> list[str]:
        keys = (key for entry in compiled.ours_in(self.model) for key in entry.key_directions())
        return [key.removesuffix("/low") for key in keys if key.endswith("/low")]

    def _write_state(self, split: str) -> None:
        drawable = self._drawable()
        if not drawable and not self._intervals() and not self._has_advised:
            self._has_advised = True
            warnings.warn(
                "TensorBoardPlots has nothing to draw. Compile with `F1Score()`, `ROCAUC()`, "
                "`ConfusionMatrix()`, `CalibrationError()` or a `Bootstrap` of keras_metrics_ext.",
                stacklevel=2,
            )
        for key, metric in drawable.items():
            # Bad input has had its warning, and must not end the run here.
            if metric.has_valid_state():
                self._write_metric(self._file(split), key, metric)

    def _write_metric(self, file: EventFile, key: str, metric: Metric) -> None:
        for kind, draw in pictures_of(metric).items():
            file.add_figure(self._step, f"{key}/{kind}", draw(False))
        if has_counts(metric):
            file.add_markdown(
                self._step, f"{key}/report", classification_report(metric, 3).to_markdown()
            )
        if isinstance(metric, CurveMetric):
            for name, curve in class_curves(metric).items():
                file.add_pr_curve(self._step, f"{key}/pr_curve/{name}", curve)

    def _write_bands(self) -> None:
        for key in self._intervals():
            for split, prefix in (("train", ""), ("validation", "val_")):
                keys = ["epoch", *(prefix + key + end for end in ("", "/low", "/high"))]
                if keys[1] in self._logs[-1]:
                    history = {
                        name: [logs[name] for logs in self._logs if keys[1] in logs]
                        for name in keys
                    }
                    self._file(split).add_figure(
                        self._step, f"{key}/interval", draw_history(history, False)
                    )
