"""Intervals and verdicts equal their references, hold as often as they say, or are loud."""

import copy
import dataclasses
import functools
import json
import pickle
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from keras_metrics_ext.core.arrays import Data
from keras_metrics_ext.evaluation.design import Design
from keras_metrics_ext.evaluation.scoring import scored
from keras_metrics_ext.intervals import constants
from tests.support.data import DATA, N
from tests.support.delong import delong, delong_error, two_models
from tests.support.helpers import (
    JIT_MODES,
    ROOT,
    assert_close,
    echo_model,
    model_with_columns,
    number,
)
from tests.support.study import every_metric, hard_cases, power, tuned
from tests.support.wrappers import GROUP_IDS, NAMES, X

LABELS, SCORES = DATA["binary"]
TARGETS, ESTIMATES = DATA["regression"]
any_backend = pytest.mark.any_backend
pytestmark = pytest.mark.filterwarnings("error::keras_metrics_ext.UndefinedMetricWarning")


def ends(metric, *data, x=None, **options):
    return list(kme.evaluate(kme.Bootstrap(metric, **options), *data, x=x).values())[1:3]


def symmetric(count, seed=0):
    """Values with no skew and light tails, for which our interval is Student's."""
    half = np.random.default_rng(seed).uniform(0.5, 1, count // 2)
    return np.random.default_rng(seed).permutation(np.concatenate([half, -half]))


# Where a library or a published table has the same method


@pytest.mark.parametrize(("hits", "cases"), [(5, 5), (0, 1), (9, 10), (3, 40), (700, 1000)])
def test_a_rate_has_scipys_exact_interval(hits, cases):
    y_true, y_pred = np.r_[[1] * cases, 0, 0], np.r_[np.arange(cases) < hits, 0, 1]
    expected = stats.binomtest(hits, cases).proportion_ci(0.9)
    assert_close(number(kme.Bootstrap("recall", 0.9)(y_true, y_pred))[1:], expected, 1e-6)


@any_backend
def test_a_mean_has_students_interval():
    errors = 0.2 + symmetric(40)
    assert_close(
        ends("bias", 0 * errors, errors), stats.ttest_1samp(errors, 0).confidence_interval()
    )
    a = np.random.default_rng(0).normal(size=40)
    found, test = kme.compare("bias", 0 * a, a, a + errors), stats.ttest_rel(a + errors, a)
    assert_close([found.low, found.high, found.p_value], [*test.confidence_interval(), test.pvalue])


@any_backend
@pytest.mark.parametrize("how", [{"cluster": "id"}, {"block": 5}])
def test_clusters_and_blocks_have_statsmodels_clustered_error(how):
    models = pytest.importorskip("statsmodels.api")
    ids = np.repeat(np.arange(20), 5)
    errors = 0.3 + symmetric(20)[ids] + np.tile([-2, -1, 0, 1, 2], 20)
    fitted = models.OLS(errors, np.ones(100)).fit("pinv", "cluster", {"groups": ids}, use_t=True)
    assert_close(ends("bias", 0 * errors, errors, x={"id": ids}, **how), fitted.conf_int()[0])
    names = {"id": pd.Series([f"patient {i}" for i in ids])}
    found = kme.compare("bias", 0 * errors, 0 * errors, errors, x=names, **how)
    assert_close([found.low, found.high, found.p_value], [*fitted.conf_int()[0], *fitted.pvalues])


def paired_decisions(both, only_a, only_b, neither):
    counts = [both, only_a, only_b, neither]
    return np.ones(sum(counts)), np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts)


@any_backend
@pytest.mark.parametrize(
    "table", [(20, 2, 9, 4), (30, 0, 4, 0), (30, 5, 0, 0), (8000, 100, 130, 1770)]
)
def test_two_rates_get_mcnemars_mid_p(table):
    tables = pytest.importorskip("statsmodels.stats.contingency_tables")
    exact = tables.mcnemar(np.reshape(table, (2, 2))).pvalue
    expected = exact - stats.binom.pmf(table[1], table[1] + table[2], 0.5)
    found = kme.compare("accuracy", *paired_decisions(*table))
    assert_close(found.p_value, expected, 1e-9)
    assert (found.outcome == "unclear") == (expected > 0.05) and "McNemar's mid-p" in found.method


