"""Runs before any test imports a backend."""

import os
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("MPLBACKEND", "agg")

import hypothesis  # noqa: E402
import keras  # noqa: E402
import pytest  # noqa: E402

from keras_metrics_ext.core import directions  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def no_names_left_behind():
    with mock.patch.dict(directions.known):
        yield
