"""`history_table` and `plot_history` over several fits and runs."""

import io
import itertools

import keras
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import echo_model

LABELS, SCORES = DATA["binary"]
pytestmark = pytest.mark.any_backend


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    pyplot.close("all")


class Stamp(keras.callbacks.Callback):
    """Logs the epoch's own number, under a validation key only if there was validation."""

    def on_epoch_end(self, epoch, logs):
        logs["number"] = epoch + 1
        if "val_loss" in logs:
            logs["val_number"] = epoch + 1


def fit(model, callbacks=(), **options):
    options |= {"validation_data": (SCORES, LABELS), "batch_size": 96, "verbose": 0}
    return model.fit(SCORES, LABELS, callbacks=[Stamp(), *callbacks], **options)


def test_each_value_stands_beside_its_own_epoch(tmp_path):
    model = echo_model((1,), ["f1"])
    for freq, start in itertools.product((1, 2, 4, [4, 5], [9]), (0, 3)):
        history = fit(model, initial_epoch=start, epochs=10, validation_freq=freq)
        table = kme.history_table(history)
        assert table.epoch.tolist() == table.number.tolist() == list(range(start + 1, 11))
        validated = table.dropna()
        assert validated.epoch.tolist() == history.history["val_number"]
        assert kme.plot_history(history).axes[0].lines[1].get_xdata().tolist() == list(
            validated.epoch
        )
    logger = keras.callbacks.CSVLogger(tmp_path / "log.csv", append=True)
    fits = [fit(model, [logger], epochs=3, validation_freq=2) for _ in range(2)]
    from_file = kme.history_table(pd.read_csv(tmp_path / "log.csv"))
    pd.testing.assert_frame_equal(from_file, kme.history_table(fits), check_like=True)


def test_an_interrupted_fit_knows_its_validation_epochs():
    def stop(epoch, logs):
        if epoch == 5:
            raise KeyboardInterrupt

    model = echo_model((1,), ["f1"])
    with pytest.raises(KeyboardInterrupt):
        fit(model, [keras.callbacks.LambdaCallback(stop)], epochs=9, validation_freq=4)
    assert kme.history_table(model.history).dropna().epoch.tolist() == [4]


@pytest.mark.parametrize("start", [0, 2, 3])
def test_epochs_continue_and_a_key_may_be_missing_from_a_fit(start):
    """Tutorials resume at 0, at `history.epoch[-1]`, or at the right epoch."""
    frozen = fit(echo_model((1,), ["f1"]), epochs=3)
    tuned = fit(echo_model((1,), ["mcc"]), initial_epoch=start, epochs=start + 2)
    table = kme.history_table([frozen, tuned])
    assert table.epoch.tolist() == [1, 2, 3, 4, 5] and "run" not in table
    np.testing.assert_equal(table.val_f1.tolist(), frozen.history["val_f1"] + [np.nan] * 2)
    np.testing.assert_equal(table.mcc.tolist(), [np.nan] * 3 + tuned.history["mcc"])
    for axes in kme.plot_history([frozen, tuned]).axes:
        assert [x.get_xdata()[0] for x in axes.lines if x.get_linestyle() == "--"] == [3.5]


def test_runs_by_name():
    one = {"loss": [3, 2], "val_loss": [3, 4], "recall/a": [0, 1], "recall/b": [1, 1]}
    runs = {"$a_$": one, "_b": [one, {"loss": [1], "f1": [0.5]}], 3: pd.DataFrame(one)}
    table = kme.history_table(runs)
    assert table.run.tolist() == ["$a_$"] * 2 + ["_b"] * 3 + [3] * 2
    assert table.epoch.tolist() == [1, 2, 1, 2, 3, 1, 2] and table.f1.count() == 1
    pd.testing.assert_frame_equal(kme.history_table(table), table)
    figure = kme.plot_history(runs)
    figure.savefig(io.BytesIO())
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["loss", *(f"recall by class: {x}" for x in ("$a_$", "_b")), "f1", titles[-1]]
    names = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert names == [f"{run}: 3 at epoch 1" for run in runs]


def test_a_dict_is_refused_only_if_it_is_ambiguous():
    table = kme.history_table({"loss": [5, 4, 3, 2, 1], "val_loss": [4, 3]})
    assert table.dropna().epoch.tolist() == [2, 4]
    for read in (kme.history_table, kme.plot_history):
        with pytest.raises(ValueError, match="does not say which epochs.*History object"):
            read({"loss": [1] * 10, "val_loss": [4, 3]})
        for empty in ([], {}, {"loss": []}, [1.0], None, {"a": []}):
            with pytest.raises(ValueError, match="`history`"):
                read(empty)


def test_keys_with_a_value_for_each_class_and_an_evaluators_steps():
    table = kme.history_table([{"loss": [1], "f1_score": [np.array([0.1, 0.2])]}, {"loss": [2]}])
    assert table.f1_score[0].tolist() == [0.1, 0.2] and np.isnan(table.f1_score[1]).all()
    steps = {"step": [5, 10], "val_f1": [0.1, 0.2]}
    assert kme.history_table([steps, steps]).step.tolist() == [5, 10, 15, 20]


def test_the_confusion_matrix_key_is_labelled_as_accuracy():
    history = fit(echo_model((1,), [kme.ConfusionMatrix()]))
    assert "confusion_matrix" in kme.history_table(history)
    found = kme.Predictions(LABELS, {"a": SCORES, "b": SCORES**2})
    grouped = kme.ByGroup("confusion_matrix", "g", [0, 1])
    grouped.update_state(LABELS, SCORES, x={"g": np.arange(96) % 2})
    for text in (
        kme.plot_history(history).axes[0].get_title(),
        kme.plot_metric(grouped).axes[0].get_title(),
        str(found.table("confusion_matrix")),
        str(found.compare("confusion_matrix")),
    ):
        assert "accuracy (confusion_matrix)" in text
