"""Each op that the package calls through `ops` gives what the real `keras.ops` does."""

import re

import keras
import numpy as np
import pytest

from keras_metrics_ext.backend import device, numpy_ops
from tests.support.helpers import ROOT

X = np.array([[0.5, -2.0, 3.0], [1.5, 0.25, -1.0]], "float32")
P, FLAGS = np.abs(X), X > 0
IDS = np.array([[2, 0, 1], [1, 1, 0]], "int32")
CALLS = {
    **{name: [(X,)] for name in ("abs", "ceil", "exp", "expm1", "floor", "round", "shape")},
    **{name: [(X,)] for name in ("sigmoid", "softplus", "square", "stop_gradient", "transpose")},
    **{name: [(P,)] for name in ("log", "log1p", "log2", "sqrt")},
    **{name: [(X, 0.0), (0.0, X), (X, P), (IDS, 1), (IDS, 0.5)] for name in ("maximum", "minimum")},
    **{
        name: [(X, {"axis": 1}), (X, {"axis": -1})]
        for name in ("argmax", "argsort", "sort", "softmax")
    },
    **{name: [(X, {"axis": 1}), (X, {"axis": 0, "keepdims": True})] for name in ("mean", "min")},
    "all": [(FLAGS, {"axis": 1}), (FLAGS,)],
    **{name: [(X,), (X, "int32"), (FLAGS, "float32")] for name in ("ones_like", "zeros_like")},
    **{name: [((2, 1), "int32")] for name in ("ones", "zeros")},
    **{name: [(IDS, 1)] for name in ("bitwise_and", "bitwise_xor", "right_shift")},
    **{name: [([X, P],), ([X, P], {"axis": -1})] for name in ("concatenate", "stack")},
    **{name: [(X, 0, 1)] for name in ("moveaxis", "swapaxes")},
    **{name: [(X, IDS[0, 1:], 2)] for name in ("segment_sum", "segment_max")},
    "any": [(FLAGS, {"axis": 1}), (FLAGS,), (P,), (0 * P,)],
    "arange": [(3, {"dtype": "int32"})],
    "broadcast_to": [(X, (2, 2, 3))],
    "cast": [(X, "int32"), (FLAGS, "float32"), (IDS, "bool")],
    "clip": [(X, 0.0, 1.0), (IDS, 0, 1)],
    "convert_to_tensor": [([1, 2], "int32")],
    "cumsum": [(X, {"axis": -1}), (FLAGS, {"axis": 0}), (IDS,)],
    "expand_dims": [(X, 1), (X, -1)],
    "eye": [(2,)],
    "flip": [(X, -1)],
    "full": [((2,), 0.5, "float32")],
    "matmul": [(X, P.T)],
    "max": [(X, {"axis": 1}), (X, {"axis": 0, "keepdims": True, "initial": 1.0})],
    "pad": [(X, ((0, 0), (1, 2)))],
    "power": [(P, 0.5)],
    "reshape": [(X, (-1, 2))],
    "squeeze": [(X[:, :1], -1)],
    "sum": [(X,), (X, {"axis": 1, "keepdims": True}), (FLAGS,), (IDS, {"axis": (0, 1)})],
    "take": [(X, IDS[0], {"axis": -1}), (X[0], IDS)],
    "take_along_axis": [(X, IDS, {"axis": 1}), (X, IDS % 2, {"axis": 0})],
    "unstack": [(X,), (X, {"axis": -1})],
    "where": [
        (FLAGS, X, P),
        (FLAGS, 0.0, X),
        (FLAGS, 1.0, 0.0),
        (FLAGS, IDS, 3),
        (FLAGS, IDS, 0.5),
    ],
}


def test_every_op_in_use_has_a_case():
    sources = [p.read_text("utf-8") for p in (ROOT / "keras_metrics_ext").rglob("*.py")]
    pattern = r"(?<![\w.])(?:device\.|self\.)?ops\.(\w+)"
    real = "from keras import ops"
    assert {
        n for text in sources if real not in text for n in re.findall(pattern, text)
    } <= CALLS.keys()


def called(ops, name, arguments, convert):
    *positional, options = arguments if isinstance(arguments[-1], dict) else (*arguments, {})

    def converted(x):
        is_arrays = isinstance(x, list) and isinstance(x[0], np.ndarray)
        return (
            list(map(convert, x)) if is_arrays else convert(x) if isinstance(x, np.ndarray) else x
        )

    result = getattr(ops, name)(*map(converted, positional), **options)
    parts = result if isinstance(result, list | tuple) else [result]
    return np.array([device.to_numpy(part) for part in parts])


@pytest.mark.parametrize("name", CALLS)
def test_stand_ins_equal_keras(name):
    for arguments in CALLS[name]:
        expected = called(keras.ops, name, arguments, keras.ops.convert_to_tensor)
        own = called(device.ops, name, arguments, keras.ops.convert_to_tensor)
        on_host = called(numpy_ops, name, arguments, np.asarray)
        for value in (own, on_host):
            assert (value.shape, value.dtype.kind) == (expected.shape, expected.dtype.kind)
            np.testing.assert_allclose(value.astype(float), expected.astype(float), rtol=1e-6)
