"""One process's share of a data set, and joining it with the other processes'."""

import functools
import itertools
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import keras

from keras_metrics_ext.backend.processes import PATIENCE, Processes
from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.pieces import length_of, rows_of
from keras_metrics_ext.inputs.ranks import joint_digests
from keras_metrics_ext.keras_hooks.data_sets import rows_without_repeats, sharding_sampler
from keras_metrics_ext.models.batches import ModelBatch


class OwnShare:
    """The batches that this process adds to the whole, without rows that a sampler repeats."""

    def __init__(self, data: Any, batches: Iterable[ModelBatch]) -> None:
        self._batches = batches
        self.sampler = sharding_sampler(data)
        self._most = INF if (own := rows_without_repeats(data)) is None else own
        self._rows = self._checksum = 0

    def __iter__(self) -> Iterator[ModelBatch]:
        for batch in self._batches:
            count = length_of(keras.tree.flatten(batch.y)[0])
            if (room := int(min(self._most - self._rows, count))) < count:
                batch = ModelBatch(*(rows_of(part, slice(room), count) for part in batch))
            if room:
                self._rows += room
                if self.sampler is None:
                    parts = map(as_array, keras.tree.flatten(batch))
                    self._checksum += int(joint_digests(parts, room).sum())
                yield batch

    @property
    def identity(self) -> Any:
        """Return a value that is equal for processes that read the same rows.

        Read the data first.
        """
        return (self._rows, self._checksum % 2**64) if self.sampler is None else self.sampler.rank


def distinct_shares(processes: Processes, key: str, identity: Any, share: Any) -> list[Any]:
    """Gather every process's `share`, and keep one of those that have the same identity."""
    found: dict[Any, Any] = {}
    for other, own in processes.gather(key, (identity, share), PATIENCE):
        found.setdefault(other, own)
    return list(found.values())


class Meeting:
    """Finds out whether every process takes part in something, with no wait for those that do not.

    Training steps are collective, so after one each process that will come has said so.
    """

    def __init__(self, processes: Processes, name: str) -> None:
        self.processes = processes
        self._key = f"keras_metrics_ext/{name}"
        self._rounds = itertools.count()
        processes.put(f"{self._key}/{processes.rank}", uuid.uuid4().hex.encode())

    @functools.cached_property
    def _tokens(self) -> list[bytes | None]:
        return [
            self.processes.get(f"{self._key}/{rank}", 0.0) for rank in range(self.processes.count)
        ]

    @property
    def are_all_there(self) -> bool:
        return all(self._tokens)

    def next_key(self) -> str:
        """Return a new key, which is the same in each process."""
        return f"{self._key}/{fingerprint(self._tokens)}/{next(self._rounds)}"

    def leave(self) -> None:
        self.processes.delete(f"{self._key}/{self.processes.rank}")
