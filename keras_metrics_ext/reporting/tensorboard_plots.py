"""The callback that draws the compiled metrics' state in TensorBoard."""

import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.processes import is_first_process
from keras_metrics_ext.classification.class_report import classification_report
from keras_metrics_ext.classification.curves import CurveMetric
from keras_metrics_ext.classification.pictures import class_curves
from keras_metrics_ext.core.arguments import checked, integer, list_of, one_of
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.core.family import leaves_of, state_of
from keras_metrics_ext.core.keys import Key, Role
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import read_state
from keras_metrics_ext.core.sums import SumStatistic
from keras_metrics_ext.drawing.pictures import Picture, Renderer
from keras_metrics_ext.drawing.tasks import pictures_of
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.keras_hooks import compiled, install
from keras_metrics_ext.keras_hooks.callback_list import JoinsTensorBoard
from keras_metrics_ext.reporting.events import EventFile, pr_curve_rows
from keras_metrics_ext.reporting.groups import grouped_in, groups_picture
from keras_metrics_ext.reporting.history_plot import band_picture
from keras_metrics_ext.wrappers.prepared import Transformed

_SPLITS = ("train", "validation")
_USUAL_KINDS = (
    *("confusion_matrix", "per_class", "roc", "precision_recall"),
    *("reliability", "groups", "interval"),
)
_KINDS = (*_USUAL_KINDS, "net_benefit", "lift")


def _some_of(name: str, choices: tuple[str, ...], given: Iterable[str] | str) -> tuple[str, ...]:
    rule = list_of(one_of(*choices), f"one or more of {list(choices)}")
    return tuple(checked(name, rule, [given] if isinstance(given, str) else given))


@on_host()
def has_valid_state(metric: Metric) -> bool:
    state_view = read_state(metric, is_final=True)
    first = metric._statistics[0]
    return bool(np.any(state_view.has_data(first))) and not state_view.refusals(first)


def _can_be_drawn(metric: Metric) -> bool:
    is_known = pictures_of.dispatch(type(metric)) is not pictures_of.dispatch(Metric)
    return is_known and not isinstance(metric._statistics[0], SumStatistic)


def transforms_of(metric: Metric) -> tuple[Any, ...]:
    """Return the wrappers that change what the metric sees."""
    holder = metric._holder
    own = (id(holder),) if isinstance(holder, Transformed) else ()
    return (*own, *transforms_of(cast(Metric, holder))) if holder else ()


def _distinct_kinds(model: Any) -> list[tuple[str, Metric, list[str]]]:
    """List each drawable metric with its key, and the kinds of picture that no other one has.

    Two pictures are the same if their metrics read the same batches in the same way. Their values
    are not compared, since a tag would then come and go from one epoch to the next.
    """
    found = [
        (entry, leaf)
        for entry in compiled.ours_in(model)
        for leaf in filter(_can_be_drawn, leaves_of(entry.metric))
        # Bad input has had its warning, and must not end the run here.
        if has_valid_state(leaf)
    ]
    # A metric without class names would repeat the picture of one that has them.
    found.sort(key=lambda pair: not getattr(pair[1], "class_names", None))
    seen = set()
    distinct: dict[str, tuple[str, Metric, list[str]]] = {}
    for entry, leaf in found:
        names, labels, class_id = (
            getattr(leaf, name, None) for name in ("class_names", "labels", "class_id")
        )
        statistic = leaf._statistics[0]
        sources = {"confusion_matrix": statistic.reader, "per_class": (statistic.reader, labels)}
        kinds = []
        for kind in pictures_of(leaf):
            source = sources.get(kind, (statistic, labels, class_id))
            identity = id(entry.group), transforms_of(leaf), kind, source
            if (identity, names) not in seen:
                kinds.append(kind)
                seen |= {(identity, names), (identity, None)}
        key = entry.key_prefix + leaf.name if entry.logs_dict else entry.key
        key = f"{key}_{len(distinct)}" if key in distinct else key
        if kinds:
            distinct[key] = key, leaf, kinds
    return list(distinct.values())


