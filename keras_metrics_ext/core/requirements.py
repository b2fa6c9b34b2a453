"""Refuses, on import, a Keras that cannot run these metrics."""

import os

import keras

_is_legacy = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
if _is_legacy or int(keras.__version__.split(".")[0]) < 3:
    _found = "TF_USE_LEGACY_KERAS is set" if _is_legacy else f"this is Keras {keras.__version__}"
    raise ImportError(
        f"keras_metrics_ext needs Keras 3, but {_found}. Run `pip install -U keras`, unset "
        "TF_USE_LEGACY_KERAS, and import `keras` in place of `tf_keras`."
    )
