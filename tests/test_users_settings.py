"""Groups as users name them, and settings as users change them."""

from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import (
    assert_close,
    classifier,
    echo_model,
    model_with_columns,
    number,
    problem,
)
from tests.support.wrappers import NAMES

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ONES = np.ones(4)
SCORES = np.array([0.9, 0.8, 0.1, 0.2], "float32")


def in_a_model(metric, groups, y_true=ONES, y_pred=SCORES):
    x = {"y_pred": y_pred[:, None], "group": np.array(groups), "query": np.array(groups)}
    return model_with_columns((1,), [metric]).evaluate(x, y_true, verbose=0, return_dict=True)


def test_names_that_are_numbers_mean_those_numbers():
    logs = in_a_model(kme.ByGroup("recall", "group", [1, 0]), [1, 1, 0, 0])
    assert (logs["recall/1"], logs["recall/0"]) == (1, 0)
    for groups, column in (
        ([True, False], [True, True, False, False]),
        ([30, 20], [30, 30, 20, 20]),
    ):
        logs = kme.evaluate(kme.ByGroup("recall", "g", groups), ONES, SCORES, x={"g": column})
        assert [logs[f"recall/{group}"] for group in groups] == [1, 0]
    logs = in_a_model(kme.ByGroup("recall", "group", ["1", "2", "3"]), [1, 1, 2, 2])
    assert (logs["recall/1"], logs["recall/2"]) == (1, 0) and np.isnan(logs["recall/3"])
    with pytest.warns(kme.InvalidInputWarning, match="if the groups' names are no numbers"):
        logs = kme.evaluate(kme.ByGroup("recall", "g", [1, 2]), ONES, SCORES, x={"g": [1, 1, 0, 0]})
    assert np.isnan(logs["recall/1"])
    logs = kme.evaluate(kme.ByGroup("recall", "g", range(3)), ONES, SCORES, x={"g": [1, 1, 2, 2]})
    assert (logs["recall/1"], logs["recall/2"]) == (1, 0)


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
    logs = kme.evaluate(metric, ONES, SCORES, x=pd.DataFrame({"age": bands}))
    assert (logs["recall"], logs["recall/(0, 50]"], logs["recall/(50, 100]"]) == (0.5, 1, 0)
    metric = kme.Bootstrap(kme.ByGroup("recall", "g", ["low", "high"]))
    logs = kme.evaluate(metric, ONES, SCORES, x={"g": ["low", "low", "high", None]})
    assert logs["recall/low"] < 0.5 and logs["recall/low_group"] == 1


def test_a_group_with_no_positives_is_not_the_worst():
    with pytest.warns(kme.UndefinedMetricWarning, match="`recall/c`.*skipped"):
        logs = in_a_model(
            kme.ByGroup("recall", "group", NAMES), [0, 1, 1, 2], np.array([1, 1, 1, 0])
        )
    assert np.isnan(logs["recall/c"]) and logs["recall/worst"] == 0.5


def test_one_group_is_not_the_fairest():
    with pytest.warns(kme.UndefinedMetricWarning, match="fewer than two groups"):
        logs = in_a_model(kme.DemographicParity("group", NAMES), [0] * 4)
    assert np.isnan(logs["demographic_parity"])
    with pytest.warns(kme.UndefinedMetricWarning, match="no rows count"):
        assert np.isnan(number(kme.fpr([], [])))


def test_a_string_that_keras_reads_otherwise_is_loud():
    for make in (kme.ValidationOnly, lambda name: kme.Evaluator([name], (ONES, ONES))):
        with pytest.warns(UserWarning, match="a fraction, where Keras's is in percent"):
            make("mape")
    assert_close(kme.evaluate(["mape"], [10], [11]), [0.1])


def test_an_argument_that_is_set_later_is_used_or_refused():
    metric = kme.Recall()
    metric.threshold = 0.05
    assert echo_model((1,), [metric]).evaluate(SCORES[:, None], ONES, verbose=0)[1] == 1
    with pytest.raises(ValueError, match="`threshold` decides what `recall` keeps"):
        metric.threshold = 0.85
    assert metric.get_config()["threshold"] == 0.05


class Priced(kme.SumMetric):
    prices: dict | None = None

    def terms(self, y_true, y_pred):
        return {"bill": float(self.prices["all"].sum())}

    def formula(self, sums):
        return sums["bill"]


def test_long_arrays_that_differ_in_the_middle():
    prices = np.zeros((2, 5001))
    prices[:, 2500] = 1, 2
    both = kme.Collection([Priced(prices={"all": x}, name=f"p{i}") for i, x in enumerate(prices)])
    assert_close(both([1], [1]), [1, 2])


def priced(price):
    return kme.from_counts(lambda tp, fp, fn, tn: fp + price * fn, name="bill").metric_class()


def test_a_formula_from_a_factory_is_found_by_what_it_holds():
    saved = keras.saving.serialize_keras_object(priced(10))
    priced(1)
    assert_close(keras.saving.deserialize_keras_object(saved)([0, 1, 1], [0.9, 0.1, 0.1]), 21)
    with mock.patch.dict(keras.saving.get_custom_objects(), clear=True):
        priced(1)
        with pytest.raises(TypeError, match="Could not locate"):
            keras.saving.deserialize_keras_object(saved)


@pytest.mark.parametrize("transform", [keras.ops.abs, keras.layers.Rescaling(1.0)])
def test_a_transform_keeps_a_masked_arrays_mask(transform):
    y_true = np.ma.masked_array([1.0, 2.0, 196.0], [False, False, True])
    assert number(kme.Transformed("mae", transform)(y_true, [1.0, 2.0, 2.0])) == 0


def test_a_transform_reads_the_models_current_weights():
    x, y = problem(64)
    head = keras.layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1), head])
    model.compile(keras.optimizers.SGD(1.0), "mse", metrics=[kme.Transformed("mae", y_pred=head)])
    history = model.fit(x, y, epochs=2, validation_data=(x, y), verbose=0).history
    twice = number(head(model.predict(x, verbose=0)))
    assert_close(history["val_mae"][-1], sk.mean_absolute_error(y, twice))


def test_state_from_other_weights_is_loud_until_the_model_is_evaluated():
    x, y = problem(64)
    metric = kme.RecallAtPrecision(0.3)
    model = classifier([metric])
    stopping = keras.callbacks.EarlyStopping(
        "loss", patience=1, mode="max", restore_best_weights=True
    )
    model.fit(x, y, epochs=4, validation_data=(x, y), callbacks=[stopping], verbose=0)
    with pytest.warns(UserWarning, match="weights of epoch 1. Evaluate"):
        metric.threshold()
    recall = model.evaluate(x, y, verbose=0)[1]
    assert_close(recall, sk.recall_score(y, model.predict(x, verbose=0) > metric.threshold()))


def test_the_confusion_matrix_function_says_where_the_matrix_is():
    with pytest.warns(UserWarning, match=r"`matrix\(\)`"):
        assert_close(kme.confusion_matrix(ONES, SCORES), 0.5)


def test_a_wrong_column_or_key_is_refused_before_any_scoring():
    with mock.patch("keras_metrics_ext.evaluation.resampling.Scored") as scored:
        with pytest.raises(ValueError, match="no column 'site'"):
            kme.report(ONES, SCORES, x={"g": ONES}, by="site")
        with pytest.raises(ValueError, match="key="):
            kme.compare("f1", ONES, SCORES, SCORES, key="f2")
    scored.assert_not_called()
