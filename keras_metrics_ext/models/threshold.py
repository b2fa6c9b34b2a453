"""A layer that turns scores into decisions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, cast

import keras
import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.types import INF, NAN, Shape, Tensor
from keras_metrics_ext.classification.accuracy import Accuracy
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.best_threshold import BestThreshold
from keras_metrics_ext.classification.counting import CountMetric
from keras_metrics_ext.classification.operating_points import OperatingPoint
from keras_metrics_ext.classification.readers.decisions import cut_points
from keras_metrics_ext.classification.readers.scores import AnyScaleReader, ScoreReader
from keras_metrics_ext.core.arguments import checked, refusal
from keras_metrics_ext.core.arrays import Data
from keras_metrics_ext.core.composite import MEMBER
from keras_metrics_ext.core.copies import copy_of, with_defaults
from keras_metrics_ext.core.formats import migrated
from keras_metrics_ext.core.member_configs import loaded_member, saved_member
from keras_metrics_ext.core.metric import reader_for
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.results import final_values
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.containers import as_tensor
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.inputs import channel_axis
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.models.adaptation import (
    Adaptation,
    AdaptedLayer,
    arguments_read,
    as_scores,
    checked_batch,
)
from keras_metrics_ext.wrappers.collection import Collection

_NOT_MULTICLASS = (
    "A threshold decides one label at a time, and this data is multi-class, where the arg-max "
    "decides. Give the metric "
    '`task="multilabel"` for labels that only happen to exclude each other.'
)
_OF_AN_OPERATING_POINT = ("recall", "precision", "specificity")


# Where the inputs are two units of one softmax: how the score of class 1 follows from them.
_TWO_UNITS = "two_units"


@dataclasses.dataclass
class _MissingMetric:
    """Stands for a user's metric whose code has not run here. Only `adapt` needs that code."""

    saved: dict[str, Any]
    reason: str

    def __call__(self) -> Any:
        raise ValueError(f"This `Threshold` can decide, but not adapt again. {self.reason}")


