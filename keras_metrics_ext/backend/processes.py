"""The other processes of a job, reached through the job's own key-value store.

Unlike a collective operation, the store can be asked who is there, and a wait on it can end.
"""

import abc
import base64
import pickle
import sys
import time
from collections.abc import Iterator
from typing import Any, cast

import keras

# torch's store takes at most 8 MiB under a key, and JAX's client 4.
_CHUNK = 2**21
# How many seconds to wait for the others, once they are known to be working on their results.
PATIENCE = 3600.0


class Processes(abc.ABC):
    rank: int
    count: int

    @abc.abstractmethod
    def put(self, key: str, value: bytes) -> None: ...

    @abc.abstractmethod
    def get(self, key: str, seconds: float) -> bytes | None:
        """Return the value under `key`, or None if none has been put there within `seconds`."""

    @abc.abstractmethod
    def delete(self, key: str) -> None: ...

    def gather(self, key: str, value: Any, seconds: float) -> list[Any]:
        """Gather every process's value, in the order of their ranks.

        A `key` can be used only once.
        """
        data = pickle.dumps(value)
        chunks = [data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK)]
        for place, chunk in enumerate(chunks):
            self.put(f"{key}/chunks/{self.rank}/{place}", chunk)
        self.put(f"{key}/count/{self.rank}", b"%d" % len(chunks))
        try:
            found = [
                value if rank == self.rank else self._value_of(key, rank, seconds)
                for rank in range(self.count)
            ]
        except TimeoutError:
            self.delete(f"{key}/count/{self.rank}")  # The key can then be tried again.
            raise
        self.put(f"{key}/read/{self.rank}", b"1")
        # The first process may hold the store, and must not end while another still reads.
        for rank in range(self.count):
            self.get(f"{key}/read/{rank}", seconds)
        for place in range(len(chunks)):
            self.delete(f"{key}/chunks/{self.rank}/{place}")
        self.put(f"{key}/done/{self.rank}", b"1")
        for rank in range(self.count if self.rank == 0 else 0):
            self.get(f"{key}/done/{rank}", seconds)
        return found

    def _value_of(self, key: str, rank: int, seconds: float) -> Any:
        if (count := self.get(f"{key}/count/{rank}", seconds)) is None:
            raise TimeoutError(
                f"Process {rank} of {self.count} did not come within {seconds:g} seconds."
            )
        chunks = (self.get(f"{key}/chunks/{rank}/{place}", seconds) for place in range(int(count)))
        return pickle.loads(b"".join(cast(Iterator[bytes], chunks)))


class _OfTorch(Processes):
    _POLL = 0.005

    def __init__(self, distributed: Any) -> None:
        self.rank = distributed.get_rank()
        self.count = distributed.get_world_size()
        self._store = distributed.distributed_c10d._get_default_store()

    def put(self, key: str, value: bytes) -> None:
        self._store.set(key, value)

    def get(self, key: str, seconds: float) -> bytes | None:
        # torch's own `wait` prints a stack trace when the time is up.
        deadline = time.monotonic() + seconds
        while not self._store.check([key]):
            if time.monotonic() >= deadline:
                return None
            time.sleep(self._POLL)
        return self._store.get(key)

    def delete(self, key: str) -> None:
        self._store.delete_key(key)


class _OfJax(Processes):
    _SHORTEST_WAIT = 0.5

    def __init__(self, jax: Any) -> None:
        self.rank = jax.process_index()
        self.count = jax.process_count()
        self._client = jax._src.distributed.global_state.client

    def put(self, key: str, value: bytes) -> None:
        self._client.key_value_set_bytes(key, value, allow_overwrite=True)

    def get(self, key: str, seconds: float) -> bytes | None:
        try:
            return self._client.blocking_key_value_get_bytes(
                key, int(1000 * max(seconds, self._SHORTEST_WAIT))
            )
        except RuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
            return None

    def delete(self, key: str) -> None:
        self._client.key_value_delete(key)


class _OfTensorFlow(Processes):
    """The workers of a `MultiWorkerMirroredStrategy`, through its coordination service."""

    _SHORTEST_WAIT = 0.5

    def __init__(self, tf: Any, context: Any) -> None:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(jobs.get(job, ())))]
        own = resolver.task_type, resolver.task_id
        self.rank, self.count = (tasks.index(own), len(tasks)) if own in tasks else (0, 1)
        self._context = context
        self._timeout = tf.errors.DeadlineExceededError

    def put(self, key: str, value: bytes) -> None:
        self.delete(key)  # The service does not overwrite, and it takes only text.
        self._context.set_config_key_value(key, base64.b64encode(value).decode())

    def get(self, key: str, seconds: float) -> bytes | None:
        milliseconds = int(1000 * max(seconds, self._SHORTEST_WAIT))
        try:
            return base64.b64decode(self._context.get_config_key_value(key, milliseconds))
        except self._timeout:
            return None

    def delete(self, key: str) -> None:
        self._context.delete_config_key_value(key)


def _tensorflow_workers() -> Processes | None:
    from tensorflow.python.eager import context

    if context.context().coordination_service is None:
        return None
    workers = _OfTensorFlow(sys.modules["tensorflow"], context.context())
    return workers if workers.count > 1 else None


def torch_distributed() -> Any:
    """Return `torch.distributed` if this is one of several torch processes, and otherwise None."""
    if keras.backend.backend() != "torch":
        return None
    module = sys.modules["torch"].distributed
    return (
        module
        if module.is_available() and module.is_initialized() and module.get_world_size() > 1
        else None
    )


def other_processes() -> Processes | None:
    """Return the connection to the other processes, or None if this is the only one."""
    if distributed := torch_distributed():
        return _OfTorch(distributed)
    if keras.backend.backend() == "tensorflow":
        return _tensorflow_workers()
    is_spread = keras.backend.backend() == "jax" and sys.modules["jax"].process_count() > 1
    return _OfJax(sys.modules["jax"]) if is_spread else None


def is_first_process() -> bool:
    processes = other_processes()
    return processes is None or processes.rank == 0
