"""A data set's batches, through the adapter that `Model.evaluate` would use."""

from collections.abc import Iterator
from typing import Any

import keras


def batches_of(data: Any) -> Iterator[Any]:
    """In their own containers: Keras's conversion would pad ragged rows and break up strings."""
    from keras.src.trainers import data_adapters

    is_keras_own = isinstance(data, keras.utils.PyDataset) or hasattr(data, "element_spec")
    if not is_keras_own:  # An adapter would only convert the batches of a loader or a generator.
        yield from data
        return
    # Under a distribution it would take just this process's share.
    distribution = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        adapter = data_adapters.get_data_adapter(data)
    finally:
        keras.distribution.set_distribution(distribution)
    adapter.on_epoch_begin()
    try:
        yield from (
            adapter.get_tf_dataset()
            if hasattr(data, "element_spec")
            else adapter.get_numpy_iterator()
        )
    finally:
        adapter.on_epoch_end()
