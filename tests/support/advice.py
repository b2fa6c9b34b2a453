"""Each kind of bad input is loud, and following its advice gives the right number."""

import contextlib
import importlib
import re
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.inputs.conventions import UNKNOWN
from keras_metrics_ext.inputs.faults import Finding, InvalidInput
from keras_metrics_ext.state.step import Step, within
from tests.support.helpers import BACKEND, assert_close, framework_kernels, number, tensor


class _ModelsStep(Step):
    def __init__(self, loss_weights=None, convention=UNKNOWN):
        super().__init__(training=False)
        weights = None if loss_weights is None else np.array(loss_weights, "float32")
        self.said = {"loss_weights": weights, "convention": convention}

    def describe(self, call):
        return call.changed(**self.said)


class Given(NamedTuple):
    metric: object
    y_true: object
    y_pred: object
    options: dict = {}

    def score(self):
        options = dict(self.options)
        weights, x = options.pop("sample_weight", None), options.pop("x", None)
        said = options.pop("said", None)
        arrays = [y if isinstance(y, dict) else np.asarray(y) for y in self[1:3]]
        metric = kme.Collection([self.metric], **options).members[0]
        if BACKEND != "jax" and not isinstance(self.y_true, dict):
            arrays = list(map(tensor, arrays))
        with (
            framework_kernels(),
            within(_ModelsStep(**said)) if said else contextlib.nullcontext(),
        ):
            metric.update_state(*arrays, weights, x)
        result = metric.result()
        return np.ravel(number(result))[0]


def row(given, words, right, **mended):
    """The input, words of the advice, the right value, and what the advice changes."""
    fields = {name: mended.pop(name) for name in Given._fields if name in mended}
    return given, words, right, given._replace(options=given.options | mended, **fields)


def every_finding_of(folder):
    """A test's parameters: all that the folder's faults.py defines."""
    names = vars(importlib.import_module(f"keras_metrics_ext.{folder}.faults"))
    found = {name: kind for name, kind in names.items() if isinstance(kind, Finding)}
    return pytest.mark.parametrize("kind", found.values(), ids=found)


def assert_that_the_advice_works(kind, given, words, right, mended):
    text = kind.fix if isinstance(kind, InvalidInput) else kind.message
    assert words in text
    with pytest.warns(UserWarning, match=re.escape(text)):
        assert np.isnan(given.score()) != getattr(kind, "may_be_meant", False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_close(mended.score(), right, 1e-4)
