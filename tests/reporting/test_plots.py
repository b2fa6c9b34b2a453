"""Reports and plots, checked by the numbers behind them."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn import calibration
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import assert_close, feed

LABELS, SCORES = DATA["binary"]
CLASSES, ROWS = DATA["multiclass"]
ODD_NAMES = ["$x_$ | <b>", "a/b", "_é ü", "accuracy"]


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    pyplot.close("all")


def assert_same_report(report, expected):
    assert list(report) == list(expected)
    for name, row in expected.items():
        assert report[name] == pytest.approx(row, rel=1e-6)


@pytest.mark.parametrize(
    "make",
    [kme.F1Score, kme.ConfusionMatrix, lambda: kme.Bootstrap(kme.Collection(["brier", "mcc"]))],
)
@pytest.mark.parametrize("data", ["binary", "multiclass"])
def test_report_equals_scikit_learns(make, data):
    y_true, y_pred = DATA[data]
    chosen = y_pred.argmax(1) if data == "multiclass" else y_pred[:, 0] > 0.5
    expected = sk.classification_report(
        y_true, chosen.astype(int), sample_weight=FRACTIONS, output_dict=True
    )
    assert_same_report(
        kme.classification_report(feed(make(), y_true, y_pred, FRACTIONS)).to_dict(), expected
    )


def test_report_of_some_labels_absent_classes_and_several_labels():
    def both(metric, y_true, y_pred, chosen, **options):
        expected = sk.classification_report(y_true, chosen, output_dict=True, **options)
        expected.pop("samples avg", None)
        assert_same_report(
            kme.classification_report(feed(metric, y_true, y_pred)).to_dict(), expected
        )

    both(kme.F1Score(labels=[3, 1]), CLASSES, ROWS, ROWS.argmax(1), labels=[3, 1])
    both(kme.F1Score(), CLASSES, np.pad(ROWS, ((0, 0), (0, 2))), ROWS.argmax(1))
    both(kme.F1Score(task="multilabel"), *DATA["multilabel"], DATA["multilabel"][1] > 0.5)


def test_report_prints_scikit_learns_table_and_keeps_names_as_text():
    report = kme.classification_report(feed(kme.F1Score(class_names=ODD_NAMES), CLASSES, ROWS))
    assert (
        str(report).split()
        == sk.classification_report(CLASSES, ROWS.argmax(1), target_names=ODD_NAMES).split()
    )
    assert "<b>" not in report._repr_html_() + report.to_markdown()
    assert {line.count("|") for line in report.to_markdown().splitlines()} == {6}
    assert report.to_dict().keys() >= {"accuracy", "accuracy (class)"}


def test_report_says_what_it_needs():
    with pytest.raises(ValueError, match="has seen no data"):
        kme.classification_report(kme.F1Score())
    with pytest.raises(ValueError, match="counts by class"):
        kme.classification_report(kme.f1)


def test_curves_as_arrays():
    curve = feed(kme.ROCAUC(), LABELS, SCORES).curve()
    fpr, tpr, _ = sk.roc_curve(LABELS, SCORES, drop_intermediate=False)
    assert_close([curve.fpr, curve.recall], [fpr, tpr])
    precision, recall, _ = sk.precision_recall_curve(CLASSES == 2, ROWS[:, 2])
    curve = feed(kme.AveragePrecision(), CLASSES, ROWS).curve(class_id=2)
    assert_close([curve.precision, curve.recall], [precision[::-1], recall[::-1]])
    curve = feed(kme.CalibrationError(), LABELS, SCORES).curve()
    assert_close(
        [curve.frequency, curve.confidence],
        calibration.calibration_curve(LABELS, SCORES, n_bins=15),
    )


def test_confusion_matrix_and_its_picture():
    metric = feed(kme.ConfusionMatrix(class_names=ODD_NAMES), CLASSES, ROWS)
    assert (metric.matrix() == sk.confusion_matrix(CLASSES, ROWS.argmax(1))).all()
    axes = kme.plot_metric(metric).axes[0]
    assert_close(
        axes.images[0].get_array().data,
        sk.confusion_matrix(CLASSES, ROWS.argmax(1), normalize="true"),
    )
    assert [label.get_text() for label in axes.get_yticklabels()] == ODD_NAMES
    axes = kme.plot_metric(feed(kme.F1Score(), LABELS, SCORES)).axes[0]
    assert [int(text.get_text()) for text in axes.texts] == sk.confusion_matrix(
        LABELS, SCORES > 0.5
    ).ravel().tolist()


@pytest.mark.parametrize(
    "kind", ["confusion_matrix", "per_class", "roc", "precision_recall", "reliability"]
)
def test_every_picture_renders_odd_names(kind):
    members = [kme.ConfusionMatrix(class_names=ODD_NAMES), kme.ROCAUC(class_names=ODD_NAMES), "ece"]
    figure = kme.plot_metric(feed(kme.Collection(members), CLASSES, ROWS), kind)
    figure.savefig(io.BytesIO())
    texts = " ".join(text.get_text() for text in figure.findobj(pyplot.Text))
    assert kind == "reliability" or all(name in texts for name in ODD_NAMES)


HISTORY = {
    "loss": [3, 2, 1], "val_loss": [3, 1, 2],
    "f1": [0.1, 0.2, 0.3], "f1/low": [0, 0.1, 0.2], "f1/high": [0.2, 0.3, 0.4],
    "val_f1": [0.4, 0.2, 0.3], "val_f1/low": [0.3, 0.1, 0.2], "val_f1/high": [0.5, 0.3, 0.4],
    "val_fnr": [0.5, np.nan, 0.1], "val_bias": [1, 2, 3],
    "recall/low": [0.1, 0.2, 0.3], "recall/high": [0.2, 0.2, 0.2], "recall/$_$": [0, 0, 0],
}  # fmt: skip


@pytest.mark.parametrize(
    "hold", [dict, lambda history: pd.DataFrame({"epoch": range(3), **history})]
)
def test_plot_history(hold):
    kme.Bootstrap(kme.recall)  # Its `recall/low` is not this log's, which is a class.
    figure = kme.plot_history(hold(HISTORY))
    figure.savefig(io.BytesIO())
    panels = {axes.get_title(): axes for axes in figure.axes}
    assert list(panels) == ["loss", "f1", "fnr", "bias", "recall by class"]
    stars = {
        title: [line.get_xydata()[0].tolist() for line in axes.lines if line.get_marker() == "*"]
        for title, axes in panels.items()
    }
    assert stars == {
        "loss": [[2, 1]],
        "f1": [[1, 0.4]],
        "fnr": [[3, 0.1]],
        "bias": [],
        "recall by class": [],
    }
    assert len(panels["f1"].collections) == 2 and len(panels["recall by class"].lines) == 3


def test_plot_history_with_validation_every_other_epoch():
    axes = kme.plot_history({"loss": [5, 4, 3, 2, 1], "val_loss": [4, 3]}).axes[0]
    assert axes.lines[1].get_xdata().tolist() == [2, 4]


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    for module in ("matplotlib.pyplot", "matplotlib.figure"):
        monkeypatch.setitem(sys.modules, module, None)
    for use in (lambda: kme.plot_history(HISTORY), kme.TensorBoardPlots):
        with pytest.raises(ImportError, match="pip install matplotlib"):
            use()


@pytest.mark.any_backend
@pytest.mark.parametrize("kind", ["confusion_matrix", "per_class", "precision_recall"])
def test_pictures_of_many_classes_show_the_worst_under_a_name_of_its_own(kind):
    names = [f"a long way to begin, {i:03}, and a long way to end" for i in range(150)]
    labels = np.r_[np.tile(np.arange(149), 3), 149]
    scores = 0.5 * np.eye(150)[np.minimum(labels, 148)] + 0.5 / 150
    metric = kme.Collection(["confusion_matrix", "average_precision"], class_names=names)
    figure = kme.plot_metric(feed(metric, labels, scores, batch_size=999), kind)
    assert any("149" in text.get_text() for text in figure.findobj(pyplot.Text))


@pytest.mark.any_backend
def test_an_operating_point_is_marked():
    metric = feed(kme.RecallAtPrecision(0.8), LABELS, SCORES)
    lines = kme.plot_metric(metric).axes[0].lines
    (mark,) = (line for line in lines if line.get_marker() == "o" and len(line.get_xdata()))
    chosen = np.greater(SCORES, metric.threshold())
    expected = [sk.recall_score(LABELS, chosen), sk.precision_score(LABELS, chosen)]
    assert_close(mark.get_xydata()[0], expected)
