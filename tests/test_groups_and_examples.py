"""ByGroup, PerExample, PerQuery, Transformed, ValidationOnly and Evaluator, as users meet them."""

import io
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from matplotlib import pyplot
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.events import read_events, read_scalars
from tests.support.helpers import (
    JIT_MODES,
    assert_close,
    echo_model,
    framework_kernels,
    model_with_columns,
    number,
    tensor,
    with_mask,
)
from tests.support.peers import monai_dice, shapes
from tests.support.users_module import doubled, worst_error
from tests.support.wrappers import GROUP_IDS, NAMES, X

LABELS, SCORES = DATA["binary"]
CHOSEN = (SCORES[:, 0] > 0.5).astype(int)
INPUTS = X | {"y_pred": SCORES}


@pytest.mark.parametrize("batch_size", [7, 96])
def test_fairness_equals_fairlearns_after_a_reload(tmp_path, batch_size):
    metrics = [
        cls("group", NAMES, method, name=f"{cls.key}_{method}")
        for cls in (kme.DemographicParity, kme.EqualizedOdds)
        for method in ("difference", "ratio")
    ]
    model_with_columns((1,), [*metrics, kme.ByGroup(kme.recall, "group", NAMES)]).save(
        tmp_path / "m.keras"
    )
    model = keras.models.load_model(tmp_path / "m.keras")
    logs = model.evaluate(
        INPUTS, LABELS, batch_size, sample_weight=FRACTIONS, verbose=0, return_dict=True
    )
    options = {"sensitive_features": GROUP_IDS, "sample_weight": FRACTIONS}
    for metric in metrics:
        assert_close(logs[metric.name], getattr(fair, metric.name)(LABELS, CHOSEN, **options))
    frame = fair.MetricFrame(
        metrics=sk.recall_score,
        y_true=LABELS,
        y_pred=CHOSEN,
        sensitive_features=GROUP_IDS,
        sample_params={"sample_weight": FRACTIONS},
    )
    keys = ["recall", *(f"recall/{part}" for part in (*NAMES, "worst", "gap"))]
    assert_close(
        [logs[key] for key in keys],
        [frame.overall, *frame.by_group, frame.group_min(), frame.difference()],
    )


def test_intersections_names_and_empty_groups():
    table = pd.DataFrame({"sex": np.array(["f", "m"])[np.arange(96) % 2], "age": GROUP_IDS % 2})
    metric = kme.ByGroup("f1", ["sex", "age"], [["f", "m", "x"], ["young", "old"]])
    result = metric(LABELS, SCORES, x=table)
    rows = (table.sex == "m") & (table.age == 1)
    assert_close(result["f1/m/old"], sk.f1_score(LABELS[rows], CHOSEN[rows]))
    assert np.isnan(number(result["f1/x/old"])) and number(result["f1/worst"]) > 0
    by_number = kme.ByGroup("f1", 1, ["young", "old"])(LABELS, SCORES, x=np.c_[SCORES, table.age])
    assert_close(by_number["f1/old"], sk.f1_score(LABELS[table.age == 1], CHOSEN[table.age == 1]))


@pytest.mark.parametrize("groups", [2, 9])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float32"])
def test_large_batches_by_group(groups, dtype):
    rng = np.random.default_rng(0)
    (y_true, y_pred), ids = rng.integers(0, 2, (2, 20_000, 1)), rng.integers(0, groups, 20_000)
    metric, batch = kme.ByGroup("f1", "id", range(groups)), (tensor(y_true), tensor(y_pred * 0.9))
    result = metric(*batch, x={"id": tensor(ids.astype(dtype))})
    for group in range(groups):
        assert_close(result[f"f1/{group}"], sk.f1_score(y_true[ids == group], y_pred[ids == group]))
    ids[:3] = groups, 200, 2**32 if dtype == "int64" else 100
    with pytest.warns(kme.InvalidInputWarning, match="3 cluster, group or query ids"):
        assert np.isnan(number(metric(*batch, x={"id": tensor(ids.astype(dtype))}))).all()


@pytest.mark.parametrize("hold", [np.asarray, tensor])
@pytest.mark.parametrize("channels", [1, 3])
def test_large_images_one_at_a_time(hold, channels):
    rng = np.random.default_rng(0)
    shares = np.reshape([0.1, 0.5, 0.9], (3, 1, 1, 1))
    y_true, y_pred = (rng.random((2, 3, 80, 80, channels)) < shares).astype("float32")
    pairs = zip(*(np.moveaxis(x, 3, 1).reshape(-1, 6400) for x in (y_true, y_pred)), strict=True)
    metric = kme.PerExample(kme.Dice(task="multilabel" if channels > 1 else None))
    assert_close(metric(hold(y_true), hold(y_pred)), np.mean([sk.f1_score(*x) for x in pairs]))


