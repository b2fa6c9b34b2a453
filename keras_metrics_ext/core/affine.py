"""scikit-learn's affine scalers as transforms that compile and can be saved."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.arguments import UnknownName
from keras_metrics_ext.inputs.containers import is_tensor

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
# The slope is measured over this distance, so that a large offset does not round it away.
_FAR = 2.0**40


@dataclasses.dataclass(frozen=True)
class Affine:
    """Computes `y * scale + offset`, with one scale and one offset for each column."""

    scale: tuple[float, ...]
    offset: tuple[float, ...]

    def __call__(self, y: Any) -> Any:
        count = len(self.scale)
        if count > 1 and y.shape[-1] not in (None, count):
            raise ValueError(
                f"The scaler was fitted on {count} columns. Received: shape {tuple(y.shape)}"
            )
        scale, offset = np.array(self.scale), np.array(self.offset)
        if not is_tensor(y):
            return y * scale + offset
        y = device.to_float(y)
        scale, offset = (device.to_tensor(x.astype(device.dtype_of(y))) for x in (scale, offset))
        return y * scale + offset


def as_affine(transform: Any) -> Any:
    """Replace a fitted scaler's `transform` or `inverse_transform`. Leave anything else alone."""
    scaler, method = getattr(transform, "__self__", None), getattr(transform, "__name__", "")
    is_scaler = type(scaler).__module__.startswith("sklearn.") and type(scaler).__name__ in _SCALERS
    is_clipped = method == "transform" and getattr(scaler, "clip", False)
    if not is_scaler or method not in ("transform", "inverse_transform") or is_clipped:
        return transform
    if not (count := getattr(scaler, "n_features_in_", 0)):
        raise UnknownName("Fit the scaler first, because the metric keeps a copy of its numbers.")
    # The scaler may have been fitted on named columns.
    with warnings.catch_warnings(action="ignore"):
        offset, far = np.asarray(transform(np.repeat([[0.0], [_FAR]], count, axis=1)), "float64")
    return Affine(tuple(((far - offset) / _FAR).tolist()), tuple(offset.tolist()))
