"""Any metric on transformed tensors, or in validation alone."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.core import references
from keras_metrics_ext.core.affine import as_affine
from keras_metrics_ext.core.arguments import CALLABLE, Rule, argument
from keras_metrics_ext.core.composite import Transparent, Wrapper
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.types import (
    Argument,
    MetricLike,
)
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import is_tensor, spread_mask
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.state.along import Prepared
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.step import current_step, layers_named, models_weights
from keras_metrics_ext.state.view import StateView
from keras_metrics_ext.wrappers.foreign import ANY_METRIC
from keras_metrics_ext.wrappers.users_code import with_advice

_TRANSFORM = Rule("a function", lambda given: as_affine(CALLABLE.clean(given)))


def _warn_if_stale(transform: Any) -> None:
    step = current_step()
    if not (step and step.training and references.is_loaded_copy(transform)):
        return
    if any(layer.trainable_weights for layer in layers_named(step.model, transform.name)):
        warn(
            f"`Transformed` holds the layer `{transform.name}` as it was saved, while the model's "
            "own goes on learning. To follow that, compile again with `model.get_layer(...)`."
        )


def _masked_like(given: np.ma.MaskedArray, result: Any) -> Any:
    """Put a NumPy array's mask back on a result, since a framework's ops drop it."""
    result = result if np.ma.isMaskedArray(result) else device.to_numpy(result)
    return np.ma.masked_array(result, spread_mask(np.ma.getmaskarray(given), result.shape))


@contextlib.contextmanager
def _refusing_numpy(transform: Callable[..., Any], y: Any) -> Iterator[None]:
    try:
        yield
    except (NotImplementedError, RuntimeError, TypeError) as error:
        # Each framework has an error of its own for this, and each of them mentions NumPy.
        if not (is_tensor(y) and "numpy" in str(error).lower()):
            raise
        raise ValueError(
            f"The transform {transform!r} needs NumPy, and a model's step gives it tensors. Write "
            "it with `keras.ops`, or put it and the metric into one function for "
            "`kme.from_function`, which may use NumPy."
        ) from error


@on_host(False)
def _applied(transform: Callable[..., Any] | None, y: Any, x: Any) -> Any:
    if transform is None:
        return y
    if not is_tensor(y) and not isinstance(y, dict):
        y = np.asanyarray(y)
    _warn_if_stale(transform)
    takes_x = _takes_x(transform)
    if takes_x and x is None:
        raise ValueError(f"The transform {transform!r} takes `x`, so pass `x=`. Received: x=None")
    values = y.data if np.ma.isMaskedArray(y) else y
    if isinstance(transform, np.ufunc) and is_tensor(values):
        transform = getattr(keras.ops, transform.__name__, transform)
    with models_weights(), with_advice(), _refusing_numpy(transform, values):
        result = transform(values, x=x) if takes_x else transform(values)
    return _masked_like(y, result) if np.ma.is_masked(y) else result


def _takes_x(transform: Callable[..., Any]) -> bool:
    # A first parameter gets the tensor, whatever it is called.
    return (
        inspect.isfunction(getattr(transform, "func", getattr(transform, "__func__", transform)))
        and "x" in list(inspect.signature(transform).parameters)[1:]
    )


@dataclasses.dataclass(frozen=True)
class _Transform:
    y_true: Callable[..., Any] | None
    y_pred: Callable[..., Any] | None

    def __call__(self, call: Call) -> Call:
        if self not in call.done:
            y_true = _applied(self.y_true, call.y_true, call.x)
            y_pred = _applied(self.y_pred, call.y_pred, call.x)
            call.done[self] = call.with_tensors(y_true, y_pred)
        return call.done[self]


@saveable
class Transformed(Transparent, Wrapper):
    """A metric on transformed labels and predictions, such as an error in the original units.

    A transform is a function of one tensor, a Keras layer, or the `inverse_transform` of one of
    scikit-learn's affine scalers. A function with a further parameter named `x` also gets the
    model's inputs. The mask and the weights stay as they were.

    >>> def dollars(thousands):
    ...     return 1000 * thousands
    >>> float(Transformed(mae, y_true=dollars, y_pred=dollars)([1.0, 2.0], [1.5, 2.0]))
    250.0
    """

    key = "transformed"

    metric: Argument[MetricLike, Metric] = argument(
        ANY_METRIC, "One of our metrics, or of Keras's."
    )
    y_true: Callable[..., Any] | None = argument(
        _TRANSFORM, "The transform of the labels.", default=None
    )
    y_pred: Callable[..., Any] | None = argument(
        _TRANSFORM, "The transform of the predictions.", default=None
    )

    def _field(self) -> str | None:
        return None

    def wrap(self, statistic: Statistic) -> Statistic:
        return Prepared.of(statistic, _Transform(self.y_true, self.y_pred))


def _unless_training(call: Call) -> Call | None:
    return None if call.training else call


@saveable
class ValidationOnly(Transparent, Wrapper):
    """A metric that has no key and no cost in training steps.

    >>> float(ValidationOnly("f1")([0, 1], [0.2, 0.9]))
    1.0
    """

    key = "validation_only"

    metric: Argument[MetricLike, Metric] = argument(
        ANY_METRIC, "One of our metrics, or of Keras's."
    )

    def wrap(self, statistic: Statistic) -> Statistic:
        return Prepared.of(statistic, _unless_training)

    def _calls_python(self, training: bool) -> bool:
        return not training and super()._calls_python(training)

    def _results(self, state_view: StateView) -> list[Result]:
        return [] if state_view.training else super()._results(state_view)