def test_bad_groups():
    with pytest.raises(ValueError, match=r"no column 'sex'.*\['group', 'query', 'y_pred'\]"):
        model_with_columns((1,), [kme.ByGroup("f1", "sex", NAMES)]).evaluate(INPUTS, LABELS)
    with pytest.warns(kme.InvalidInputWarning, match="32 cluster, group or query ids"):
        assert np.isnan(number(kme.ByGroup("f1", "group", NAMES[:2])(LABELS, SCORES, x=X))).all()
    with pytest.raises(ValueError, match="10,000 groups"):
        kme.ByGroup("f1", "group", range(10_001))
    metric = kme.ByGroup(kme.F1Score(num_classes=80_000), "group", range(1000))
    with pytest.raises(ValueError, match="Lower `groups`"):
        metric.update_state(LABELS, LABELS, x=X)
    assert not metric.variables
    with pytest.raises(ValueError, match="Keras's own"):
        kme.Bootstrap(kme.Transformed(keras.metrics.AUC()))


def test_wrappers_trade_places_where_that_means_the_same():
    inside = kme.ByGroup(kme.Bootstrap("f1", seed=0), "group", NAMES)(LABELS, SCORES, x=X)
    assert (
        number(inside["f1/a/low"])
        < sk.f1_score(LABELS[::3], CHOSEN[::3])
        < number(inside["f1/a/high"])
    )
    assert list(kme.PerExample(kme.Collection(["dice", "iou"])).result()) == [
        "per_example_dice",
        "per_example_iou",
    ]


@pytest.mark.parametrize("empty", ["skip_truth", 1])
@pytest.mark.parametrize("batch_size", [1, 6])
def test_dice_by_image_equals_monais(empty, batch_size):
    y_true, y_pred = shapes(6, (12, 12), classes=3)
    metrics = [
        kme.PerExample(kme.Dice(labels=[1, 2], name=str(a), average=a), empty=empty)
        for a in ("macro", None)
    ]
    logs = echo_model((12, 12, 3), metrics).evaluate(
        np.eye(3)[y_pred], y_true, batch_size, verbose=0
    )
    by_class = monai_dice(y_true, y_pred, 3, ignore_empty=empty == "skip_truth")
    assert_close(logs[1:], [by_class.mean(), *by_class])


def test_a_function_of_one_example_in_its_own_shape(tmp_path):
    y_true, y_pred = DATA["outputs"]
    metric = kme.PerExample(worst_error, direction="min")
    echo_model((4,), weighted_metrics=[metric]).save(tmp_path / "m.keras")
    model = keras.models.load_model(tmp_path / "m.keras")
    logs = model.evaluate(y_pred, y_true, 40, sample_weight=FRACTIONS, verbose=0, return_dict=True)
    assert_close(logs["worst_error"], np.average(abs(y_true - y_pred).max(1), weights=FRACTIONS))

    lengths = kme.PerExample(lambda y_true, y_pred: len(y_true) / len(y_pred))
    lengths.update_state(np.zeros((2, 3)), np.zeros((2, 6, 5)))
    lengths.update_state(
        np.zeros((1, 8)), with_mask(np.zeros((1, 6, 5), "float32"), [[True] * 4 + [False] * 2])
    )
    assert_close(lengths.result(), 1)
    with pytest.warns(kme.InvalidInputWarning, match="function failed. ZeroDivisionError"):
        assert np.isnan(number(kme.PerExample(lambda y_true, y_pred: 1 / 0)(y_true, y_pred)))


def test_images_that_are_flattened_or_taken_for_samples_are_loud():
    masks = np.array([[1, 0, 0, 0], [1, 1, 0, 0]]).reshape(2, 2, 2, 1)
    with pytest.warns(UserWarning, match="flattens images.*PerExample"):
        kme.EpochMetric(sk.f1_score)(masks, masks)
    for task in (None, "multilabel"):
        with pytest.raises(ValueError, match="PerExample"):
            kme.dice(masks, masks, average="samples", task=task)


