"""Bootstrap."""

import numpy as np
import pytest
from scipy import special

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import (
    assert_close,
    feed,
    number,
)

LABELS, SCORES = DATA["binary"]


def interval(metric, *data, batch_size=32, **options):
    return number(feed(kme.Bootstrap(metric, **options), *data, batch_size=batch_size).result())


def test_the_seed_fixes_the_interval_at_any_batch_size():
    first = interval("f1", LABELS, SCORES, seed=1)
    assert_close(interval("f1", LABELS, SCORES, seed=1, batch_size=96), first, 1e-6)
    assert (interval("f1", LABELS, SCORES, seed=2)[1:] != first[1:]).any()


def test_bootstrap_resamples_examples_not_their_tokens():
    tokens = np.repeat(LABELS[:, None], 20, axis=1), np.repeat(SCORES[:, None], 20, axis=1)
    assert_close(interval("brier", *tokens, seed=0), interval("brier", LABELS, SCORES, seed=0))


def test_the_interval_of_a_mean_has_the_width_that_theory_gives():
    errors = np.random.default_rng(0).normal(size=2000)
    _, low, high = interval(
        "bias", 0 * errors, errors, batch_size=2000, confidence=0.9, replicates=2000, seed=0
    )
    assert (high - low) / (2 * special.ndtri(0.95) * errors.std() / 2000**0.5) == pytest.approx(
        1, abs=0.05
    )


@pytest.mark.any_backend
def test_the_interval_for_f1_covers_the_truth():
    rng, prevalence, recall, fpr = np.random.default_rng(0), 0.2, 0.7, 0.08
    truth = 2 * prevalence * recall / (prevalence * (1 + recall) + (1 - prevalence) * fpr)
    covered = []
    for seed in range(400):
        y_true = rng.random(1000) < prevalence
        y_pred = rng.random(1000) < np.where(y_true, recall, fpr)
        _, low, high = kme.evaluate(kme.Bootstrap("f1", seed=seed), y_true, y_pred).values()
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_merged_workers_with_one_seed_are_not_correlated():
    whole = interval("f1", np.tile(LABELS, 4), np.tile(SCORES, (4, 1)), replicates=2000, seed=0)
    first, *others = (
        feed(kme.Bootstrap("f1", replicates=2000, seed=0), LABELS, SCORES) for _ in range(4)
    )
    first.merge_state(others)
    assert_close(first.result(), whole, 0.01)


@pytest.mark.parametrize(
    "metric", [kme.Dice(class_id=2), kme.Recall(labels=[1, 2]), kme.MatthewsCorrelation(class_id=2)]
)
def test_a_resample_that_lacks_the_class_is_skipped(metric):
    labels = np.random.default_rng(0).integers(0, 2, (30, 4, 4))
    labels[:3, 0] = 2
    perfect, nearly = np.eye(3)[labels], np.eye(3)[labels]
    nearly[0, 0, 0] = [1, 0, 0]
    differences = kme.compare(metric, labels, nearly, perfect, replicates=200).replicates
    # As a score of 0 for both, such a resample would pass for one with no difference.
    rng = np.random.default_rng(0)
    counts = np.array([np.bincount(rng.integers(30, size=30), minlength=30) for _ in range(200)])
    has_class = counts[:, :3].any(axis=1)
    assert (differences[counts[:, 0] > 0] > 0).all() and not has_class.all()
    assert np.isnan(differences[~has_class]).all() or metric.labels
    value, low, high = number(kme.Bootstrap(metric)(labels, perfect))
    assert low < value == high == 1
