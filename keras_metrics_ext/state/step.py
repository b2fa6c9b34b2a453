"""What a metric can know about the step of a Keras model in which it runs."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from keras_metrics_ext.inputs.call import Call, Courier


class Step:
    """One step of a model. This base class knows nothing; keras_hooks/model_step.py fills it in.

    Args:
        training: The phase, or None if the caller is not one of Keras's steps.
        x: The model's inputs, which hold the side columns.
        is_over: Whether this is the read after an epoch's last step.
    """

    model: Any = None
    # The model's setting, or None if the caller is not one of Keras's steps.
    steps_per_execution: int | None = None
    # A traced JAX step has fixed its list of variables.
    can_add_variables = True
    # Whether this is the pass without data in which Keras has the metrics make their variables.
    is_symbolic = False

    def __init__(self, training: bool | None = None, x: Any = None, is_over: bool = False) -> None:
        self.training = training
        self.x = x
        self.is_over = is_over

    @property
    def courier(self) -> Courier | None:
        """Return what takes the kept rows of the model's own metrics to the host, if anything."""
        return None

    def describe(self, call: Call) -> Call:
        """Add the loss's convention, its weights and the mask to a metric's arguments."""
        return call

    def owns(self, metric: Any) -> bool:
        """Return whether Keras will ask `metric` for its value again when the epoch ends."""
        return False

    def has_fed(self, metric: Any) -> bool:
        """Return whether every step of the epoch was sure to update `metric`."""
        return False

    def pack(self, name: str, keys: list[str]) -> bool:
        """Ask to log the values of `keys` as one vector, and return whether that is allowed."""
        return False

    def note_result(self, metric: Any, values: Mapping[str, Any]) -> None:
        """Remember which metric gave these values, as a custom step may log them under any key."""

    def explain_nan_loss(self, explain: Callable[[], None]) -> bool:
        """Ask for `explain` to be called if the epoch's loss is NaN. Return whether it will be."""
        return False

    def with_weights(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which the model's weights can be read. JAX's steps hide them."""
        return contextlib.nullcontext()


_current: contextvars.ContextVar[Step | None] = contextvars.ContextVar("step", default=None)
current_step = _current.get


@contextlib.contextmanager
def within(step: Step) -> Iterator[Step]:
    token = _current.set(step)
    try:
        yield step
    finally:
        _current.reset(token)


def models_weights() -> contextlib.AbstractContextManager[Any]:
    """Return a context in which the weights of the running model, if any, can be read."""
    step = current_step()
    return step.with_weights() if step else contextlib.nullcontext()


def layers_of(model: Any) -> list[Any]:
    """List the model and its layers at any depth."""
    return list(getattr(model, "_flatten_layers", lambda: model.layers)())


def layers_named(model: Any, name: str) -> list[Any]:
    return [layer for layer in layers_of(model) if layer.name == name]


def call_of(y_true: Any, y_pred: Any, sample_weight: Any, x: Any) -> Call:
    """Combine a metric's arguments with what the current step knows about them."""
    step = current_step()
    if step is None:
        return Call.of(y_true, y_pred, sample_weight, x)
    call = Call.of(y_true, y_pred, sample_weight, step.x if x is None else x)
    call.training = step.training
    return step.describe(call)
