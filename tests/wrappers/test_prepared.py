"""`Transformed` and `ValidationOnly`."""

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import (
    JIT_MODES,
    assert_close,
    echo_model,
    model_with_columns,
    number,
    problem,
    with_mask,
)
from tests.support.users_module import doubled
from tests.support.wrappers import GROUP_IDS, X

LABELS, SCORES = DATA["binary"]


CHOSEN = (SCORES[:, 0] > 0.5).astype(int)


INPUTS = X | {"y_pred": SCORES}


@keras.saving.register_keras_serializable("tests")
def times_group(y, x):
    return keras.ops.multiply(keras.ops.reshape(y, (-1,)), x["group"])


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_original_units_by_layer_and_function_survive_a_reload(tmp_path, suffix):
    y_true, y_pred = DATA["regression"]
    unscale = keras.layers.Normalization(axis=None, invert=True)
    unscale.adapt(np.array([100.0, 300.0]))
    metrics = [
        kme.Transformed(kme.mae, unscale, unscale),
        kme.Transformed(keras.metrics.MeanSquaredError(name="theirs"), doubled, doubled),
        kme.Transformed(kme.bias, y_pred=keras.ops.sqrt),
    ]
    echo_model((1,), metrics).save(tmp_path / f"m{suffix}")
    logs = keras.models.load_model(tmp_path / f"m{suffix}").evaluate(y_pred, y_true, verbose=0)
    errors = y_pred[:, 0] - y_true
    assert_close(
        logs[1:],
        [100 * abs(errors).mean(), 4 * (errors**2).mean(), (y_pred**0.5).mean() - y_true.mean()],
    )


def test_a_transform_gets_the_inputs_and_keeps_the_mask():
    model = model_with_columns((1,), [kme.Transformed(kme.mae, times_group, times_group)])
    assert_close(
        model.evaluate(INPUTS, LABELS, verbose=0)[1],
        (abs(SCORES[:, 0] - LABELS) * GROUP_IDS).mean(),
    )
    masked = with_mask(np.array([[[1.0], [9.0]]], "float32"), [[True, False]])
    for metric in (kme.mae, keras.metrics.MeanAbsoluteError()):
        assert_close(
            kme.Transformed(metric, y_pred=lambda x: x * 2)(np.zeros((1, 2, 1), "float32"), masked),
            2,
        )


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_validation_only_has_no_key_and_no_work_in_training(jit_compile):
    calls = []
    spied = kme.Transformed("f1", y_pred=lambda y: calls.append(1) or y)
    metrics = [
        kme.ValidationOnly(spied),
        kme.ValidationOnly(keras.metrics.Recall(name="theirs")),
        "mcc",
    ]
    model, stopping = (
        echo_model((1,), metrics, jit_compile=jit_compile),
        keras.callbacks.EarlyStopping("val_f1"),
    )
    history = model.fit(
        SCORES, LABELS, validation_data=(SCORES, LABELS), epochs=2, callbacks=[stopping], verbose=0
    ).history
    assert history.keys() == {"loss", "mcc", "val_loss", "val_mcc", "val_f1", "val_theirs"}
    assert_close(
        [history["val_f1"][1], history["val_theirs"][1]],
        [sk.f1_score(LABELS, CHOSEN), sk.recall_score(LABELS, CHOSEN)],
    )
    calls.clear()
    model.fit(SCORES[:50], LABELS[:50], verbose=0)
    assert not calls and stopping.monitor_op(1, 0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("transform", [keras.ops.abs, keras.layers.Rescaling(1.0)])
def test_a_transform_keeps_a_masked_arrays_mask(transform):
    y_true = np.ma.masked_array([1.0, 2.0, 196.0], [False, False, True])
    assert number(kme.Transformed("mae", transform)(y_true, [1.0, 2.0, 2.0])) == 0


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_transform_reads_the_models_current_weights():
    x, y = problem(64)
    head = keras.layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1), head])
    model.compile(keras.optimizers.SGD(1.0), "mse", metrics=[kme.Transformed("mae", y_pred=head)])
    history = model.fit(x, y, epochs=2, validation_data=(x, y), verbose=0).history
    twice = number(head(model.predict(x, verbose=0)))
    assert_close(history["val_mae"][-1], sk.mean_absolute_error(y, twice))