@saveable
class Threshold(AdaptedLayer):
    """Outputs 1 where a score is above its label's threshold, 0 elsewhere, and NaN for NaN.

    After two softmax units or their logits, it outputs one column, which is 1 for class 1.

    It compares in float32 under mixed precision too. It is saved in `.keras`, and exported as
    plain operations, so a server needs nothing of ours.

    >>> layer = Threshold("f1")
    >>> layer.adapt([0, 1, 1, 0], [0.1, 0.3, 0.4, 0.2])
    On the 4 examples it was adapted to, this takes f1 from 0 to 1. That is optimistic: ...

    Args:
        metric: A count metric, whose best threshold is taken, or an operating point such as
            `RecallAtPrecision(0.9)`. It says how to read the data, where `predictions` has not.
            With `average="micro"`, all labels share one threshold.
        **kwargs: As for any layer.
    """

    def __init__(self, metric: MetricLike, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(metric, _MissingMetric):
            self._given: Callable[[], Any] = metric
            self._task, self._axis = (metric.saved["config"].get(key) for key in ("task", "axis"))
            return
        own = checked("metric", MEMBER, metric)
        is_count = isinstance(own, CountMetric | Accuracy) and own.direction
        if not (is_count or isinstance(own, OperatingPoint)):
            allowed = 'a count metric such as "f1", or one such as RecallAtPrecision(0.9)'
            raise refusal("metric", allowed, metric)
        if own.task == "multiclass":
            raise ValueError(_NOT_MULTICLASS)
        # A plain attribute would make Keras log it with the model's metrics.
        self._given = functools.partial(copy_of, own)
        self._task, self._axis = own.task, own.axis

    def _metric(self, **changes: Any) -> Any:
        return copy_of(with_defaults(self._given(), self._read), **changes)

    def _label_axis(self, shape: Shape) -> int | None:
        """Return the axis of labels, or None if all entries belong to one label."""
        is_binary = (self._task or self._read.get("task")) == "binary"
        if len(shape) < 2 or (is_binary and _TWO_UNITS not in self._read):
            return None
        return channel_axis(self._read.get("axis") if self._axis is None else self._axis, shape)

    def build(self, input_shape: Any) -> None:
        axis = self._label_axis(input_shape)
        self._cuts = self._add_numbers("thresholds", (1 if axis is None else input_shape[axis],))

    @property
    def thresholds(self) -> np.ndarray:
        """Return each label's threshold, on the scale of the inputs, which may be logits."""
        return self._numbers()[: 1 if _TWO_UNITS in self._read else None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        axis = self._label_axis(input_shape) if _TWO_UNITS in self._read else None
        return tuple(1 if place == axis else size for place, size in enumerate(input_shape))

    def _of_class_1(self, scores: Tensor, axis: int) -> Tensor:
        """Reduce two units to the one score that a metric compares with its threshold."""
        first, second = keras.ops.split(scores, 2, axis=axis)
        return second - first if self._read[_TWO_UNITS] == "difference" else second

    def call(self, inputs: Tensor) -> Tensor:
        self._check_adapted()
        shape = tuple(inputs.shape)
        axis = self._label_axis(shape)
        width = 2 if _TWO_UNITS in self._read else self._cuts.shape[0]
        if axis is not None and shape[axis] not in (None, width):
            raise refusal("inputs", f"scores of {self._cuts.shape[0]} label(s)", shape)
        later = 0 if axis is None else len(shape) - 1 - axis
        cuts = keras.ops.reshape(self._cuts, (-1, *[1] * later))
        scores = keras.ops.cast(inputs, "float32")
        if _TWO_UNITS in self._read and axis is not None:
            scores, cuts = self._of_class_1(scores, axis), cuts[:1]
        decisions = keras.ops.cast(scores > cuts, "float32")
        return keras.ops.where(keras.ops.isnan(scores) | keras.ops.isnan(cuts), NAN, decisions)

    @on_host()
    def _batch(self, data: Data, scores: np.ndarray) -> Batch:
        metric = self._metric()
        if (axis := self._label_axis(scores.shape)) is not None and scores.shape[axis] > 1:
            labels = as_tensor(data.y_true)
            is_exclusive = labels.shape != scores.shape or all(
                np.allclose(x.sum(axis), 1, atol=0.02) for x in (labels, scores)
            )
            is_exclusive = is_exclusive or notes_of(scores).convention.are_exclusive
            if is_exclusive and metric.task is None and scores.shape[axis] > 2:
                raise ValueError(_NOT_MULTICLASS)
        has_columns = axis and scores.shape[axis] > 1
        task = metric.task or (
            None if not has_columns else "binary" if is_exclusive else "multilabel"
        )
        kind = AnyScaleReader if isinstance(metric, OperatingPoint) else ScoreReader
        reader = reader_for(metric, kind, task, None, self._given().from_logits)
        batch = checked_batch(reader, data, scores)
        if batch.y_pred.size != scores.size:  # The reader has made one score of two units.
            convention = notes_of(scores).convention
            is_softmax = batch.layout.link and (
                self._given().from_logits or convention.are_exclusive
            )
            self._remember(self._read | {_TWO_UNITS: "difference" if is_softmax else "second"})
        return batch

    @property
    def _has_several_labels(self) -> bool:
        return self._cuts.shape[0] > 1 and _TWO_UNITS not in self._read

    def _of_plain_rows(self, **changes: Any) -> Any:
        """Return the metric, for rows that have been read already."""
        read = {"ignore_class": None, "ignore_nan": False, "axis": None, "num_classes": None}
        return self._metric(**read | changes)

    def _best_cut(self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        """Find one label's best threshold. It is infinite if none meets the metric's condition."""
        metric = self._of_plain_rows(task="binary", name="value")
        if isinstance(metric, Averaged):
            unpicked = {"average": "auto", "class_id": None, "labels": None, "class_names": None}
            metric = copy_of(metric, **unpicked) if self._has_several_labels else metric
        if not isinstance(metric, OperatingPoint):
            best = BestThreshold(metric, name="best")
            cut = evaluate(best, labels, scores, weights)["best/threshold"]
            return float(cut_points(cut, metric.from_logits, "float32"))
        metric = copy_of(metric, max_samples=len(labels), num_bins=None)
        metric.update_state(labels, scores, weights)
        is_met = final_values(metric)["value"] > 0
        return metric.threshold(as_logit=bool(metric.from_logits)) if is_met else INF

    def _cuts_for(self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        metric = self._metric()
        cuts = np.full(labels.shape[1], cut_points(0.5, metric.from_logits, "float32"))
        if getattr(metric, "average", None) == "micro":
            labels, scores, weights = (x.reshape(-1, 1) for x in (labels, scores, weights))
        has_both = (weights * labels).any(axis=0) & (weights * ~labels).any(axis=0)
        for label in np.flatnonzero(has_both):
            own = slice(None) if labels.shape[1] == 1 else label
            cuts[own] = self._best_cut(labels[:, label], scores[:, label], weights[:, label])
        if not has_both.any():
            raise ValueError("`adapt` needs both positives and negatives. Received: only one kind")
        if np.isposinf(cuts[has_both.nonzero()]).all():
            raise ValueError(f"No threshold meets the condition of `{metric.name}` on this data.")
        for flags, remark in (
            (~has_both, "lack positives or negatives, and keep a probability of 0.5"),
            (np.isposinf(cuts), f"cannot meet `{metric.name}`'s condition, and are never positive"),
        ):
            if flags.any():
                message = f"The labels {np.flatnonzero(flags).tolist()} {remark}."
                warn(message, UndefinedMetricWarning)
        return cuts

    def adapt(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Adaptation:
        """Find each label's threshold, on data that the model was not trained on.

        Returns:
            What the thresholds changed on this data, which is optimistic.
        """
        data, scores = as_scores(self._given(), y_true, y_pred, sample_weight)
        self._remember(arguments_read(scores))
        batch = self._batch(data, scores)
        if not self.built:
            self.build((None, *scores.shape[1:]))
        has_two_units = _TWO_UNITS in self._read
        if self._cuts.shape[0] != batch.layout.width and not has_two_units:
            raise refusal("y_pred", f"scores of {self._cuts.shape[0]} label(s)", scores.shape)
        with on_host():
            weights = batch.reducer.weighted(np.ones(batch.y_pred.shape), batch.known)
        cuts = self._cuts_for(batch.y_true, batch.y_pred, weights)
        self._cuts.assign(np.broadcast_to(cuts, self._cuts.shape))
        self._has_numbers = True
        usual = cut_points(0.5, self._metric().from_logits, "float32")
        before, after = (self._scored(batch, weights, batch.y_pred > x) for x in (usual, cuts))
        return Adaptation(before, after, len(scores))

    def _scored(self, batch: Batch, weights: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
        task = "binary" if batch.layout.width == 1 else "multilabel"
        metric = self._of_plain_rows(task=task, from_logits=False)
        if isinstance(metric, OperatingPoint):
            metric = Collection(_OF_AN_OPERATING_POINT, task=task, average=metric.average)
        else:
            metric = copy_of(metric, threshold=None)
        by_row = (weights == weights[:, :1]).all()
        return evaluate(metric, batch.y_true, decisions, weights[:, 0] if by_row else weights)

    def get_config(self) -> dict[str, Any]:
        is_missing = isinstance(self._given, _MissingMetric)
        saved = cast(Any, self._given).saved if is_missing else saved_member(self._given())
        return super().get_config() | {"metric": saved}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        try:
            metric = loaded_member(config["metric"])
        except ValueError as error:
            metric = _MissingMetric(config["metric"], str(error))
        return cls(**migrated(config) | {"metric": metric})
