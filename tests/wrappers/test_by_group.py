"""By group."""

import io
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.events import read_events
from tests.support.helpers import (
    assert_close,
    framework_kernels,
    model_with_columns,
    number,
    tensor,
)
from tests.support.wrappers import GROUP_IDS, NAMES, X

LABELS, SCORES = DATA["binary"]


CHOSEN = (SCORES[:, 0] > 0.5).astype(int)


INPUTS = X | {"y_pred": SCORES}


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
    (points,) = (line.get_xdata() for line in figure.axes[0].lines if line.get_marker() == "o")
    assert_close(points, [sk.recall_score(LABELS[i::3], CHOSEN[i::3]) for i in range(3)])
    for source in (history, history.history):
        panels = {axes.get_title(): axes for axes in kme.plot_history(source).axes}
        assert panels.keys() == {"loss", "recall", "recall by group", "recall/worst", "recall/gap"}
        assert len(panels["recall by group"].collections) == 3
    pyplot.close("all")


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


ONES = np.ones(4)


SCORES_B = np.array([0.9, 0.8, 0.1, 0.2], "float32")


def in_a_model(metric, groups, y_true=ONES, y_pred=SCORES_B):
    x = {"y_pred": y_pred[:, None], "group": np.array(groups), "query": np.array(groups)}
    return model_with_columns((1,), [metric]).evaluate(x, y_true, verbose=0, return_dict=True)


@pytest.mark.filterwarnings("error::UserWarning")
def test_names_that_are_numbers_mean_those_numbers():
    logs = in_a_model(kme.ByGroup("recall", "group", [1, 0]), [1, 1, 0, 0])
    assert (logs["recall/1"], logs["recall/0"]) == (1, 0)
    for groups, column in (
        ([True, False], [True, True, False, False]),
        ([30, 20], [30, 30, 20, 20]),
    ):
        logs = kme.evaluate(kme.ByGroup("recall", "g", groups), ONES, SCORES_B, x={"g": column})
        assert [logs[f"recall/{group}"] for group in groups] == [1, 0]
    logs = in_a_model(kme.ByGroup("recall", "group", ["1", "2", "3"]), [1, 1, 2, 2])
    assert (logs["recall/1"], logs["recall/2"]) == (1, 0) and np.isnan(logs["recall/3"])
    with pytest.warns(kme.InvalidInputWarning, match="if the groups' names are no numbers"):
        logs = kme.evaluate(
            kme.ByGroup("recall", "g", [1, 2]), ONES, SCORES_B, x={"g": [1, 1, 0, 0]}
        )
    assert np.isnan(logs["recall/1"])
    logs = kme.evaluate(kme.ByGroup("recall", "g", range(3)), ONES, SCORES_B, x={"g": [1, 1, 2, 2]})
    assert (logs["recall/1"], logs["recall/2"]) == (1, 0)


@pytest.mark.filterwarnings("error::UserWarning")
def test_ordinary_names_bands_and_missing_groups():
    logs = in_a_model(kme.ByGroup("recall", "group", ["low", "high", "gap"]), [0, -1, 1, 2])
    assert (logs["recall"], logs["recall/low"], logs["recall/gap_group"], logs["recall/gap"]) == (
        0.5,
        1,
        0,
        1,
    )
    bands = pd.cut(pd.Series([10, 20, 70, np.nan]), [0, 50, 100])
    metric = kme.ByGroup("recall", "age", bands.cat.categories)
    logs = kme.evaluate(metric, ONES, SCORES_B, x=pd.DataFrame({"age": bands}))
    assert (logs["recall"], logs["recall/(0, 50]"], logs["recall/(50, 100]"]) == (0.5, 1, 0)
    metric = kme.Bootstrap(kme.ByGroup("recall", "g", ["low", "high"]))
    logs = kme.evaluate(metric, ONES, SCORES_B, x={"g": ["low", "low", "high", None]})
    assert logs["recall/low"] < 0.5 and logs["recall/low_group"] == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_group_with_no_positives_is_not_the_worst():
    with pytest.warns(kme.UndefinedMetricWarning, match="`recall/c`.*skipped"):
        logs = in_a_model(
            kme.ByGroup("recall", "group", NAMES), [0, 1, 1, 2], np.array([1, 1, 1, 0])
        )
    assert np.isnan(logs["recall/c"]) and logs["recall/worst"] == 0.5


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_group_is_not_the_fairest():
    with pytest.warns(kme.UndefinedMetricWarning, match="fewer than two groups"):
        logs = in_a_model(kme.DemographicParity("group", NAMES), [0] * 4)
    assert np.isnan(logs["demographic_parity"])
    with pytest.warns(kme.UndefinedMetricWarning, match="no rows count"):
        assert np.isnan(number(kme.fpr([], [])))
