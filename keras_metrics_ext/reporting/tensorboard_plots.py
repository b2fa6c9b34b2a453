"""The callback that draws the compiled metrics' state in TensorBoard."""

import functools
import os
import warnings
from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.processes import is_first_process
from keras_metrics_ext.classification.class_report import classification_report
from keras_metrics_ext.classification.curves import CurveMetric
from keras_metrics_ext.classification.pictures import ON_REQUEST, class_curves
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.core.family import leaves_of, state_of
from keras_metrics_ext.core.keys import Key, Role
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import read_state
from keras_metrics_ext.core.sums import SumStatistic
from keras_metrics_ext.drawing.tasks import pictures_of
from keras_metrics_ext.keras_hooks import compiled, install
from keras_metrics_ext.keras_hooks.callback_list import JoinsTensorBoard
from keras_metrics_ext.reporting.events import EventFile
from keras_metrics_ext.reporting.groups import draw_groups, grouped_in
from keras_metrics_ext.reporting.history import draw_history
from keras_metrics_ext.wrappers.prepared import Transformed


@on_host()
def has_valid_state(metric: Metric) -> bool:
    state_view = read_state(metric, is_final=True)
    first = metric._statistics[0]
    return bool(np.any(state_view.has_data(first))) and not state_view.refusals(first)


def _can_be_drawn(metric: Metric) -> bool:
    is_known = pictures_of.dispatch(type(metric)) is not pictures_of.dispatch(Metric)
    return is_known and not isinstance(metric._statistics[0], SumStatistic)


def transforms_of(metric: Metric) -> tuple[Any, ...]:
    """The wrappers that change what the metric sees."""
    holder = metric._holder
    own = (id(holder),) if isinstance(holder, Transformed) else ()
    return (*own, *transforms_of(cast(Metric, holder))) if holder else ()


class TensorBoardPlots(JoinsTensorBoard):
    """Writes, after each epoch, whatever the compiled metrics can show.

    Count metrics give a per-class table and picture, `ConfusionMatrix` its matrix, curve metrics
    ROC and precision-recall curves, `CalibrationError` a reliability diagram, `Bootstrap` its
    interval as a band, and `ByGroup` its groups side by side. All come from
    the metrics' state, with no second pass over the data.

    Args:
        log_dir: The folder given to `keras.callbacks.TensorBoard`, which writes the scalars.
    """

    def __init__(self, log_dir: str | os.PathLike[str] = "logs") -> None:
        super().__init__()
        install.attach()
        extra("matplotlib.figure")
        self.log_dir = os.fspath(log_dir)
        self._files: dict[str, EventFile] = {}
        self._logs: list[dict[str, float]] = []
        self._step = 0
        self._is_fitting = self._awaits_training_state = self._has_advised = False

    def on_train_begin(self, logs: Any = None) -> None:
        self._is_fitting = True
        self._logs = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._step = epoch
        self._awaits_training_state = True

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
            self._files[split] = EventFile(
                os.path.join(self.log_dir, split),
                functools.partial(self.writer_beside, self.log_dir, split),
            )
        return self._files[split]

    def _write_training_state(self) -> None:
        if self._awaits_training_state:
            self._awaits_training_state = False
            self._write_state("train")

    def _drawable(self) -> dict[str, Metric]:
        """By key, one metric for each distinct set of pictures."""
        distinct: dict[Any, tuple[str, Metric]] = {}
        for entry in compiled.ours_in(self.model):
            for leaf in filter(_can_be_drawn, leaves_of(entry.metric)):
                choice = [
                    getattr(leaf, name, None) for name in ("class_names", "labels", "class_id")
                ]
                key = entry.key_prefix + leaf.name if entry.logs_dict else entry.key
                distinct.setdefault(
                    (id(entry.group), leaf._statistics[0], transforms_of(leaf), *choice),
                    (key, leaf),
                )
        by_key: dict[str, Metric] = {}
        for key, leaf in distinct.values():
            by_key[f"{key}_{len(by_key)}" if key in by_key else key] = leaf
        return by_key

    def _intervals(self) -> list[str]:
        keys = {name: key for e in compiled.ours_in(self.model) for name, key in e.keys().items()}
        headlines = (name for name, key in keys.items() if key.role is Role.HEADLINE)
        return [
            name
            for name in headlines
            if keys.get(f"{name}/low", Key(None)).role is Role.INTERVAL_END
        ]

    def _grouped(self) -> list[Metric]:
        return [
            found for entry in compiled.ours_in(self.model) for found in grouped_in(entry.metric)
        ]

    def _write_state(self, split: str) -> None:
        if not is_first_process():  # All hold the same state.
            return
        drawable = self._drawable()
        if not (drawable or self._intervals() or self._grouped() or self._has_advised):
            self._has_advised = True
            warnings.warn(
                "TensorBoardPlots has nothing to draw. Compile with `F1Score()`, `ROCAUC()`, "
                "`ConfusionMatrix()`, `CalibrationError()` or a `Bootstrap` of keras_metrics_ext.",
                stacklevel=2,
            )
        for metric in filter(has_valid_state, self._grouped()):
            self._file(split).add_figure(
                self._step,
                f"{state_of(metric).key_prefix}{metric.name}/groups",
                draw_groups(metric, False),
            )
        for key, metric in drawable.items():
            # Bad input has had its warning, and must not end the run here.
            if has_valid_state(metric):
                self._write_metric(self._file(split), key, metric)

    def _write_metric(self, file: EventFile, key: str, metric: Metric) -> None:
        pictures = pictures_of(metric)
        for kind in (kind for kind in pictures if kind not in ON_REQUEST):
            file.add_figure(self._step, f"{key}/{kind}", pictures[kind](False))
        if "per_class" in pictures:
            file.add_markdown(
                self._step, f"{key}/report", classification_report(metric, 3).to_markdown()
            )
        if isinstance(metric, CurveMetric):
            for name, curve in class_curves(metric).items():
                file.add_pr_curve(self._step, f"{key}/pr_curve/{name}", curve)

    def _write_bands(self) -> None:
        for key in self._intervals() if is_first_process() else ():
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
