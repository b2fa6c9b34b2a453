"""What the page shows of tagged sequences."""

import warnings

import numpy as np
import pytest

import keras_metrics_ext as kme

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize("metrics", [None, "accuracy"])
def test_padding_is_neither_shown_nor_a_class(metrics, tmp_path):
    rng = np.random.default_rng(0)
    y_true = np.pad(rng.integers(1, 4, (60, 5)), [(0, 0), (0, 3)])
    y_pred = rng.dirichlet([1e-3, 1, 1, 1], (60, 8))
    names = ["PADDING", "O", "B-PER", "I-PER"]
    with warnings.catch_warnings(action="error", category=kme.UndefinedMetricWarning):
        page = kme.report(y_true, y_pred, metrics, class_names=names, ignore_class=0)
    page.save(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert "B-PER" in text and "PADDING" not in text
