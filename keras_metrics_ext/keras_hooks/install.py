"""Installs the hooks. If Keras has moved what one leans on, one warning says what is lost."""

import warnings

import keras

from keras_metrics_ext.keras_hooks import callbacks, compiled, logs, look_up, masks, steps, writers

HOOKS = {
    look_up.install: "strings and functions do not work in `compile`",
    compiled.install: "compiled metrics are not checked for clashes, nor found by callbacks",
    steps.install: "metrics get no `x`, and take each eager step for the end of an epoch",
    logs.install: "custom steps log their last batch's values, and keys are not in compile order",
    masks.install: "JAX training steps lose the mask",
    callbacks.install: "callbacks need `mode=`, and may keep a NaN as their best",
    writers.install: "pictures may stop in a live TensorBoard",
}


def install() -> None:
    lost = []
    for hook, without in HOOKS.items():
        try:
            hook()
        except (ImportError, AttributeError, TypeError):
            lost.append(without)
    if lost:
        warnings.warn(
            f"keras_metrics_ext does not know Keras {keras.__version__}: {'; '.join(lost)}. "
            "Classes such as `F1Score()` work as ever.",
            stacklevel=2,
        )
