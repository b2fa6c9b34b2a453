"""A data set's batches, through the adapter that `Model.evaluate` would use."""

from collections.abc import Iterator
from typing import Any

import keras


def batches_of(data: Any) -> Iterator[Any]:
    """Yield batches in their own containers. Keras's conversion would pad ragged rows."""
    from keras.src.trainers import data_adapters

    is_keras_own = isinstance(data, keras.utils.PyDataset) or hasattr(data, "element_spec")
    if not is_keras_own:  # An adapter would only convert the batches of a loader or a generator.
        yield from data
        return
    # Under a distribution, Keras would take only this process's share.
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


def sharding_sampler(data: Any) -> Any:
    """Return a loader's `DistributedSampler`, or one like it; None if it has none."""
    samplers = (
        getattr(holder, "sampler", None) for holder in (data, getattr(data, "batch_sampler", None))
    )
    return next((each for each in samplers if getattr(each, "num_replicas", 1) > 1), None)


def rows_without_repeats(data: Any) -> int | None:
    """Count this process's rows of a loader whose sampler pads each share with repeated rows."""
    sampler = sharding_sampler(data)
    if not (hasattr(sampler, "total_size") and hasattr(sampler, "dataset")):
        return None
    return len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
