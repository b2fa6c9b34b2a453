"""Values for vision, generated sequences and risk, from each field's own tool or from SciPy."""

import functools
import itertools
from unittest import mock

import numpy as np
from scipy import ndimage, special
from sklearn.linear_model import LogisticRegression

from tests.support import peers


def _repeated(weights, *arrays):
    """For references with no weights: whole numbers stand for repeats."""
    assert weights is None or (weights % 1 == 0).all()
    return [np.repeat(x, 1 if weights is None else weights.astype(int), axis=0) for x in arrays]


def _mean(values, weights):
    values = np.ma.masked_invalid(values)
    return np.ma.average(values, axis=0, weights=weights).filled(np.nan)


def _of_surfaces(measure, is_distance=True):
    def of_masks(true, guess, spacing, **options):
        if not (true.any() and guess.any()):
            worst = np.linalg.norm(np.multiply(true.shape, spacing)) * is_distance
            return worst if true.any() or guess.any() else np.nan
        edges = [mask & ~ndimage.binary_erosion(mask) for mask in (true, guess)]
        return measure(
            [ndimage.distance_transform_edt(~b, spacing)[a] for a, b in (edges, edges[::-1])],
            **options,
        )

    def reference(y_true, y_pred, weights, spacing=1, labels=None, average="macro", **options):
        labels = labels or range(1, y_pred.shape[-1])
        pairs = zip(y_true, y_pred.argmax(-1), strict=True)
        means = _mean(
            [[of_masks(a == k, b == k, spacing, **options) for k in labels] for a, b in pairs],
            weights,
        )
        return np.nanmean(means) if average else means

    return reference


def _of_images(name, **fixed):
    def reference(y_true, y_pred, weights, max_value=1):
        from skimage import metrics

        score = functools.partial(getattr(metrics, name), data_range=max_value, **fixed)
        return np.average(
            [*map(score, y_true.astype(float), y_pred.astype(float))], weights=weights
        )

    return reference


def _box_map(y_true, y_pred, weights, per_class=False, **_):
    evaluation = peers.coco_evaluation(*peers.coco_records(*_repeated(weights, y_true, y_pred)))
    by_class = evaluation.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    values = np.r_[evaluation.stats, by_class if per_class else []]
    return np.where(values < 0, np.nan, values)


def sentences(y_true, y_pred, ignore_class=None, ctc_blank=None, end_id=None):
    def text(ids):
        ids = itertools.takewhile(lambda i: i != end_id, ids)
        return " ".join(str(int(i)) for i in ids if i not in (ignore_class, ctc_blank))

    guesses = y_pred.argmax(-1) if y_pred.ndim == 3 else y_pred
    if ctc_blank is not None:
        guesses = [[i for i, _ in itertools.groupby(row)] for row in guesses]
    return [*map(text, y_true)], [*map(text, guesses)]


def _error_rate(y_true, y_pred, weights, **options):
    import jiwer

    if weights is None:
        return jiwer.wer(*sentences(y_true, y_pred, **options))
    found = [*map(jiwer.process_words, *sentences(y_true, y_pred, **options))]
    edits, words = weights @ np.array(
        [(x.substitutions + x.deletions + x.insertions, len(x.references[0])) for x in found]
    )
    return edits / words


def _bleu(y_true, y_pred, weights, max_order=4, **options):
    import sacrebleu

    bleu = sacrebleu.BLEU(tokenize="none", max_ngram_order=max_order)
    true, guessed = sentences(y_true, y_pred, **options)
    if weights is None:
        return bleu.corpus_score(guessed, [true]).score / 100
    each = [bleu.corpus_score([b], [[a]]) for a, b in zip(true, guessed, strict=True)]
    counts, totals, lengths = (
        weights @ np.array(x)
        for x in zip(*((s.counts, s.totals, (s.sys_len, s.ref_len)) for s in each), strict=True)
    )
    with mock.patch(
        "sacrebleu.metrics.bleu.BLEUScore", lambda score, *_: score
    ):  # It prints integers.
        return (
            bleu.compute_bleu(
                counts.tolist(), totals.tolist(), *lengths, "exp", max_ngram_order=max_order
            )
            / 100
        )


def _rouge(y_true, y_pred, weights, n="L", measure="f1", **options):
    from rouge_score.rouge_scorer import RougeScorer

    scores = map(RougeScorer([f"rouge{n}"]).score, *sentences(y_true, y_pred, **options))
    return np.average(
        [getattr(s[f"rouge{n}"], measure.replace("f1", "fmeasure")) for s in scores],
        weights=weights,
    )


def _c_index(y_true, y_pred, weights, **_):
    from lifelines.utils import concordance_index

    y_true, y_pred = _repeated(weights, y_true, y_pred)
    return concordance_index(y_true[:, 0], -y_pred[:, 0], y_true[:, 1])


def _calibration_slope(y_true, y_pred, weights):
    logits = special.logit(y_pred[:, -1:].astype(float))
    return (
        LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
        .fit(logits, y_true, weights)
        .coef_[0, 0]
    )


REFERENCES = {
    "hausdorff": _of_surfaces(
        lambda sides, percentile=100: max(np.percentile(x, percentile) for x in sides)
    ),
    "assd": _of_surfaces(lambda sides: np.concatenate(sides).mean()),
    "surface_dice": _of_surfaces(
        lambda sides, tolerance=1: np.mean(np.concatenate(sides) <= tolerance), False
    ),
    "psnr": _of_images("peak_signal_noise_ratio"),
    "ssim": _of_images(
        "structural_similarity", gaussian_weights=True, use_sample_covariance=False, channel_axis=-1
    ),
    "box_map": _box_map,
    "error_rate": _error_rate,
    "bleu": _bleu,
    "rouge_n": functools.partial(_rouge, n=2),
    "rouge_l": _rouge,
    "c_index": _c_index,
    "calibration_slope": _calibration_slope,
    "observed_expected_ratio": lambda y, p, w: (
        np.average(y, weights=w) / np.average(p[:, -1], weights=w)
    ),
}
