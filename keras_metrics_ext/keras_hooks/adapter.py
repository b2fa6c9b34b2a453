"""Which hooks there are, and when each is installed. One installs whole or not at all."""

import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.core import events
from keras_metrics_ext.core.family import state_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.keras_hooks import (
    callback_list,
    clashes,
    compiled,
    look_up,
    masks,
    monitors,
    order,
    outputs,
    patching,
    runs,
    status,
    steps,
    unhooked,
)


class Hook(NamedTuple):
    # Checks what the hook leans on and gives its patches, and changes nothing itself.
    plan: Callable[[], list[patching.Patch]]
    # What is lost without it.
    loss: str
    needs: tuple[str, ...] = ()


def _entering_compile(init: Callable[..., None], container: Any, *args: Any, **kwargs: Any) -> None:
    init(container, *args, **kwargs)
    # A string or a function becomes a metric only at the first batch, which would be too late.
    if compiled.note_ours(container):
        attach()
        for metric in compiled.given_to(container):
            if isinstance(metric, Metric):
                state_of(metric).reopen_task()


def _plan_entry() -> list[patching.Patch]:
    return [patching.around(compiled.container_class(), "__init__", _entering_compile)]


AT_IMPORT = {
    "look-up": Hook(look_up.plan, "strings and functions do not work in `compile`"),
    "compile": Hook(_plan_entry, "our metrics are not noticed in `compile`"),
}
ON_FIRST_USE = {
    "clashes": Hook(clashes.plan, "compiled metrics are not checked for clashes", ("compile",)),
    "steps": Hook(
        steps.plan,
        "metrics get no `x` and no phase, and custom steps log their last running values",
        ("compile",),
    ),
    "order": Hook(order.plan, "`evaluate` does not list values in compile order", ("steps",)),
    "masks": Hook(masks.plan, "JAX training steps lose the mask", ("steps",)),
    "losses": Hook(outputs.plan, "metrics do not learn what the loss says", ("steps",)),
    "runs": Hook(
        runs.plan,
        "`*_on_batch` gives running values, and data that is cut to 32 bits goes unnoticed",
        ("steps",),
    ),
    "monitors": Hook(
        monitors.plan, "callbacks need `mode=`, and may keep a NaN as their best", ("compile",)
    ),
    "callback list": Hook(
        callback_list.plan,
        "`Evaluator` must come first, and pictures may stop in a live TensorBoard",
    ),
}


def _is_switched_off() -> bool:
    return os.environ.get(status.SWITCH, "").strip().lower() in ("0", "false", "no", "off")


def _patches_of(hook: Hook) -> list[patching.Patch] | None:
    if not status.installed.issuperset(hook.needs):
        return None
    try:
        return hook.plan()
    except Exception:  # Whatever a later Keras does, the package must still work.
        return None


def _install(hooks: dict[str, Hook]) -> None:
    lost = []
    for name, hook in hooks.items():
        if name in status.installed or name in status.missing:
            continue
        if _is_switched_off():
            status.missing[name] = f"{status.SWITCH}=0 has turned our hooks off"
        elif (patches := _patches_of(hook)) is None:
            status.missing[name] = f"our hooks do not fit Keras {keras.__version__}"
            lost.append(hook.loss)
        else:
            for patch in patches:
                patch.apply()
            status.installed.add(name)
    if status.missing and unhooked.check not in events.on_batch:
        events.on_batch.append(unhooked.check)
    _warn_of(lost)


def _warn_of(losses: Iterable[str]) -> None:
    if text := "; ".join(losses):
        warnings.warn(
            f"keras_metrics_ext does not know Keras {keras.__version__}: {text}. A model whose "
            "numbers this would change is told so at its first batch.",
            stacklevel=3,
        )


def attach() -> None:
    """Install the rest. This is done once, when the first of our metrics or callbacks is made."""
    if len(status.installed) + len(status.missing) < len(AT_IMPORT) + len(ON_FIRST_USE):
        _install(ON_FIRST_USE)


def install() -> None:
    """What importing the package does to Keras."""
    _install(AT_IMPORT)
    if attach not in events.on_new_metric:
        events.on_new_metric.append(attach)
