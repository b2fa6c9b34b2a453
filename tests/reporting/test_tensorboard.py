"""What TensorBoardPlots writes, read back from event files."""

import contextlib
import html
import io
import warnings

import keras
import numpy as np
import pytest
from matplotlib import image
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.drawing.pictures import Renderer
from keras_metrics_ext.drawing.tasks import pictures_of
from tests.support.data import DATA
from tests.support.events import read_events
from tests.support.helpers import assert_close, echo_model, feed

LABELS, SCORES = DATA["binary"]
SPLITS = {"train": (LABELS, SCORES), "validation": (1 - LABELS[:64], SCORES[:64])}


def fit(folder, metrics, labels=LABELS, epochs=1, validate=True):
    options = {"validation_data": SPLITS["validation"][::-1]} if validate else {}
    callbacks = [kme.TensorBoardPlots(folder)]
    return echo_model((1,), metrics).fit(
        SCORES, labels, epochs=epochs, callbacks=callbacks, verbose=0, **options
    )


def test_each_split_shows_its_own_data(tmp_path):
    fit(tmp_path, [kme.F1Score(), kme.ROCAUC(), "mcc", "average_precision"], epochs=2)
    for split, (y_true, y_pred) in SPLITS.items():
        images = read_events(tmp_path / split, "images")
        assert images.keys() == {
            "f1/confusion_matrix",
            "f1/per_class",
            "roc_auc/roc",
            "roc_auc/precision_recall",
        }
        assert all(steps.keys() == {0, 1} for steps in images.values())
        expected = io.BytesIO()
        kme.plot_metric(feed(kme.F1Score(), y_true, y_pred)).savefig(expected, dpi=100)
        written = images["f1/confusion_matrix"][1][2]
        assert (
            image.imread(io.BytesIO(written)) == image.imread(io.BytesIO(expected.getvalue()))
        ).all()

        table = html.unescape(read_events(tmp_path / split, "text")["f1/report"][1].item().decode())
        scores = [x[1] for x in sk.precision_recall_fscore_support(y_true, y_pred > 0.5)]
        assert "| 1 | {:.3f} | {:.3f} | {:.3f} | {:.0f} |".format(*scores) in table

        curve = read_events(tmp_path / split, "pr_curves")["roc_auc/pr_curve/1"][1]
        thresholds = np.linspace(0, 1, curve.shape[1])
        for index in (0, 100, 200, 300, 400):
            chosen = y_pred[:, 0] >= thresholds[index]
            tn, fp, fn, tp = sk.confusion_matrix(y_true, chosen).ravel()
            rates = [sk.precision_score(y_true, chosen), sk.recall_score(y_true, chosen)]
            assert_close(curve[:, index], [tp, fp, tn, fn, *rates])


def test_members_and_bands_without_validation(tmp_path):
    fit(tmp_path, [kme.Collection(["ece", kme.Bootstrap("brier")])], validate=False)
    assert read_events(tmp_path / "train", "images").keys() == {"ece/reliability", "brier/interval"}
    assert not (tmp_path / "validation").exists()


def test_with_nothing_to_draw_it_says_so_once(tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(tmp_path, ["accuracy", kme.mae], epochs=2)
    assert sum("nothing to draw" in str(warning.message) for warning in caught) == 1


def test_bad_input_or_one_class_does_not_end_the_run(tmp_path):
    with pytest.warns(kme.InvalidInputWarning):
        fit(tmp_path / "bad", ["f1"], labels=LABELS - 1)
    assert read_events(tmp_path / "bad" / "validation", "images")
    fit(tmp_path / "one", ["roc_auc", "f1"], labels=0 * LABELS, validate=False)
    assert "roc_auc/roc" in read_events(tmp_path / "one" / "train", "images")


def test_a_live_loader_sees_scalars_and_pictures_of_every_epoch(tmp_path):
    """TensorBoard's Python loader follows one file in each folder."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    loaders = [EventAccumulator(str(tmp_path / split)) for split in SPLITS]
    reload = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: [x.Reload() for x in loaders])
    callbacks = [kme.TensorBoardPlots(tmp_path), keras.callbacks.TensorBoard(tmp_path), reload]
    echo_model((1,), ["ece"]).fit(
        SCORES, LABELS, validation_data=(SCORES, LABELS), epochs=3, callbacks=callbacks, verbose=0
    )
    for loader in loaders:
        for tag in ("epoch_ece", "ece/reliability"):
            assert [event.step for event in loader.Reload().Tensors(tag)] == [0, 1, 2]


def steps_of(folder):
    return {tag: sorted(steps) for tag, steps in read_events(folder, "images").items()}


def test_a_picture_that_several_metrics_share_is_written_once(tmp_path):
    named = kme.ConfusionMatrix(class_names=["ham", "spam"])
    fit(tmp_path, ["f1", "mcc", named, kme.Recall(threshold=0.2), "roc_auc", "average_precision"])
    kinds = ("confusion_matrix", "per_class")
    expected = {f"{key}/{kind}" for key in ("confusion_matrix", "recall") for kind in kinds}
    assert steps_of(tmp_path / "train").keys() == expected | {
        "roc_auc/roc",
        "roc_auc/precision_recall",
    }


@pytest.mark.parametrize("ending", ["returns", "stops early", "raises"])
def test_every_few_epochs_and_the_last_one(ending, tmp_path):
    model = echo_model((1,), ["f1", "roc_auc"])

    def end(epoch, logs):
        model.stop_training = ending == "stops early" and epoch == 4
        if ending == "raises" and epoch == 4:
            raise KeyboardInterrupt

    plots = kme.TensorBoardPlots(tmp_path, 2, ["confusion_matrix", "lift"], splits="train")
    callbacks = [plots, keras.callbacks.LambdaCallback(on_epoch_end=end)]
    options = {"validation_data": SPLITS["validation"][::-1], "callbacks": callbacks, "verbose": 0}
    with pytest.raises(KeyboardInterrupt) if ending == "raises" else contextlib.nullcontext():
        model.fit(SCORES, LABELS, epochs=5 if ending == "returns" else 9, **options)
    tags = ("f1/confusion_matrix", "roc_auc/lift")
    assert steps_of(tmp_path / "train") == dict.fromkeys(tags, [1, 3, 4])
    assert not (tmp_path / "validation").exists() and not read_events(tmp_path / "train", "text")
    # The metrics now hold the validation data, and the last picture must not.
    written = read_events(tmp_path / "train", "images")[tags[0]]
    assert written[4][2] == written[3][2]


@pytest.mark.parametrize("options", [{"every": 0}, {"plots": ["rock"]}, {"splits": ["val"]}])
def test_a_wrong_setting_is_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        kme.TensorBoardPlots(**options)


@pytest.mark.any_backend
@pytest.mark.parametrize("key", ["confusion_matrix", "roc_auc", "ece"])
def test_a_reused_frame_keeps_nothing_of_the_picture_before(key):
    y_true, y_pred = DATA["multiclass"]
    reused = Renderer()
    for scores in (y_pred, np.roll(y_pred, 1, axis=0), y_pred):
        metric = feed(getattr(kme, key).metric_class(), y_true, scores)
        for picture in pictures_of(metric).values():
            assert reused.png(picture()) == Renderer().png(picture())
