"""The step of a Keras model that is running now, if any. keras_hooks/steps.py sets it."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.conventions import UNKNOWN, Convention


class Output(NamedTuple):
    """The tensors that a loss got for one of a model's outputs, and what it says of them."""

    y_true: Any
    y_pred: Any
    sample_weight: Any
    convention: Convention


@dataclasses.dataclass
class Step:
    model: Any
    # None if the caller is not one of Keras's own steps.
    training: bool | None
    # Whether this is the read after an epoch's last step.
    is_over: bool = False
    # For that read, the ids of the metrics that each step was sure to feed.
    fed: Container[int] = ()
    # Set inside `compute_metrics`: the model's inputs, and the calls that metrics can share.
    x: Any = None
    calls: dict[tuple[Any, ...], Call] | None = None
    owner: object = None
    reads: dict[Hashable, Any] | None = None
    # How many steps run before the hooks can move kept rows to the host; None if they never can.
    steps_per_execution: int | None = None
    # On JAX, the model's variables beside their values in this step.
    weights: Sequence[tuple[Any, Any]] = ()
    # Whether the step is Keras's own, whose metrics get the very tensors that its loss gets.
    is_stock: bool = False
    outputs: list[Output] = dataclasses.field(default_factory=list)
    # On JAX, outputs beside their masks, which do not survive a gradient.
    masks: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)
    # How each accumulator's batches were read, for when the step runs again as a graph.
    layouts: dict[Any, Layout] = dataclasses.field(default_factory=dict)
    # What to call if the epoch's loss turns out NaN; None if nobody will look.
    if_loss_is_nan: set[Callable[[], None]] | None = None
    # Where only Keras's own code sees the logs: the keys behind each vector in them.
    packed: dict[str, list[str]] | None = None
    # Where a user's code does: by id, each value handed out, with its metric and its key.
    issued: dict[int, tuple[Any, Any, str]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def _owned(self) -> set[int]:
        return {id(m) for held in self.model.metrics for m in getattr(held, "metrics", [held])}

    def owns(self, metric: Any) -> bool:
        """Whether Keras will ask `metric` for its value again when the epoch ends."""
        if id(metric) not in self._owned:
            del self._owned  # It may have been built since.
        return id(metric) in self._owned


_current: contextvars.ContextVar[Step | None] = contextvars.ContextVar("step", default=None)
current_step = _current.get


@contextlib.contextmanager
def within(step: Step) -> Iterator[Step]:
    token = _current.set(step)
    try:
        yield step
    finally:
        _current.reset(token)


def once_in_a_step(key: Hashable, read: Callable[[], Any]) -> Any:
    """Metrics that share a state read it once, where nothing can change it between their reads."""
    step = current_step()
    if step is None or step.reads is None:
        return read()
    if key not in step.reads:
        step.reads[key] = read()
    return step.reads[key]


def models_weights() -> contextlib.AbstractContextManager[Any]:
    """A context in which the model's weights can be read. JAX's steps hide them from metrics."""
    step = current_step()
    if step is None or not step.weights:
        return contextlib.nullcontext()
    return keras.StatelessScope(state_mapping=step.weights)


def layers_of(model: Any) -> list[Any]:
    """At any depth."""
    return list(getattr(model, "_flatten_layers", lambda: model.layers)())


def layers_named(model: Any, name: str) -> list[Any]:
    return [layer for layer in layers_of(model) if layer.name == name]


def _with_what_the_loss_got(call: Call, outputs: list[Output]) -> Call:
    y_true, y_pred = map(device.primal_of, (call.y_true, call.y_pred))
    by_prediction = [each for each in outputs if each.y_pred is y_pred]
    by_label = [each for each in (*by_prediction, *outputs) if each.y_true is y_true]
    if by_prediction:
        call.convention = by_prediction[0].convention.of_predictions()
    if said := [each.convention for each in by_label if each.convention != UNKNOWN]:
        call.convention = call.convention.with_labels_of(said[0])
    if call.convention == UNKNOWN:
        call.convention = UNKNOWN
    if call.sample_weight is None and (found := by_label or by_prediction):
        call.loss_weights = found[0].sample_weight
    return call


def call_of(y_true: Any, y_pred: Any, sample_weight: Any, x: Any) -> Call:
    """These arguments with what the step knows of them, and any work already done on them."""
    step = current_step()
    if step is None:
        return Call.of(y_true, y_pred, sample_weight, x)
    calls = {} if step.calls is None else step.calls
    key = (id(y_true), id(y_pred), id(sample_weight), id(x))
    if key not in calls:
        call = Call.of(y_true, y_pred, sample_weight, step.x if x is None else x)
        call.training = step.training
        call.owner = step.owner
        for output, mask in step.masks:
            call.mask = mask if output is device.primal_of(y_pred) else call.mask
        calls[key] = _with_what_the_loss_got(call, step.outputs)
    return calls[key]
