"""A catalog's embeddings: an array, or a layer or a function that is read as it learns."""

import base64
import io
import zlib
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host
from keras_metrics_ext.backend.portable import in_stateless_scope
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core import references
from keras_metrics_ext.inputs.containers import as_tensor, is_tensor
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.state.step import current_step, layers_named, models_weights


def _served_by(layer: Any) -> Tensor:
    """Return a layer's table as it is served. A quantized layer's differs from its variable."""
    is_plain = type(layer).call is keras.layers.Embedding.call
    if is_plain and not getattr(layer, "quantization_mode", None):
        return layer.embeddings
    return layer(keras.ops.arange(layer.input_dim, dtype="int32"))


class ItemTable:
    """Equal if they have the same source, so that several metrics rank the items once."""

    def __init__(self, source: Any, is_loaded: bool = False) -> None:
        # For a layer of a loaded model, this is the layer's name.
        self._source = source
        self._is_loaded = is_loaded
        self._on_device: Tensor | None = None
        # It shows when an array has been changed in place.
        self._checksum: int | None = None

    @classmethod
    def of(cls, given: Any) -> "ItemTable":
        if isinstance(given, ItemTable):
            return given
        if isinstance(given, keras.layers.Layer):
            if not isinstance(given, keras.layers.Embedding):
                raise ValueError
        elif isinstance(given, keras.Variable):
            # A variable keeps learning, as a layer does.
            return cls(lambda: given)
        elif not callable(given):
            given = device.to_numpy(given) if is_tensor(given) else np.asarray(given)
            if given.ndim != 2 or given.dtype.kind not in "fiu" or not len(given):
                raise ValueError
        return cls(given)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ItemTable):
            return False
        own, others = self._source, other._source
        if isinstance(own, np.ndarray) and isinstance(others, np.ndarray):
            return own is others or np.array_equal(own, others)
        return own is others or (isinstance(own, str) and own == others)

    def __hash__(self) -> int:
        return hash(type(self._source))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_device": None}

    def __deepcopy__(self, memo: Any) -> "ItemTable":
        return self  # A copy of a layer would stop learning.

    def _layer_by_name(self) -> Any:
        step = current_step()
        found = layers_named(step.model, self._source) if step else []
        if len(found) != 1:
            raise ValueError(
                f"This `Catalog` was saved with the layer `{self._source}`, and finds it only in "
                "`fit` and `evaluate` of a model that has one of that name. Make a new `Catalog` "
                "with `model.get_layer(...)`."
            )
        return found[0]

    def _learning(self) -> Tensor:
        source = self._layer_by_name() if isinstance(self._source, str) else self._source
        is_layer = isinstance(source, keras.layers.Layer)
        if self._is_loaded and not is_layer:
            self._is_loaded = False
            warn(
                f"A loaded `Catalog` calls `{source.__name__}` for its items, which may read "
                "another model than the loaded one. To be sure, compile again."
            )
        with on_host(False), models_weights():
            return as_tensor(_served_by(source) if is_layer else source())

    def version(self) -> Any:
        """Return a value that changes whenever a compiled step would have to be traced again."""
        if not isinstance(self._source, np.ndarray):
            return getattr(self._source, "quantization_mode", None)
        checksum = zlib.crc32(np.ascontiguousarray(self._source).data)
        if checksum != self._checksum:
            self._checksum, self._on_device = checksum, None
        return checksum

    def read(self) -> Tensor:
        """Return the table as `(items, width)`."""
        if not isinstance(self._source, np.ndarray):
            return backend.to_float(backend.to_tensor(self._learning()))
        if backend.is_host:
            return backend.to_float(self._source)
        if current_step() is None:  # A model has asked at the start of its epoch or evaluation.
            self.version()
        if self._on_device is not None:
            return self._on_device
        with device.outside_graph():
            table = device.to_tensor(self._source.astype("float32", copy=False))
        if device.is_concrete(table) and not in_stateless_scope():
            self._on_device = table
        return table

    def config(self) -> dict[str, Any]:
        source = self._source
        if isinstance(source, np.ndarray):
            np.save(file := io.BytesIO(), source)
            return {"array": base64.b64encode(file.getvalue()).decode()}
        if isinstance(source, str | keras.layers.Layer):
            return {"embedding": getattr(source, "name", source)}
        return references.saved(source)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ItemTable":
        if "array" in config:
            return cls(np.load(io.BytesIO(base64.b64decode(config["array"])), allow_pickle=False))
        return cls(config.get("embedding") or references.loaded(config), is_loaded=True)
