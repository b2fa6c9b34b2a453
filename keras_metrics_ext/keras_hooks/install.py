"""Which hooks there are, and when each is installed. One installs whole or not at all."""

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.core import events, registry
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.keras_hooks import (
    callback_list,
    compiled,
    container,
    look_up,
    model_hooks,
    monitors,
    patching,
    status,
    unhooked,
)
from keras_metrics_ext.keras_hooks.adapter import adapter_of


class Hook(NamedTuple):
    # It checks what the hook needs from Keras and returns its patches, and changes nothing.
    plan: Callable[[], list[patching.Patch]]
    # What is lost without it.
    loss: str
    needs: tuple[str, ...] = ()


def _save_functions_as_objects(model: Any) -> None:
    """Put objects into the saved config.

    Keras saves only a function's name, without its arguments.
    """

    def as_saved(given: Any) -> Any:
        is_marked = registry.is_function(given) and hasattr(given, "is_saved_as_object")
        return registry.instantiate(given) if is_marked else given

    config = model._compile_config.config
    for role in ("metrics", "weighted_metrics"):
        if any(hasattr(each, "is_saved_as_object") for each in keras.tree.flatten(config[role])):
            config[role] = keras.tree.map_structure(as_saved, config[role])


def _compile(compile_model: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    returned = compile_model(model, *args, **kwargs)
    held = model._compile_metrics
    if held is not None and any(map(compiled.is_ours, compiled.given_to(held))):
        # A string or a function becomes a metric only at the first batch, which would be too late.
        _save_functions_as_objects(model)
        attach()
        if "models" in status.installed:
            container.extend(model)
            adapter_of(model).attach(model)
    return returned


def _plan_compile() -> list[patching.Patch]:
    container.check_keras()
    # In the class that defines it. Keras loads a model uncompiled if a subclass has another.
    trainer = next(
        base for base in keras.Model.__mro__[::-1] if "compile_from_config" in vars(base)
    )
    return [patching.around(trainer, "compile", _compile)]


AT_IMPORT = {
    "look-up": Hook(look_up.plan, "strings and functions do not work in `compile`"),
    "compile": Hook(_plan_compile, "our metrics are not noticed in `compile`"),
    "monitors": Hook(
        monitors.plan, "callbacks need `mode=`, and may keep a NaN as their best", ("compile",)
    ),
}
ON_FIRST_USE = {
    "models": Hook(
        model_hooks.plan,
        "metrics do not learn the model's inputs, phase, loss and masks, clashing keys are not "
        "refused, and custom steps and `*_on_batch` give running values",
        ("compile",),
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
        warn(
            f"keras_metrics_ext does not know Keras {keras.__version__}: {text}. A model whose "
            "numbers this would change is told so at its first batch."
        )


def attach() -> None:
    """Install the rest. This is done once, when the first of our metrics or callbacks is made."""
    if len(status.installed) + len(status.missing) < len(AT_IMPORT) + len(ON_FIRST_USE):
        _install(ON_FIRST_USE)


def install() -> None:
    """Install the hooks that importing the package needs."""
    _install(AT_IMPORT)
    if attach not in events.on_new_metric:
        events.on_new_metric.append(attach)
