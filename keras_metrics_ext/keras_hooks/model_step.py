"""One step of a model: the tensors that its loss got, and what that says to its metrics."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.call import Call, Courier
from keras_metrics_ext.inputs.conventions import UNKNOWN
from keras_metrics_ext.inputs.pieces import first_rows
from keras_metrics_ext.inputs.shapes import fits
from keras_metrics_ext.keras_hooks.last_activation import is_tagged_as_squashed
from keras_metrics_ext.keras_hooks.losses import convention_of_loss
from keras_metrics_ext.keras_hooks.outputs import Output, flat_outputs, for_each_output, shape_of
from keras_metrics_ext.keras_hooks.phase import Phase
from keras_metrics_ext.state.step import Step


class _Seen(NamedTuple):
    """The tensors of one output, as they were passed to a loss or to a method of the model."""

    y_true: Any
    y_pred: Any
    sample_weight: Any
    output: Output


def _with_the_same(role: str, tensor: Any, seen: Sequence[_Seen]) -> list[_Seen]:
    """Find the records that hold this tensor, or else a cast or a reshape of it; latest first."""
    latest = seen[::-1]
    found = [each for each in latest if getattr(each, role) is tensor]
    return found or [
        each for each in latest if device.holds_same_numbers(getattr(each, role), tensor)
    ]


def _reshaped_along(values: Tensor, source: Tensor, target: Tensor) -> Tensor | None:
    """Reshape weights or a mask of `source` as `source` was reshaped into `target`."""
    if values is None or not hasattr(target, "shape") or tuple(source.shape) == tuple(target.shape):
        return values
    ops = keras.ops
    values = device.to_tensor(values)
    keeps_rows = len(values.shape) < len(source.shape) and len(target.shape) > 1
    rank = -1 if keeps_rows and source.shape[-1] == target.shape[-1] else None
    wanted = tuple(source.shape)[:rank]
    if len(values.shape) > len(wanted) and values.shape[-1] == 1:
        values = ops.squeeze(values, -1)
    pairs = zip(values.shape, wanted, strict=False)
    if len(values.shape) > len(wanted) or not all(a == 1 or fits((a,), (b,)) for a, b in pairs):
        return None
    for _ in range(len(wanted) - len(values.shape)):
        values = ops.expand_dims(values, -1)
    return ops.reshape(ops.broadcast_to(values, ops.shape(source)[:rank]), ops.shape(target)[:rank])


class ModelStep(Step):
    """Watches the forward pass that Keras runs anyway, and never runs the model's code itself."""

    def __init__(self, phase: Phase, is_over: bool = False) -> None:
        super().__init__(phase.training, is_over=is_over)
        self.phase = phase
        self.model = phase.model()
        self.steps_per_execution = phase.steps_per_execution
        # On JAX, the model's variables beside their values in this step.
        self.weights: Sequence[tuple[Any, Any]] = ()
        # On JAX, outputs beside their masks, which do not survive a gradient.
        self.masks: list[tuple[Any, Any]] = []
        # If a sampler has padded this batch: its size, and how many of its examples are no repeats.
        self.unpadded: tuple[int, int] | None = None
        # By id, each value that a custom step was handed, with its metric and its key.
        self.issued: dict[int, tuple[Any, Any, str]] = {}
        # Whether the compiled loss is running, which calls a loss for each output.
        self.is_in_compiled_loss = False
        # Takes kept rows out of a traced step. For a model inside another, it is the outer one's.
        self.outbox: Courier | None = None
        self._given_to_losses: list[_Seen] = []
        self._given_to_compute_loss: list[_Seen] = []
        self._given_to_metrics: list[_Seen] = []

    # What the hooks report

    def _records(self, y: Any, y_pred: Any, weights: Any, outputs: list[Output]) -> list[_Seen]:
        names = getattr(self.model, "output_names", None)
        labels, weights = (for_each_output(given, y_pred, names) for given in (y, weights))
        return [
            _Seen(*map(device.primal_of, tensors), output.tagged(is_tagged_as_squashed(tensors[1])))  # type: ignore[call-arg]
            for *tensors, output in zip(labels, flat_outputs(y_pred), weights, outputs, strict=True)
        ]

    def see_compiled_loss(self, y: Any, y_pred: Any, sample_weight: Any) -> None:
        self._given_to_losses += self._records(y, y_pred, sample_weight, self.phase.outputs(y_pred))

    def see_loss(self, loss: Any, y: Any, y_pred: Any, sample_weight: Any) -> None:
        """Note a call of a loss object that the user's own code has made."""
        if hasattr(y_pred, "shape"):
            known = _with_the_same("y_pred", device.primal_of(y_pred), self._given_to_compute_loss)
            output = known[0].output if known else self.phase.sole_output(y_pred)
            output = output._replace(said=convention_of_loss(loss))
            self._given_to_losses += self._records(y, y_pred, sample_weight, [output])

    def see_compute_loss(self, y: Any, y_pred: Any, sample_weight: Any) -> None:
        """Note the arguments of `compute_loss`, which are the model's outputs."""
        if y_pred is not None:
            outputs = self.phase.outputs(y_pred)
            self._given_to_compute_loss += self._records(y, y_pred, sample_weight, outputs)

    def see_compiled_metrics(self, y: Any, y_pred: Any, sample_weight: Any) -> None:
        if self.phase.feeds_loss_and_metrics_alike:
            self.see_compiled_loss(y, y_pred, sample_weight)
        else:
            unknown = [Output()] * len(flat_outputs(y_pred))
            self._given_to_metrics += self._records(y, y_pred, sample_weight, unknown)

    # What metrics ask

    @property
    def courier(self) -> Courier | None:
        if self.is_symbolic:
            return lambda receive, tensors: True  # The rows of a symbolic pass are not data.
        return self.outbox or (None if self.phase.training is None else device.send_to_host)

    def describe(self, call: Call) -> Call:
        y_true, y_pred = map(device.primal_of, (call.y_true, call.y_pred))
        scored = _with_the_same("y_pred", y_pred, self._given_to_losses)
        labelled = _with_the_same("y_true", y_true, scored)
        labelled = labelled or _with_the_same("y_true", y_true, self._given_to_losses)
        outputs = _with_the_same("y_pred", y_pred, self._given_to_compute_loss)
        # Predictions that were changed in a custom step still belong to the labels' output.
        shape = shape_of(y_pred)
        alike = [each for each in labelled if shape and fits(shape_of(each.y_pred), shape)]
        if known := [each for each in scored if each.output.said != UNKNOWN]:
            output = known[0].output
            output = output._replace(head=outputs[0].output.head) if outputs else output
            if shape_of(known[0].y_pred) != shape and output.said.axis not in (None, -1):
                output = output._replace(said=output.said.without_axis())
            call.convention = output.convention(shape)
        elif outputs:
            # `compute_loss` may have moved the classes to the last axis before it called the loss.
            said = outputs[0].output.said
            said = said.without_axis() if said.axis == -1 else said
            call.convention = outputs[0].output._replace(said=said).convention(shape)
        elif scored and self.phase.feeds_loss_and_metrics_alike:
            # A custom loss says nothing, but the last activation still does.
            call.convention = scored[0].output.convention(shape)
        elif alike:
            call.convention = alike[0].output.convention(shape).of_task()
        if not (known and labelled and labelled[0] is known[0]):
            said = next((x.output.said for x in labelled if x.output.said != UNKNOWN), UNKNOWN)
            is_hidden = call.convention.may_hide_padding and said.ignore_class is None
            said = dataclasses.replace(said, may_hide_padding=is_hidden)
            convention = call.convention.with_labels_of(said)
            call.convention = UNKNOWN if convention == UNKNOWN else convention
        if call.mask is None:
            call.mask = self._mask_for(y_pred, [*outputs, *scored, *alike])
        if call.sample_weight is None:
            call.loss_weights = self._padding_for(y_true, y_pred, labelled, scored)
        if self.unpadded and getattr(call.y_pred, "shape", (0,))[0] == self.unpadded[0]:
            return first_rows(call, self.unpadded[1], self.unpadded[0])
        return call

    def _mask_for(self, y_pred: Any, sources: Sequence[_Seen]) -> Tensor | None:
        """Find the mask of the model's output, which a cast, a reshape and a JAX gradient
        all drop.
        """
        for source in (y_pred, *(each.y_pred for each in sources)):
            mask = next((mask for output, mask in self.masks if output is source), None)
            mask = device.mask_of(source) if mask is None and source is not y_pred else mask
            if mask is not None:
                return _reshaped_along(mask, source, y_pred)
        return None

    def _padding_for(
        self, y_true: Any, y_pred: Any, labelled: list[_Seen], scored: list[_Seen]
    ) -> Tensor | None:
        """Find the weights whose zeros mark this output's padding."""
        data = [*self._given_to_compute_loss, *self._given_to_metrics]
        data = [each for each in data if each.sample_weight is not None]
        if not self.phase.zeros_are_padding:
            # Weights that `compute_loss` has made itself, as from a mask, still mark padding.
            labelled = [
                each
                for each in (labelled if data else ())
                if not _with_the_same("sample_weight", each.sample_weight, data)
            ]
            scored = data = []
        candidates = (
            (labelled, "y_true", y_true),
            (scored, "y_pred", y_pred),
            (
                _with_the_same("y_true", y_true, _with_the_same("y_pred", y_pred, data) or data),
                "y_true",
                y_true,
            ),
        )
        for records, role, own in candidates:
            for each in (each for each in records if each.sample_weight is not None):
                return _reshaped_along(each.sample_weight, getattr(each, role), own)
        return None

    def owns(self, metric: Any) -> bool:
        return self.phase.owns(metric)

    def has_fed(self, metric: Any) -> bool:
        return self.is_over and self.phase.has_stock_logs and self.phase.is_compiled(metric)

    def pack(self, name: str, keys: list[str]) -> bool:
        if may := self.phase.has_stock_logs and not self.is_over:
            self.phase.packed[name] = keys
        return may

    def note_result(self, metric: Any, values: Mapping[str, Any]) -> None:
        if self.is_over or not self.phase.has_stock_logs:
            self.issued.update({id(value): (value, metric, key) for key, value in values.items()})

    def explain_nan_loss(self, explain: Callable[[], None]) -> bool:
        self.phase.if_loss_is_nan.add(explain)
        return self.phase.training is not None

    def with_weights(self) -> contextlib.AbstractContextManager[Any]:
        if not self.weights:
            return contextlib.nullcontext()
        return keras.StatelessScope(state_mapping=self.weights)
