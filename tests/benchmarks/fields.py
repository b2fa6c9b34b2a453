"""A step of each field's metric, beside that field's own tool."""

import contextlib
import copy
import io

import numpy as np

import keras_metrics_ext as kme
from tests.benchmarks.steps import medians, metric_step, seconds
from tests.support import peers
from tests.support.field_references import REFERENCES, sentences


def balls(count, size):
    """Masks of a wavy ball that fills half of each axis, and predictions a little off."""
    rng, grid = np.random.default_rng(0), np.indices(size, "float32") / size[0] - 0.5

    def ball():
        offsets = grid - rng.normal(0, 0.03, (len(size), *[1] * len(size))).astype("float32")
        return np.linalg.norm(offsets, axis=0) < 0.27 + 0.02 * np.sin(
            20 * offsets[0] + rng.normal()
        )

    return [np.array([ball() for _ in range(count)], "float32")[..., None] for _ in range(2)]


def surfaces(mode):
    import torch
    from monai.metrics import compute_hausdorff_distance

    for case, batch in (("16 of 256^2", balls(16, (256, 256))), ("2 of 96^3", balls(2, (96,) * 3))):
        theirs = [torch.from_numpy(x).moveaxis(-1, 1) for x in batch]
        steps = {
            "ours": metric_step(mode, kme.HausdorffDistance(95), *batch),
            "MONAI": lambda theirs=theirs: compute_hausdorff_distance(*theirs, True, percentile=95),
        }
        yield f"hd95, {case}", medians(steps, 3)


def images(mode):
    batch = np.random.default_rng(0).random((2, 16, 256, 256, 3), "float32")
    from skimage.metrics import structural_similarity

    options = {
        "gaussian_weights": True,
        "use_sample_covariance": False,
        "channel_axis": -1,
        "data_range": 1,
    }
    steps = {
        "ours": metric_step(mode, kme.SSIM(), *batch),
        "scikit-image": lambda: [
            structural_similarity(*pair, **options) for pair in zip(*batch, strict=True)
        ],
    }
    yield "SSIM, 16 of 256^2 x 3", medians(steps, 3)


def tokens(mode):
    import jiwer
    import sacrebleu

    rng = np.random.default_rng(0)
    y_true = rng.integers(1, 1000, (256, 100), "int32")
    y_pred = np.where(rng.random(y_true.shape) < 0.8, y_true, np.roll(y_true, 1, 1))
    true, guessed = sentences(y_true, y_pred)
    for metric, peer, theirs in (
        (kme.ErrorRate(ignore_class=0), "jiwer", lambda: jiwer.wer(true, guessed)),
        (
            kme.BLEU(ignore_class=0),
            "sacreBLEU",
            lambda: sacrebleu.corpus_bleu(guessed, [true], tokenize="none"),
        ),
    ):
        yield (
            f"{metric.name}, 256 of 100",
            medians({"ours": metric_step(mode, metric, y_true, y_pred), peer: theirs}, 7),
        )


def kept(mode):
    """NumPy does this work, whatever the backend."""
    if mode != "torch":
        return
    import hotcoco

    rng = np.random.default_rng(0)
    y_true = np.stack([rng.exponential(size=100_000), rng.random(100_000) < 0.6], axis=1)
    y_pred = rng.normal(-y_true[:, :1])
    steps = {
        "ours": lambda: kme.c_index(y_true, y_pred),
        "lifelines": lambda: REFERENCES["c_index"](y_true, y_pred, None),
    }
    yield "c_index, 100,000", medians(steps, 1)

    y_true, y_pred = peers.boxes(5000, 10, 100, 80)
    y_pred[..., 4] = np.where(
        y_pred[..., 4] < 0, rng.integers(0, 80, y_pred.shape[:2]), y_pred[..., 4]
    )
    dataset, detections = peers.coco_records(y_true, y_pred)

    def with_hotcoco():
        truth = hotcoco.COCO(dataset)
        evaluation = hotcoco.COCOeval(truth, truth.loadRes(detections), "bbox")
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()

    times = medians({"ours": lambda: kme.BoxMAP(80)(y_true, y_pred), "hotcoco": with_hotcoco}, 1)
    copies = copy.deepcopy((dataset, detections))
    yield (
        "box_map, 5,000 images",
        times | {"pycocotools": 1e3 * seconds(lambda: peers.coco_evaluation(*copies))},
    )


BENCHMARKS = [surfaces, images, tokens, kept]
