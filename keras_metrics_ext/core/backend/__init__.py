"""The one place for a backend's own ops: where Keras has a gap, or a benchmark calls for it."""

import keras

from keras_metrics_ext.core.backend.portable import Portable

backend: Portable
if keras.backend.backend() == "tensorflow":
    from keras_metrics_ext.core.backend.on_tensorflow import OnTensorFlow

    backend = OnTensorFlow()
elif keras.backend.backend() == "jax":
    from keras_metrics_ext.core.backend.on_jax import OnJax

    backend = OnJax()
elif keras.backend.backend() == "torch":
    from keras_metrics_ext.core.backend.on_torch import OnTorch

    backend = OnTorch()
else:
    backend = Portable()

ops = backend.ops