@any_backend
@pytest.mark.parametrize("metric", ["f1", "precision", "mcc", "macro_f1"])
def test_four_rows_against_none_are_no_verdict(metric):
    y_true = np.arange(400) % 2
    a = np.where(np.arange(400) < 60, 1 - y_true, y_true)
    b = np.where(np.arange(400) < 8, y_true & a, a)
    assert np.sum(a != b) == 4
    assert kme.compare(metric, y_true, a, b).outcome == "unclear"


@any_backend
def test_a_rare_class_moves_an_interval_by_no_more_than_its_share():
    rng = np.random.default_rng(0)
    y_true = np.append(rng.integers(0, 2, 5000), 2)
    a, b = (np.where(rng.random(5001) < 0.1, 1 - y_true % 2, y_true % 2) for _ in range(2))
    metric = kme.F1Score(num_classes=3)
    value, low, high = kme.evaluate(kme.Bootstrap(metric), y_true, a).values()
    assert value - 0.01 < low < value < high < value + 1 / 3 + 0.01
    for last in (0, 2):
        found = kme.compare(metric, y_true, a, np.append(b[:-1], last))
        assert -1 / 3 - 0.02 < found.low < 0 < found.high < 1 / 3 + 0.02


@any_backend
def test_three_perfect_images_get_clopper_and_pearsons_bound():
    masks = np.eye(8)[None, :, :, None].repeat(3, axis=0)
    assert_close(ends(kme.PerExample("dice"), masks, masks), stats.binomtest(3, 3).proportion_ci())


@any_backend
@pytest.mark.parametrize(
    "key", ["accuracy", "f1", "roc_auc", "average_precision", "mae", "spearman"]
)
def test_neither_the_seed_nor_the_order_of_rows_moves_a_verdict(key):
    data = two_models(np.random.default_rng(0), 3000, 0.05)
    rows = np.random.default_rng(1).permutation(3000)
    first = kme.compare(key, *data, replicates=100)
    second = kme.compare(key, *(x[rows] for x in data), seed=7, replicates=100)
    assert_close(
        [first.low, first.high, first.p_value], [second.low, second.high, second.p_value], 1e-7
    )


@any_backend
@pytest.mark.parametrize("key", ["roc_auc", "average_precision"])
@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_an_areas_error_is_the_jackknifes(key, average):
    rng = np.random.default_rng(0)
    y_true = rng.random((110, 2)) < 0.4
    y_pred = special.expit(y_true + rng.normal(size=y_true.shape)).round(2)
    metric = getattr(kme, key).metric_class(task="multilabel", average=average)
    estimate = scored(lambda _: metric, Data(y_true), {0: [y_pred]}, Design()).first.estimates
    score = functools.partial(getattr(sk, f"{key}_score"), average=average)
    values = [score(np.delete(y_true, i, 0), np.delete(y_pred, i, 0)) for i in range(110)]
    # Under a micro average a row holds two scores, whose changes are added up.
    tolerance = 0.02 if average == "micro" else 1e-9
    assert_close(estimate[metric.name].variance, 109 * np.var(values), tolerance)


@any_backend
@pytest.mark.parametrize("count", [60, 5000])
def test_delong_by_name(count):
    y_true, *models = two_models(np.random.default_rng(1), count, 0.1)
    a, b = (x.round(2) for x in models)
    found, (width, p_value) = (
        kme.compare("roc_auc", y_true, a, b, method="delong"),
        delong(y_true, a, b),
    )
    assert_close([found.high - found.low, found.p_value], [width, p_value], 1e-7)
    assert found.method == "DeLong's method"
    area, error = delong_error(y_true, a)
    expected = stats.norm.interval(0.95, area, error)
    assert_close(ends("roc_auc", y_true, a, method="delong"), expected, 1e-9)
    assert_close(number(kme.Bootstrap("roc_auc", method="delong")(y_true, a))[1:], expected, 1e-6)
    for options in ({"metric": "f1"}, {"metric": "roc_auc", "block": 5}):
        with pytest.raises(ValueError, match="`method` must be None"):
            kme.Bootstrap(**options, method="delong")


