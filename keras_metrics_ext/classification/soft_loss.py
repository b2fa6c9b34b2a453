"""A count metric as a loss that can be trained on."""

import dataclasses
import functools
from typing import Any, Self

import keras

from keras_metrics_ext.backend import device, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.classification.counting import CountMetric
from keras_metrics_ext.classification.readers.scores import ScoreReader, probabilities, soft_targets
from keras_metrics_ext.classification.statistics.counts import Counts
from keras_metrics_ext.core.arguments import checked, refusal
from keras_metrics_ext.core.composite import MEMBER
from keras_metrics_ext.core.member_configs import loaded_member, saved_member
from keras_metrics_ext.core.metric import reader_for
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import InvalidInput, findings_of
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.step import current_step

# Added to each count, as a share of all, for the gradient alone.
_SMOOTHING = 1e-9


@dataclasses.dataclass(frozen=True)
class _SoftReader(ScoreReader):
    """Reads scores in the layout that the metric's threshold implies."""

    has_threshold: bool = False

    @property
    def thresholded(self) -> bool:
        return self.has_threshold


class _AsItIs(keras.losses.Loss):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred


@saveable
class SoftLoss(keras.losses.Loss):
    """A count metric's formula on a batch's soft counts, turned so that lower is better.

    Probabilities stand in for decisions, so that tp is the sum of label times probability. The
    loss is 1 - the metric if higher is better, and the metric itself if lower is. Masks, weights,
    `ignore_class`, `from_logits` and averages work as in the metric.

    >>> round(float(SoftLoss(Dice())([1, 1, 0], [0.8, 0.6, 0.4])), 4)
    0.2632

    Args:
        metric: A count metric with a direction, such as `Dice()`, `"mcc"` or a `from_counts` one.
        name: By default `soft_` and the metric's name.
    """

    def __init__(self, metric: MetricLike, name: str | None = None) -> None:
        own: Any = checked("metric", MEMBER, metric)
        if (
            not isinstance(own, CountMetric)
            or own.average in (None, "samples")
            or not own.direction
        ):
            allowed = "one value from each class's counts, with a `direction`, such as Dice()"
            raise refusal("metric", allowed, metric)
        if getattr(own, "subset", None):
            raise refusal("metric", "a kappa with no `labels`", metric)
        super().__init__(name=name or f"soft_{own.name}", dtype="float32")
        self.metric = own
        self._reader = reader_for(
            own, _SoftReader, own.task, own.num_classes, own.from_logits, own.threshold is not None
        )
        self._checked: list[InvalidInput] = []
        # Keras's own reduction allows for replicas.
        self._reduce = _AsItIs(name="soft_loss", dtype="float32")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        value = ops.reshape(device.run(self._loss, y_true, y_pred, sample_weight), (1,))
        return self._reduce(value, value)

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        return device.run(self._loss, y_true, y_pred, None)

    def _loss(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        call = Call.of(y_true, y_pred, sample_weight).changed(differentiable=True)
        batch = self._reader.batch_of(call, None)
        reducer = batch.reducer
        known = batch.known
        labels = soft_targets(batch)
        chances = as_float(probabilities(batch))
        pairs = (
            (labels, chances),
            (1 - labels, chances),
            (labels, 1 - chances),
            (1 - labels, 1 - chances),
        )
        cells = [reducer.total(a * b, known) for a, b in pairs]
        smoothing = ops.stop_gradient(_SMOOTHING * (sum(cells) + 1.0))
        exact = Counts(batch.layout, *map(ops.stop_gradient, cells))
        smooth = Counts(batch.layout, *(cell + smoothing for cell in cells))
        smooth.present = exact.present
        distances = []
        pricing = getattr(self.metric, "weights", None)
        if pricing and batch.layout.kind == "multiclass":
            ids = as_float(ops.arange(batch.layout.width, dtype="int32"))
            prices = ops.abs(ops.expand_dims(ids, 1) - ids) ** (1 if pricing == "linear" else 2)
            distances = [ops.sum(reducer.total(device.exact_matmul(labels, prices) * chances))]
        value = ops.stop_gradient(self.metric._value(exact, *distances))
        slope = self.metric._value(smooth, *distances)
        value = ops.where(value == value, value, ops.stop_gradient(slope)) + (
            slope - ops.stop_gradient(slope)
        )
        value = 1.0 - value if self.metric.direction == "max" else value
        found = findings_of(batch.faults)
        if not found:
            return value
        self._checked = [fault for fault in batch.faults if fault in found]
        faults = ops.stack(list(found.values()))
        step = current_step()
        is_host_near = device.is_on_cpu() and device.can_call_host()
        if is_host_near or not (step and step.explain_nan_loss(self._warn_of_what_is_checked)):
            device.report(faults, functools.partial(self._warn_of, self._checked))
        return value + ops.where(ops.sum(faults) > 0, NAN, 0.0)

    def _warn_of(self, faults: list[InvalidInput], counts: Any) -> None:
        for fault, count in zip(faults, counts.tolist(), strict=True):
            if count:
                warn_once(self.metric, fault, f"NaN in `{self.name}`: {fault.describe(count)}")

    def _warn_of_what_is_checked(self) -> None:
        causes = " ".join(f"It is NaN for {fault.cause}. {fault.fix}" for fault in self._checked)
        message = f"The loss is NaN, and `{self.name}` may be why. {causes}"
        warn_once(self.metric, "loss", message)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "metric": saved_member(self.metric)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(loaded_member(config["metric"]), config["name"])