class TensorBoardPlots(JoinsTensorBoard):
    """Writes pictures of the compiled metrics to TensorBoard, such as ROC curves.

    Count metrics give a table and a picture by class, `ConfusionMatrix` its matrix, curve metrics
    ROC and precision-recall curves, `CalibrationError` a reliability diagram, `Bootstrap` its
    interval as a band, and `ByGroup` its groups side by side. All come from the metrics' state,
    with no second pass over the data. A picture that several metrics share is written once.

    Args:
        log_dir: The folder given to `keras.callbacks.TensorBoard`, which writes the scalars.
        every: Draw after every `every`-th epoch, and after the last one.
        plots: The kinds to draw, as in `plot_metric`, or "interval" for a `Bootstrap`'s band. The
            default is all kinds but "net_benefit" and "lift".
        splits: "train", "validation" or both.

    Example:

    ```python
    model.compile("adam", "binary_crossentropy", metrics=["f1", "roc_auc"])
    plots = TensorBoardPlots("logs", every=5, plots=["roc"], splits=["validation"])
    model.fit(x, y, validation_split=0.2, epochs=20, callbacks=[plots])
    ```
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        every: int = 1,
        plots: Iterable[str] | str | None = None,
        splits: Iterable[str] | str = _SPLITS,
    ) -> None:
        super().__init__()
        install.attach()
        extra("matplotlib.figure")
        self.log_dir = os.fspath(log_dir)
        self.every = checked("every", integer(1), every)
        self.plots = _some_of("plots", _KINDS, _USUAL_KINDS if plots is None else plots)
        self.splits = _some_of("splits", _SPLITS, splits)
        self._renderer = Renderer()
        self._files: dict[str, EventFile] = {}
        self._logs: list[dict[str, float]] = []
        # By split and tag, the latest step and content that have not been written. Every epoch's
        # is computed, since an epoch may turn out to be the last after the metrics were reset.
        self._pending: dict[tuple[str, str], tuple[int, Any]] = {}
        self._step = 0
        self._is_fitting = self._awaits_training_state = self._has_advised = False

    def on_train_begin(self, logs: Any = None) -> None:
        self._is_fitting = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._step = epoch
        self._awaits_training_state = True
        # A band goes on across fits only if their epochs do, with `initial_epoch`.
        self._logs = [logs for logs in self._logs if logs["epoch"] < epoch]

    def on_test_begin(self, logs: Any = None) -> None:
        # This is the last moment before Keras resets the metrics for validation.
        self._read_training_state()

    def on_test_end(self, logs: Any = None) -> None:
        self._read_state("validation")
        if not self._is_fitting:
            self._step += 1
            self.finish()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._read_training_state()
        self._logs.append({**(logs or {}), "epoch": epoch})
        self._read_bands()
        if self._is_due:
            self._write_pending()

    def on_train_end(self, logs: Any = None) -> None:
        self._step += 1
        self.finish()

    def finish(self) -> None:
        """Write the last epoch's pictures if they were not due, and close the files."""
        self._is_fitting = self._awaits_training_state = False
        self._write_pending()
        self._renderer = Renderer()
        while self._files:
            self._files.popitem()[1].close()

    @property
    def _is_due(self) -> bool:
        return (self._step + 1) % self.every == 0

    def _file(self, split: str) -> EventFile:
        if split not in self._files:
            self._files[split] = EventFile(
                os.path.join(self.log_dir, split),
                functools.partial(self.writer_beside, self.log_dir, split),
            )
        return self._files[split]

    def _write_pending(self) -> None:
        pending, self._pending = self._pending, {}
        for (split, tag), (step, content) in pending.items():
            file = self._file(split)
            if isinstance(content, Picture):
                file.add_image(step, tag, *self._renderer.png(content))
            elif isinstance(content, str):
                file.add_markdown(step, tag, content)
            else:
                file.add_pr_curve(step, tag, content)
        for file in self._files.values():
            file.flush()

    def _read_training_state(self) -> None:
        if self._awaits_training_state:
            self._awaits_training_state = False
            self._read_state("train")

    def _intervals(self) -> list[str]:
        keys = {name: key for e in compiled.ours_in(self.model) for name, key in e.keys().items()}
        headlines = (name for name, key in keys.items() if key.role is Role.HEADLINE)
        return [
            name
            for name in headlines
            if keys.get(f"{name}/low", Key(None)).role is Role.INTERVAL_END
        ]

    def _contents(self) -> Iterator[tuple[str, Any]]:
        """Yield each tag with its picture, table or curve, from the metrics' present state."""
        for entry in compiled.ours_in(self.model) if "groups" in self.plots else ():
            for metric in filter(has_valid_state, grouped_in(entry.metric)):
                yield f"{state_of(metric).key_prefix}{metric.name}/groups", groups_picture(metric)
        for key, metric, own in _distinct_kinds(self.model):
            kinds, pictures = [kind for kind in own if kind in self.plots], pictures_of(metric)
            for kind in kinds:
                try:
                    yield f"{key}/{kind}", pictures[kind]()
                except ValueError as error:  # A missing picture must not end the run.
                    self._warn_once(f"TensorBoardPlots cannot draw `{key}/{kind}`. {error}")
            if "per_class" in kinds:
                yield f"{key}/report", classification_report(metric, 3).to_markdown()
            if "precision_recall" in kinds and isinstance(metric, CurveMetric):
                for name, curve in class_curves(metric).items():
                    yield f"{key}/pr_curve/{name}", pr_curve_rows(curve)

    def _warn_once(self, message: str) -> None:
        if not self._has_advised:
            self._has_advised = True
            warn(message)

    def _read_state(self, split: str) -> None:
        if split not in self.splits or not is_first_process():  # All hold the same state.
            return
        contents = dict(self._contents())
        self._pending |= {(split, tag): (self._step, each) for tag, each in contents.items()}
        leaves = (leaf for e in compiled.ours_in(self.model) for leaf in leaves_of(e.metric))
        has_bands = "interval" in self.plots and self._intervals()
        if not (contents or has_bands) and all(map(has_valid_state, leaves)):
            asked = "" if self.plots == _USUAL_KINDS else f" for `plots={list(self.plots)}`"
            self._warn_once(
                f"TensorBoardPlots has nothing to draw{asked}. Compile with `F1Score()`, "
                "`ROCAUC()`, `ConfusionMatrix()`, `CalibrationError()` or a `Bootstrap` of "
                "keras_metrics_ext."
            )

    def _read_bands(self) -> None:
        for name in self._intervals() if "interval" in self.plots and is_first_process() else ():
            for split in self.splits:
                key = name if split == "train" else f"val_{name}"
                if key in self._logs[-1]:
                    picture = band_picture([logs for logs in self._logs if key in logs], key)
                    self._pending[split, f"{name}/interval"] = self._step, picture
