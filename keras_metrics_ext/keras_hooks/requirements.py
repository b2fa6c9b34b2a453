"""Refuses, on import, a Keras that cannot run these metrics."""

import keras

if int(keras.__version__.split(".")[0]) < 3:
    raise ImportError(
        f"keras_metrics_ext needs Keras 3, but this is Keras {keras.__version__}. Run "
        "`pip install -U keras`, and import `keras` in place of `tf_keras`."
    )
