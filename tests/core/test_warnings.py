"""A warning points at the line that the user wrote."""

import warnings

import numpy as np
import pytest

import keras_metrics_ext as kme
from tests.support.helpers import ROOT, echo_model

LOGITS, ONES = np.array([[2.0], [-3.0]]), np.ones(2)
CALLS = {
    "a function": lambda: kme.recall(ONES, LOGITS),
    "an object": lambda: kme.Recall()(ONES, LOGITS),
    "a constructor": lambda: kme.Recall(dtype="float64"),
    "evaluate": lambda: kme.evaluate("roc_auc", ONES, [0.1, 0.2]),
    "compare": lambda: kme.compare("mae", ONES, ONES, 2 * ONES),
    "a report": lambda: kme.Predictions(ONES, LOGITS).report("recall", replicates=8),
    "fit": lambda: echo_model((1,), [kme.recall]).fit(LOGITS, ONES, verbose=0),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_warning_has_the_callers_file_and_line(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    places = {(w.filename, w.lineno) for w in caught if issubclass(w.category, UserWarning)}
    assert places == {(__file__, call.__code__.co_firstlineno)}


def test_every_warning_goes_through_the_one_function():
    files = (ROOT / "keras_metrics_ext").rglob("*.py")
    assert [f.name for f in files if "warnings.warn(" in f.read_text("utf-8")] == [
        "user_warnings.py"
    ]
