"""Runs before any test imports a backend."""

import os
import random
import sys
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("MPLBACKEND", "agg")

import hypothesis  # noqa: E402
import keras  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402

from keras_metrics_ext.core import keys  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    # Keras draws its seeds from these. Its own `set_random_seed` empties TensorFlow's kernel cache.
    random.seed(0)
    np.random.seed(0)
    if keras.backend.backend() == "torch":
        sys.modules["torch"].manual_seed(0)


@pytest.fixture(autouse=True)
def no_names_left_behind():
    with mock.patch.dict(keys.claims):
        yield
