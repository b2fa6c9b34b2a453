"""Each field's own tool, on the layouts that our metrics take."""

import contextlib
import io

import numpy as np
import pytest
from scipy import ndimage


def shapes(count, size, classes=2, seed=0):
    """Maps of class ids with smooth blobs, and predictions near them. Some lack a class."""
    rng = np.random.default_rng(seed)
    blur = (0, *[max(size) / 8] * len(size), 0)
    fields = [
        ndimage.gaussian_filter(rng.normal(size=(count, *size, classes)), blur) for _ in range(2)
    ]
    y_true, y_pred = fields[0].argmax(-1), (fields[0] + 0.4 * fields[1]).argmax(-1)
    y_true[0][y_true[0] == classes - 1] = 0
    for y in (y_true, y_pred):
        y[1][y[1] == 1] = 0
    return y_true, y_pred


def monai():
    return pytest.importorskip("monai.metrics")


def _channels(ids, classes):
    return pytest.importorskip("torch").from_numpy(
        np.moveaxis(np.eye(classes, dtype="float32")[ids], -1, 1)
    )


def monai_dice(y_true, y_pred, classes, **options):
    metric = monai().DiceMetric(include_background=False, reduction="mean_batch", **options)
    metric(_channels(y_pred, classes), _channels(y_true, classes))
    return metric.aggregate().numpy()


def monai_surfaces(key, y_true, y_pred, classes, spacing=None, percentile=100, tolerance=1.0):
    """`(examples, classes - 1)` values, with our rule where MONAI has no finite one."""
    pair = _channels(y_pred, classes), _channels(y_true, classes)
    values = {
        "hausdorff": lambda: monai().compute_hausdorff_distance(
            *pair, percentile=percentile, spacing=spacing
        ),
        "assd": lambda: monai().compute_average_surface_distance(
            *pair, symmetric=True, spacing=spacing
        ),
        "surface_dice": lambda: monai().compute_surface_dice(
            *pair, [tolerance] * (classes - 1), spacing=spacing
        ),
    }[key]().numpy()
    sides = sum(x[:, 1:].flatten(2).any(2).int() for x in pair).numpy()
    diagonal = np.linalg.norm(np.multiply(y_true.shape[1:], spacing or 1))
    return np.choose(sides, [np.nan, 0 if key == "surface_dice" else diagonal, values])


def boxes(images, truths=6, detections=10, classes=3, seed=0, levels=2**23):
    """Boxes of all sizes, with padding, crowds, and images that have none.

    Scores tie if they have few `levels`, and COCO's value then depends on the images' order.
    """
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 200, (images, truths, 2))
    sizes = rng.choice([20, 60, 150], (images, truths, 1)) + rng.integers(-8, 8, corners.shape)
    labels = np.where(
        rng.random((images, truths)) < 0.7, rng.integers(0, classes, (images, truths)), -1
    )
    y_true = np.dstack([corners, corners + sizes, labels, rng.random(labels.shape) < 0.1])
    near = np.take_along_axis(y_true, rng.integers(0, truths, (images, detections, 1)), axis=1)
    moved = near[..., :4] + np.round(
        rng.normal(0, 0.06, (images, detections, 4)) * (near[..., 2:3] - near[..., :1])
    )
    guesses = np.where(
        rng.random((images, detections)) < 0.8,
        near[..., 4],
        rng.integers(-1, classes, (images, detections)),
    )
    y_pred = np.dstack([moved, guesses, rng.integers(1, levels, guesses.shape) / levels])
    y_true[::7, :, 4], y_pred[::5, :, 4] = -1, -1
    return y_true.astype("float32"), y_pred.astype("float32")


def coco_records(y_true, y_pred):
    def records(batch):
        for image, rows in enumerate(batch.astype(float).tolist()):
            for x1, y1, x2, y2, label, last in (row for row in rows if row[4] >= 0):
                box = {
                    "image_id": image,
                    "category_id": int(label),
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                }
                yield box | {"area": (x2 - x1) * (y2 - y1)}, last

    truths = [
        box | {"id": i + 1, "iscrowd": int(crowd)} for i, (box, crowd) in enumerate(records(y_true))
    ]
    dataset = {
        "info": {},
        "images": [{"id": i, "width": 999, "height": 999} for i in range(len(y_true))],
        "categories": [{"id": i, "name": str(i)} for i in range(int(y_true[..., 4].max()) + 1)],
        "annotations": truths,
    }
    return dataset, [box | {"score": score} for box, score in records(y_pred)]


def coco_evaluation(dataset, detections):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = dataset
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation
