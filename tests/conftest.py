"""Runs before any test imports a backend."""

import gc
import os
import random
import sys
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("MPLBACKEND", "agg")
# Compiling takes most of the time, and the data is too small to repay optimized machine code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import hypothesis  # noqa: E402
import keras  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402

from keras_metrics_ext.core import keys  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--every-test", action="store_true", help="run `any_backend` tests here too")
    parser.addoption("--slow", action="store_true", help="run the tests marked `slow` too")


def pytest_collection_modifyitems(config, items):
    if keras.backend.backend() != "tensorflow" and not config.getoption("--every-test"):
        items[:] = [item for item in items if not item.get_closest_marker("any_backend")]
    if not config.getoption("--slow"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    gc.freeze()  # Or each full collection would walk the frameworks' modules.


@pytest.fixture
def little_room(monkeypatch):
    """Default buffers that are quick to allocate, for tests that make hundreds."""
    monkeypatch.setattr("keras_metrics_ext.classification.statistics.scores.DEFAULT_SCORES", 2**13)
    monkeypatch.setattr("keras_metrics_ext.state.kept_rows.DEFAULT_ROWS", 2**13)


@pytest.fixture(autouse=True)
def seeded():
    # Keras draws its seeds from these. Its own `set_random_seed` empties TensorFlow's kernel cache.
    random.seed(0)
    np.random.seed(0)
    if keras.backend.backend() == "torch":
        sys.modules["torch"].manual_seed(0)


@pytest.fixture(autouse=True)
def no_names_left_behind():
    with mock.patch.dict(keys.known_keys):
        yield


@pytest.fixture
def channels_first():
    keras.config.set_image_data_format("channels_first")
    yield
    keras.config.set_image_data_format("channels_last")