@any_backend
def test_the_percentile_bootstrap_by_name():
    a, b = np.random.default_rng(0).lognormal(size=(2, 40))
    options = {"method": "percentile", "n_resamples": 20_000, "rng": 0}
    one, both = (stats.bootstrap([x], np.mean, **options).confidence_interval for x in (a, b - a))
    options = {"method": "percentile", "replicates": 20_000}
    found = kme.compare("mae", 0 * a, a, b, **options)
    # Each end of each has a standard error of 0.5% of the width.
    assert_close(ends("mae", 0 * a, a, **options), one, 0.025, scale=np.ptp(one))
    assert_close([found.low, found.high], both, 0.025, scale=np.ptp(both))


@any_backend
def test_historys_interval_agrees_with_that_on_arrays():
    y_true, y_pred, _ = two_models(np.random.default_rng(0), 5000)
    for key in ("f1", "roc_auc", "brier"):
        in_buckets = number(kme.Bootstrap(key)(y_true, y_pred))[1:]
        # 200 buckets leave a width a standard error of 5%.
        assert np.ptp(in_buckets) == pytest.approx(np.ptp(ends(key, y_true, y_pred)), rel=0.15)


@any_backend
def test_rates_that_never_disagree_get_wilsons_bound_on_disagreeing():
    found = kme.compare("recall", *paired_decisions(24, 0, 0, 6), margin=0.01)
    bound = stats.binomtest(0, 30).proportion_ci(method="wilson").high
    assert_close([found.low, found.high, found.p_value], [-bound, bound, 1])
    assert found.outcome == "unclear"
    assert (
        kme.compare("recall", *paired_decisions(400, 0, 0, 100), margin=0.01).outcome == "no_worse"
    )


@any_backend
@pytest.mark.parametrize("lead", [0, 0.1, 0.3])
def test_two_areas_get_delongs_test(lead):
    data = two_models(np.random.default_rng(1), 1500, lead)
    found, (width, p_value) = kme.compare("roc_auc", *data), delong(*data)
    assert_close([found.a, found.b], [sk.roc_auc_score(data[0], x) for x in data[1:]], 1e-12)
    assert found.difference == found.b - found.a
    assert found.high - found.low == pytest.approx(width, rel=0.05)
    assert found.p_value == pytest.approx(p_value, rel=0.15, abs=0.01)
    assert found.replicates.shape == (2000,)
    assert 2 * 1.96 * found.replicates.std() == pytest.approx(width, rel=0.05)


@any_backend
def test_runs_get_welchs_test_where_the_data_adds_nothing():
    a, b, zeros = [1.0, 1.4, 0.9], [2.0, 1.7, 2.9, 2.2], np.zeros(2000)
    found = kme.compare("mae", zeros, *(kme.Runs(zeros + e for e in side) for side in (a, b)))
    test = stats.ttest_ind(b, a, equal_var=False)
    assert_close([found.a, found.b], [np.mean(a), np.mean(b)])
    assert_close(
        [found.low, found.high, found.p_value], [*test.confidence_interval(), test.pvalue], 1e-4
    )
    assert found.outcome == "worse" and found.replicates.std() > 0.1
    with pytest.raises(ValueError, match="two or more runs"):
        kme.Runs([zeros])
    with pytest.raises(ValueError, match="a list of numbers"):
        kme.Runs(zeros)


# A slice of the calibration study


def most(share, draws):
    """What a method that truly has this share exceeds in one seeded run out of a thousand."""
    return stats.binom.isf(1e-3, draws, share) / draws


def named(trials, *labels):
    return [next(trial for trial in trials if trial.label == label) for label in labels]


