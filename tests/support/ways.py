"""The ways in which a user can reach a metric, and what each must give."""

import warnings

import numpy as np
import pytest

from tests.support.cases import ONE_EACH
from tests.support.data import COUNTS_EMPTY_EXAMPLES
from tests.support.helpers import ROOT, number, on_device

# A function on arrays, a class on arrays, and a class on the framework's own kernels.
WAYS = {
    "function": lambda function, *data, **o: function(
        *data[:2], sample_weight=(*data, None)[2], **o
    ),
    "class": lambda function, *data, **o: function.metric_class(**o)(*data),
    "device": lambda function, *data, **o: on_device(function.metric_class(**o), *data).result(),
}


every_way = pytest.mark.parametrize("score", WAYS.values(), ids=WAYS)


def assert_right_or_refused(compute, expected, must_be_right, tolerance=1e-4):
    """Where float32 may not hold the sums, NaN with that reason will do; no other number will."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        value = number(compute())
    told = [str(w.message) for w in caught if w.filename.startswith(str(ROOT))]
    if told:
        assert not must_be_right and not np.isfinite(value).any(), (value, told)
        assert all("float32" in message or "overflows" in message for message in told), told
    else:
        np.testing.assert_allclose(value, np.float32(expected), tolerance, 1e-37)


every_metric = pytest.mark.parametrize("case", ONE_EACH, ids=str)


metrics_on_positions = pytest.mark.parametrize(
    "case", [c for c in ONE_EACH if c.data not in (*COUNTS_EMPTY_EXAMPLES, "features")], ids=str
)
