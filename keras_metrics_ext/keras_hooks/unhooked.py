"""While a hook is missing, tells a model at its first batch what will not work for it.

It finds the model on the call stack. Only warnings depend on that, never a value.
"""

import collections
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import keras

from keras_metrics_ext.backend.processes import torch_distributed
from keras_metrics_ext.core.family import descendants_of, leaves_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.reading import has_state, keys_of, logs_dict
from keras_metrics_ext.keras_hooks import monitors, status
from keras_metrics_ext.keras_hooks.layers import may_make_a_mask
from keras_metrics_ext.keras_hooks.losses import convention_of_loss
from keras_metrics_ext.keras_hooks.phase import Phase
from keras_metrics_ext.wrappers.bootstrap import Bootstrap
from keras_metrics_ext.wrappers.prepared import ValidationOnly

_checked: weakref.WeakSet[Metric] = weakref.WeakSet()


def _calling_model() -> Any:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        caller = frame.f_locals.get("self")
        if isinstance(caller, keras.Model) and getattr(caller, "compiled", False):
            return caller
        frame = frame.f_back
    return None


def _without_clash_checks(metric: Metric, model: Any) -> Iterator[str]:
    held = [each for outer in model.metrics for each in getattr(outer, "metrics", [outer])]
    if sum(each is metric for each in held) > 1:
        yield "is compiled twice, which mixes its counts. Make a new one for each output"
    ours = [each for each in held if isinstance(each, Metric)]
    uses = collections.Counter(key for each in ours for key in keys_of(each))
    uses.update(each.name for each in held if not isinstance(each, Metric))
    if logs_dict(metric) and any(uses[key] > 1 for key in keys_of(metric)):
        yield "shares a key with another metric, so one overwrites the other. Give it a `name=`"
    if keras.backend.backend() == "tensorflow" and has_state(metric):
        yield "starts its first epoch with the data that it has seen. Compile with a new one"


def _without_steps(metric: Metric, model: Any) -> Iterator[str]:
    family = descendants_of(metric)
    if any(isinstance(each, ValidationOnly) for each in family):
        yield "is computed and logged in training too"
    resampled = [each for each in family if isinstance(each, Bootstrap)]
    if any(each.block for each in resampled):
        yield "cannot tell shuffled training rows from a series. Trust only its `val_` interval"
    is_late = resampled or any(statistic.keeps_rows for statistic in metric._statistics)
    if is_late and not all(Phase(model, training).has_stock_logs for training in (True, False)):
        yield (
            "logs a rough running value, or NaN, if your step's keys are not exactly those of "
            "`get_metrics_result()`. Return that, or read `result()` after the epoch"
        )


def _without_order(metric: Metric, model: Any) -> Iterator[str]:
    if logs_dict(metric):
        yield "comes last and sorted by key in the list of `evaluate`. Pass `return_dict=True`"


def _without_masks(metric: Metric, model: Any) -> Iterator[str]:
    if keras.backend.backend() != "jax":
        return
    skips_padding = all(getattr(m, "ignore_class", None) is not None for m in leaves_of(metric))
    if not skips_padding and may_make_a_mask(model):
        yield (
            "counts padding in training, as JAX drops the mask there (validation is right). Pass "
            "`ignore_class=`, or use `weighted_metrics=` with zero weights on the padding"
        )


def _without_losses(metric: Metric, model: Any) -> Iterator[str]:
    said = list(map(convention_of_loss, keras.tree.flatten(getattr(model, "loss", None))))
    leaves = leaves_of(metric)
    if any(each.scale for each in said) and any(
        getattr(m, "from_logits", 0) is None for m in leaves
    ):
        yield "does not know that the loss takes logits or margins. Pass `from_logits=True`"
    is_padded = any(each.ignore_class is not None for each in said)
    if is_padded and any(getattr(leaf, "ignore_class", 0) is None for leaf in leaves):
        yield "does not know which class the loss leaves out. Pass `ignore_class=`"


def _without_monitors(metric: Metric, model: Any) -> Iterator[str]:
    if monitors.guesses_by_spelling(keras.callbacks.ModelCheckpoint):
        yield "has no direction that this Keras's callbacks can find. Give them `mode=`"


_CONSEQUENCES = [
    ("models", _without_clash_checks),
    ("models", _without_steps),
    ("models", _without_order),
    ("models", _without_masks),
    ("models", _without_losses),
    ("monitors", _without_monitors),
]


def check(metric: Metric) -> None:
    if metric in _checked or (model := _calling_model()) is None:
        return
    if "models" in status.missing and torch_distributed():
        raise ValueError(
            f"As {status.missing['models']}, `{metric.name}` would score only this process's share."
        )
    _checked.add(metric)
    for hook, consequences in _CONSEQUENCES:
        if hook in status.missing:
            for consequence in consequences(metric, model):
                message = f"As {status.missing[hook]}, `{metric.name}` {consequence}."
                warn_once(metric, message, message, UserWarning)