# With this many draws, a method that misses 10% of the time fails 19 tests in 20.
DRAWS = 600


@any_backend
@pytest.mark.parametrize(
    "trial",
    [
        *named(hard_cases.INTERVALS, "F1 of 10 positives", "gap of 2 equal groups"),
        *named(hard_cases.INTERVALS, "ROC AUC of 5 positives", "MAE of 30 patients"),
        *named(hard_cases.EQUAL_MODELS, "ROC AUC of 10 positives", "MAE of 20 blocks"),
        *named(hard_cases.DEGENERATE, "mcc against no positive", "mcc against a perfect model"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_hard_cases_hold(trial):
    assert stats.binom.cdf(most(0.05, DRAWS) * DRAWS, DRAWS, 0.1) < 0.06
    tally = trial.tally(DRAWS)
    assert tally.missed <= most(0.05, DRAWS) and tally.quiet_share >= 0.95


@any_backend
@pytest.mark.parametrize(
    "trial",
    named(hard_cases.GATES, "recall 0.11 lower, 30 positives", "ROC AUC 0.05 lower"),
    ids=str,
)
@pytest.mark.slow
def test_a_model_that_is_worse_by_the_margin_is_kept_out(trial):
    assert trial.tally(DRAWS).above / DRAWS <= most(0.025, DRAWS)


@any_backend
def test_every_ordinary_case_of_the_study_gets_an_interval():
    trials = (*hard_cases.INTERVALS, *hard_cases.EQUAL_MODELS, *hard_cases.DEGENERATE)
    assert not [t.label for t in trials if t.is_ordinary and t.tally(2).quiet_share < 1]


@any_backend
@pytest.mark.parametrize("key", ["mcc", "f1", "kappa"])
def test_a_gain_over_a_baseline_with_no_positive_is_about_as_sure_as_the_new_value(key):
    y_true, new = np.repeat([1, 0], [32, 866]), np.repeat([1, 0, 1, 0], [15, 17, 44, 822])
    found = kme.compare(key, y_true, 0 * new, new)
    assert_close([found.low, found.high], ends(key, y_true, new), 0.06, scale=1)
    page = kme.report(y_true, {"old": 0 * new, "new": new}, ["accuracy", "recall", "jaccard", key])
    assert page.to_dict()["differences"]["new"][key]["outcome"] == "better"


@any_backend
@pytest.mark.parametrize("name", tuned.CASES)
@pytest.mark.slow
def test_each_tuned_constant_is_listed_and_earns_its_place(name):
    assert set(tuned.CASES) == {name for name in vars(constants) if name.isupper()}
    listed = f"| `{name}` | {getattr(constants, name):g} |"
    assert listed in (ROOT / "docs" / "interval-methods.md").read_text()
    tuned.CASES[name].check(name)


@any_backend
@pytest.mark.parametrize("pair", hard_cases.STANDARDS, ids=lambda pair: str(pair[0]))
def test_intervals_are_about_as_narrow_as_the_standard(pair):
    ours, standard = (trial.tally(40) for trial in pair)
    assert ours.quiet_share == 1 and 0.95 <= ours.width / standard.width <= 1.2


@any_backend
@pytest.mark.parametrize("trial", hard_cases.REAL_GAPS, ids=str)
def test_a_real_gap_is_found(trial):
    assert trial.tally(100).power >= 0.8


@any_backend
@pytest.mark.parametrize("contest", power.CONTESTS[:13:2] + power.CONTESTS[13::6], ids=str)
def test_a_real_difference_is_found_about_as_often_as_by_the_standard(contest):
    ours, standard = contest.tallies(40, are_equal=False)
    assert ours.called >= stats.binom.ppf(1e-3, standard.called, 0.85) and ours.called > 5


def test_the_study_has_every_metric_and_wrapper():
    studied = [subject.metric for subject in every_metric.subjects()]
    found = {type(m) for each in studied for m in (each, getattr(each, "metric", each))}
    wrappers = {c for c in vars(kme).values() if "metric" in getattr(c, "__dataclass_fields__", ())}
    # The study itself goes through `Bootstrap`, and whole queries are drawn among the hard cases.
    # `Neighbors` has no interval, and on arrays `Recent` and `InputWrapper` are their members.
    assert {*registry.classes.values(), *wrappers} - found == {
        kme.Bootstrap,
        kme.PerQuery,
        kme.Neighbors,
        kme.InputWrapper,
        kme.Recent,
    }


@any_backend
def test_a_metric_of_each_method_holds_on_samples_of_a_population():
    labels = ("mcc-binary", "eer-binary", "ece-binary", "brier-binary", "ByGroup(f1)")
    chosen = [subject for subject in every_metric.subjects() if subject.label in labels]
    findings = dict(every_metric.study(chosen, 200, 40))
    assert set(labels) < set(findings)
    for found in findings.values():
        assert all(t.missed <= most(0.05, 40) and t.quiet_share >= 0.95 for t in found[:3])


# Where there is no honest interval


def neighbours():
    rng = np.random.default_rng(0)
    return rng.integers(0, 10, 100), rng.normal(size=(100, 2))


@any_backend
@pytest.mark.parametrize(
    ("metric", "data", "reason"),
    [
        ("mae", (TARGETS[:3], ESTIMATES[:3]), "only 3 examples, and needs 10"),
        ("mae", (TARGETS, TARGETS), r"all \d+ examples score alike"),
        ("roc_auc", (np.arange(N) == 5, SCORES), "only 1 example of the rarer class, and needs 2"),
        ("max_error", (TARGETS, ESTIMATES), "rule out a larger error"),
        (kme.EpochMetric(hard_cases.precision_at_1), neighbours(), "resamples lie on one side"),
        (kme.EpochMetric(sk.max_error), (TARGETS, ESTIMATES), "resamples lie on one side"),
    ],
)
def test_a_missing_interval_is_explained(metric, data, reason):
    with pytest.warns(kme.UndefinedMetricWarning, match=f"has no interval: .*{reason}") as caught:
        value, *interval = kme.evaluate(kme.Bootstrap(metric), *data).values()
    assert len(caught) == 1 and np.isfinite(value) and np.isnan(interval).all()


@any_backend
def test_too_little_data_gets_no_verdict():
    with pytest.warns(kme.UndefinedMetricWarning, match="only 1 example, and needs 5"):
        found = kme.compare("mae", [0.0], [1.0], [0.5], margin=10)
    assert found.outcome == "unclear" and np.isnan([found.low, found.p_value]).all()
    assert str(found).endswith("there is no verdict, as it rests on only 1 example, and needs 5.")
    with pytest.warns(kme.UndefinedMetricWarning, match="differ in only 2 examples"):
        kme.compare("mae", TARGETS, ESTIMATES, ESTIMATES + (np.arange(N) < 2)[:, None])
    with pytest.warns(kme.UndefinedMetricWarning, match="only 3 clusters"):
        kme.compare("mae", TARGETS, ESTIMATES, ESTIMATES[::-1], x=X, cluster="group")


@any_backend
def test_a_bad_cluster_id_leaves_the_value_and_explains_the_interval():
    ids = np.where(np.arange(N) == 0, np.nan, np.arange(N))
    with pytest.warns(
        kme.UndefinedMetricWarning,
        match="1 cluster, group or query ids that are fractional, missing",
    ):
        logs = kme.evaluate(kme.Bootstrap("mae", cluster="id"), TARGETS, ESTIMATES, x={"id": ids})
    assert_close(logs["mae"], sk.mean_absolute_error(TARGETS, ESTIMATES))
    assert np.isnan(logs["mae/low"])


def test_blocks_of_training_rows_get_no_interval_and_the_advice_helps():
    def fit(metric):
        data = ESTIMATES, TARGETS
        return echo_model((1,), [metric]).fit(*data, validation_data=data, verbose=0).history

    with pytest.warns(kme.UndefinedMetricWarning, match="may shuffle.*ValidationOnly"):
        history = fit(kme.Bootstrap("mae", block=4))
    expected = ends("mae", TARGETS, ESTIMATES, block=4)
    assert np.isnan(history["mae/low"][0])
    for logs in (history, fit(kme.ValidationOnly(kme.Bootstrap("mae", block=4)))):
        assert_close([*logs["val_mae/low"], *logs["val_mae/high"]], expected)


# In a model, and across batches


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_clusters_in_history_span_batches_in_any_order(jit_compile):
    def metrics():
        members = ["mae", "r2", kme.ByGroup("f1", "group", NAMES), kme.ROCAUC(max_samples=200)]
        return [kme.Bootstrap(kme.Collection(members), cluster="query")]

    x = {"group": GROUP_IDS, "query": 10**9 + np.arange(N) * 7 % 31}
    expected = {k: float(v) for k, v in metrics()[0](LABELS, SCORES, x=x).items()}
    model = model_with_columns((1,), metrics(), jit_compile=jit_compile)
    history = model.fit(x | {"y_pred": SCORES}, LABELS, 16, shuffle=True, verbose=0).history
    assert_close([history[key][0] for key in expected], list(expected.values()), 1e-4)


def test_a_step_shows_a_running_interval_only_where_a_rough_one_will_do():
    model = model_with_columns((1,), [kme.Bootstrap(kme.ByGroup("mae", "group", NAMES))])
    logs = {}
    watcher = keras.callbacks.LambdaCallback()
    watcher.on_test_batch_end = lambda batch, logs, seen=logs: seen.update(
        {k: float(x) for k, x in logs.items()}
    )
    model.evaluate(X | {"y_pred": ESTIMATES}, TARGETS, N, verbose=0, callbacks=[watcher])
    width = np.ptp(stats.ttest_1samp(abs(TARGETS - ESTIMATES[:, 0]), 0).confidence_interval())
    assert logs["mae/low"] < logs["mae"] < logs["mae/high"] and np.isnan(logs["mae/gap/low"])
    assert logs["mae/high"] - logs["mae/low"] == pytest.approx(width, rel=0.4)


@any_backend
def test_workers_with_any_seeds_merge_their_clusters():
    ids = 500 + np.arange(N) % 24

    def fed(rows, seed):
        metric = kme.Bootstrap(kme.Collection(["mae", "spearman"]), seed=seed, cluster="id")
        metric.update_state(TARGETS[rows], ESTIMATES[rows], x={"id": ids[rows]})
        return metric

    first = fed(slice(40), 0)
    first.merge_state(fed(slice(40, None), 1))
    assert_close(first.result(), number(fed(slice(None), 0).result()))


@any_backend
def test_each_bootstrap_of_an_evaluate_has_its_own_seed():
    both = [kme.Bootstrap(kme.MedianAbsoluteError(name=f"m{n}"), seed=n) for n in (1, 2)]
    logs = kme.evaluate(both, TARGETS, ESTIMATES)
    assert (
        logs["m1/low"]
        != logs["m2/low"]
        == ends("median_absolute_error", TARGETS, ESTIMATES, seed=2)[0]
    )


@any_backend
def test_sorted_rows_get_no_narrower_interval():
    errors = np.sort(np.random.default_rng(0).normal(size=400))
    found = (kme.Bootstrap("bias", seed=seed)(0 * errors, errors) for seed in range(20))
    widths = [np.ptp(number(each)[1:]) for each in found]
    assert np.mean(widths) >= 0.95 * np.ptp(stats.ttest_1samp(errors, 0).confidence_interval())


def test_cluster_and_block_are_saved_and_exclude_each_other():
    for options in ({"cluster": "id"}, {"block": 7}):
        saved = keras.saving.serialize_keras_object(kme.Bootstrap("f1", **options))
        assert options.items() <= keras.saving.deserialize_keras_object(saved).get_config().items()
    with pytest.raises(ValueError, match="`block` must be None with `cluster`"):
        kme.Bootstrap("f1", cluster="id", block=7)


# The comparison


@pytest.mark.parametrize(
    ("direction", "low", "high", "margin", "outcome", "words"),
    [
        ("max", 0.01, 0.05, 0.1, "better", "b is better"),
        ("min", -0.05, -0.01, None, "better", "b is better"),
        ("max", -0.01, 0.05, 0.02, "no_worse", "b is no worse, within the margin of 0.02"),
        ("min", -0.05, 0.01, 0.02, "no_worse", "b is no worse, within the margin of 0.02"),
        ("min", 0.01, 0.02, 0.03, "no_worse", "b is worse, but within the margin of 0.03"),
        ("max", -0.05, -0.01, 0.02, "worse", "a is better"),
        ("max", -0.01, 0.05, None, "unclear", "the difference could be chance"),
        ("min", -0.01, 0.05, 0.02, "unclear", "the difference could be chance"),
        (None, 0.01, 0.05, 0.1, "higher", "b is higher"),
        (None, -0.05, -0.01, None, "lower", "a is higher"),
        (None, -0.01, 0.01, 0.1, "unclear", "the difference could be chance"),
    ],
)
def test_outcomes(direction, low, high, margin, outcome, words):
    found = kme.Comparison("m", direction, 0, 0, (low + high) / 2, low, high, 0.5, 0.95, margin)
    assert (found.outcome, found.verdict()) == (outcome, words)


@any_backend
@pytest.mark.parametrize("key", ["f1", "roc_auc", "eer", "ece", "recall/worst", "recall/gap"])
def test_the_p_value_is_the_level_at_which_the_interval_reaches_zero(key):
    y_true, a, b = hard_cases.scores(300, 300, 0.7, 0.93)(np.random.default_rng(0))
    x = {"group": np.arange(600) % 3}
    a = a**6 if key == "ece" else a * np.where(x["group"] == 0, 0.75, 1)
    metric = kme.ByGroup(key.partition("/")[0], "group", NAMES)

    def at(level):
        return kme.compare(metric, y_true, a, b, x=x, key=key, confidence=1 - level, replicates=50)

    p_value = at(0.05).p_value
    assert p_value < 1
    assert at(min(1.1 * p_value, 0.9999)).outcome != "unclear"
    assert p_value == 1e-12 or at(0.9 * p_value).outcome == "unclear"


@any_backend
def test_parts_allow_for_their_number():
    metric, other = kme.ByGroup("recall", "group", NAMES), np.minimum(SCORES + 0.1, 1)
    found = kme.compare(metric, LABELS, SCORES, other, x=X, margin=0.5)
    assert list(found.parts) == [f"recall/{part}" for part in (*NAMES, "worst", "gap")]
    part = found.parts["recall/b"]
    alone = kme.compare(metric, LABELS, SCORES, other, x=X, key="recall/b", confidence=0.99)
    assert_close(part.b, sk.recall_score(LABELS[1::3], other[1::3] > 0.5))
    assert_close([part.low, part.high], [alone.low, alone.high])
    assert part.p_value == min(5 * alone.p_value, 1) and part.margin == 0.5
    assert part.replicates.shape == (2000,) and not part.parts


@any_backend
def test_a_comparison_is_a_plain_record():
    other = SCORES[::-1].copy()
    found = kme.compare("roc_auc", LABELS, SCORES, other, replicates=50)
    expected = kme.compare("roc_auc", LABELS, SCORES, other, replicates=50).replicates
    other[:] = 0.5
    for twin in (pickle.loads(pickle.dumps(found)), copy.deepcopy(found)):
        assert twin == found and (twin.replicates == expected).all()
    assert json.loads(json.dumps(dataclasses.asdict(found)))["low"] == found.low
    with pytest.warns(UserWarning, match="always true.*`outcome`"):
        assert found


@any_backend
def test_a_wrong_key_or_margin_is_refused_before_any_work():
    with warnings.catch_warnings(action="error"):
        for options in ({"key": "f2"}, {"margin": -0.1}):
            with pytest.raises(ValueError, match="must be"):
                kme.compare("f1", LABELS, None, None, **options)