def test_queries_keep_their_ids_and_take_several_cuts():
    y_true, y_pred = DATA["relevance"]
    order = np.random.default_rng(0).permutation(y_true.size)
    for ids in (2**60 + np.arange(96), np.array([f"user {i}" for i in range(96)])):
        metric = kme.PerQuery(kme.NDCG([2, 5]), "user")
        for rows in np.split(order, 4):
            metric.update_state(
                y_true.ravel()[rows], y_pred.ravel()[rows], x={"user": ids[rows // 6]}
            )
        assert list(metric.result()) == ["per_query_ndcg/2", "per_query_ndcg/5"]
        assert_close(metric.result(), [sk.ndcg_score(y_true, y_pred, k=k) for k in (2, 5)])
    with pytest.warns(kme.InvalidInputWarning, match="too large to keep exactly"):
        kme.PerQuery("mrr", "user")([1, 0], [0.2, 0.4], x={"user": np.full(2, 1e9, "float32")})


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


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return SCORES[index::3], LABELS[index::3]


@pytest.mark.parametrize("data", [(SCORES, LABELS), Batches(), [(SCORES, LABELS)]], ids=type)
def test_evaluator_reaches_every_callback(tmp_path, data):
    model = echo_model((1,))
    stopping = keras.callbacks.EarlyStopping("val_fnr", patience=1)
    evaluator = kme.Evaluator(["fnr"], data, lambda x: 1 - model.predict_on_batch(x), every=2)
    callbacks = [
        stopping,
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.TensorBoard(tmp_path),
        evaluator,
    ]
    history = model.fit(SCORES, LABELS, epochs=9, callbacks=callbacks, verbose=0).history
    expected = [np.nan, 1 - sk.recall_score(LABELS, SCORES < 0.5)] * 2
    for values in (
        history["val_fnr"],
        pd.read_csv(tmp_path / "log.csv")["val_fnr"],
        read_scalars(tmp_path / "validation")["epoch_fnr"],
    ):
        np.testing.assert_allclose(values, expected, 1e-6)
    assert stopping.monitor_op(0, 1)


def test_groups_in_pictures_and_callbacks(tmp_path):
    metric = kme.Bootstrap(kme.ByGroup("recall", "group", ["$a_", "<b>", "c"]), seed=0)
    stopping = keras.callbacks.EarlyStopping("val_recall/gap")
    history = model_with_columns((1,), [metric]).fit(
        INPUTS,
        LABELS,
        validation_data=(INPUTS, LABELS),
        callbacks=[stopping, kme.TensorBoardPlots(tmp_path)],
        verbose=0,
    )
    assert stopping.monitor_op(0, 1)
    assert "recall/groups" in read_events(tmp_path / "validation", "images")
    figure = kme.plot_metric(metric)
    figure.savefig(io.BytesIO())
    points = [line.get_xdata()[0] for line in figure.axes[0].lines if line.get_marker() == "o"]
    assert_close(points, [sk.recall_score(LABELS[i::3], CHOSEN[i::3]) for i in range(3)])
    for source in (history, history.history):
        panels = {axes.get_title(): axes for axes in kme.plot_history(source).axes}
        assert panels.keys() == {"loss", "recall", "recall by group", "recall/worst", "recall/gap"}
        assert len(panels["recall by group"].collections) == 3
    pyplot.close("all")


@pytest.mark.any_backend
def test_evaluator_weighs_its_rows_and_starts_afresh_each_epoch():
    flips = iter([False, True])

    def predict(x):
        return 1 - x if next(flips) else x

    evaluator = kme.Evaluator(["recall"], (SCORES, LABELS, FRACTIONS), predict, batch_size=96)
    history = echo_model((1,)).fit(SCORES, LABELS, epochs=2, callbacks=[evaluator], verbose=0)
    decisions = SCORES > 0.5, SCORES < 0.5
    expected = [sk.recall_score(LABELS, x, sample_weight=FRACTIONS) for x in decisions]
    assert_close(history.history["val_recall"], expected)


@pytest.mark.any_backend
def test_one_group_alone_has_no_gap():
    metric = kme.ByGroup("mae", "group", ["a", "b"])
    with warnings.catch_warnings(action="ignore"):
        logs = kme.evaluate(metric, [1.0, 2.0], [2.0, 4.0], x={"group": [0, 0]})
    assert logs["mae/a"] == 1.5 and np.isnan(logs["mae/gap"])


@pytest.mark.parametrize("convert", [np.asarray, tensor])
def test_a_row_that_lacks_either_column_is_in_no_intersection(convert):
    metric = kme.ByGroup("mae", ["sex", "age"], [["f", "m"], ["young", "old"]])
    x = {"sex": [0, 0, 1, 1, 1, -1], "age": [0, 1, 0, 1, -1, 1]}
    errors = np.array([1.0, 2, 3, 4, 100, 200], "float32")
    with framework_kernels():
        logs = metric(convert(0 * errors), convert(errors), x={k: convert(v) for k, v in x.items()})
    keys = ["mae", "mae/f/young", "mae/f/old", "mae/m/young", "mae/m/old"]
    assert_close({key: logs[key] for key in keys}, [errors.mean(), 1, 2, 3, 4])


@pytest.mark.any_backend
def test_an_example_weighs_what_its_heaviest_position_does():
    errors, weights = np.array([[1.0, 1, 1], [4, 4, 9]]), np.array([[1.0, 1, 1], [2, 2, 0]])
    value = kme.PerExample("mae")(0 * errors[..., None], errors[..., None], weights)
    assert_close(value, np.average([1, 4], weights=[1, 2]))
