"""Values for retrieval, generated examples and objects, by brute force or the field's own tool."""

import contextlib
import io

import keras
import numpy as np
from scipy import linalg
from scipy.spatial import distance

from keras_metrics_ext.backend import device
from tests.support.other_references import REFERENCES as RANKING


def similarities(queries, items, similarity):
    queries, items = np.asarray(queries, "float64"), np.asarray(items, "float64")
    if similarity == "dot":
        return (queries[:, None] * items).sum(-1)
    return -distance.cdist(queries, items, similarity)


def _mean_over_queries(key, lists, weights, k=None):
    values = [
        RANKING[key](y[None], p[None], None, **{"k": int(y.sum()) if k == "r" else k} if k else {})
        if y.any()
        else np.nan
        for y, p in lists
    ]
    return float(np.ma.average(np.ma.masked_invalid(values), weights=weights))


def catalog(key, ids, queries, items, similarity="dot", seen=None, weights=None, k=None):
    scores = similarities(queries, items, similarity)
    every = np.arange(len(items))
    lists = []
    for row, wanted in enumerate(np.reshape(ids, (len(ids), -1))):
        unseen = ~np.isin(every, [] if seen is None else seen[row])
        lists.append((np.isin(every, wanted)[unseen].astype(int), scores[row, unseen]))
    return _mean_over_queries(key, lists, weights, k)


def neighbors(key, labels, embeddings, similarity="cosine", weights=None, k=None):
    scores = similarities(embeddings, embeddings, similarity)
    lists = [
        (np.delete(labels == label, row).astype(int), np.delete(scores[row], row))
        for row, label in enumerate(labels)
    ]
    return _mean_over_queries(key, lists, weights, k)


def _fid(real, generated, weights):
    def fitted(x):
        w = np.ones(len(x)) if weights is None else weights.astype(float)
        mean = w @ x / w.sum()
        return mean, (x - mean).T * w @ (x - mean) / (w.sum() - 1)

    (m1, c1), (m2, c2) = fitted(real.astype(float)), fitted(generated.astype(float))
    return ((m1 - m2) ** 2).sum() + np.trace(c1 + c2 - 2 * linalg.sqrtm(c1 @ c2).real)


def _kid(real, generated, weights):
    def mean(a, b):
        u, v = (np.ones(len(x)) if weights is None else weights.astype(float) for x in (a, b))
        pairs = np.outer(u, v) - (np.diag(u) if a is b else 0)
        return np.sum(pairs * (a @ b.T / a.shape[1] + 1) ** 3) / pairs.sum()

    real, generated = real.astype(float), generated.astype(float)
    return mean(real, real) + mean(generated, generated) - 2 * mean(real, generated)


def _pq(y_true, y_pred, weights, iou=0.5):
    def counts(true, found):
        sides = [[x == i for i in np.unique(x) if i] for x in (true, found)]
        overlaps = [(a & b).sum() / (a | b).sum() for a in sides[0] for b in sides[1]]
        matches = [overlap for overlap in overlaps if overlap > iou]
        return sum(matches), len(matches), (len(sides[0]) + len(sides[1])) / 2

    total, tp, objects = np.average([*map(counts, y_true, y_pred)], axis=0, weights=weights)
    return np.array([total / objects, tp / objects, total / tp])


def _box_iou(y_true, y_pred, weights):
    from pycocotools import mask

    true, found = (
        np.hstack([x[:, :2], x[:, 2:] - x[:, :2]]).astype(float) for x in (y_true, y_pred)
    )
    return np.average(mask.iou(found, true, [0] * len(true)).diagonal(), weights=weights)


# The shared tests slice and spoil arrays, so there an object is a row: 9 by 10 cells, its label,
# and its score or its flag for a crowd. Cells differ in size, so that objects of each size occur.
_CELLS = (1, 1, 1, 1, 2, 40, 40, 40, 40), (2, 2, 30, 40, 40, 90, 90, 90, 1, 1)


def true_objects(rows):
    rows = device.to_numpy(rows) if keras.ops.is_tensor(rows) else np.asarray(rows)
    cells = rows[..., :-2].reshape(*rows.shape[:2], 9, 10) > 0
    masks = cells.repeat(_CELLS[1], axis=3).repeat(_CELLS[0], axis=2)
    return {"masks": masks, "labels": rows[..., -2], "crowd": rows[..., -1]}


def found_objects(rows):
    objects = true_objects(rows)
    return objects | {"confidence": objects.pop("crowd")}


def coco_of_masks(y_true, y_pred):
    from pycocotools import mask
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def records(side):
        for image, place in np.argwhere(side["labels"] >= 0).tolist():
            rle = mask.encode(np.asfortranarray(side["masks"][image, place] > 0.5).view("uint8"))
            label = int(side["labels"][image, place])
            yield (image, place), {"image_id": image, "category_id": label, "segmentation": rle}

    count, _, height, width = y_true["masks"].shape
    crowd = y_true.get("crowd", 0 * y_true["labels"])
    truths = [
        own
        | {"id": i + 1, "area": float(mask.area(own["segmentation"])), "iscrowd": int(crowd[at])}
        for i, (at, own) in enumerate(records(y_true))
    ]
    found = [own | {"score": float(y_pred["confidence"][at])} for at, own in records(y_pred)]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": i, "height": height, "width": width} for i in range(count)],
            "categories": [{"id": i} for i in range(int(y_true["labels"].max()) + 1)],
            "annotations": truths,
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(found), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def _mask_map(y_true, y_pred, weights, **_):
    repeats = 1 if weights is None else weights.astype(int)
    y_true, y_pred = (np.repeat(x, repeats, axis=0) for x in (y_true, y_pred))
    values = coco_of_masks(true_objects(y_true), found_objects(y_pred)).stats
    return np.where(values < 0, np.nan, values)


def _from_ids(key):
    def reference(y_true, y_pred, weights, from_ids=False, **options):
        if not from_ids:
            k = options.get("k")
            if k != "r":
                return RANKING[key](y_true, y_pred, weights, **options)
            each = [
                RANKING[key](y[None], p[None], None, k=int((y > 0).sum())) if y.any() else 0
                for y, p in zip(y_true, y_pred, strict=True)
            ]
            return np.average(each, weights=weights)
        # What was not retrieved ranks behind all that was.
        relevance = (y_true[:, :, None] == np.arange(12)).any(axis=1).astype(int)
        places = y_pred[:, :, None] == np.arange(12)
        scores = np.where(places.any(axis=1), -places.argmax(axis=1), -20 - np.arange(12))
        return RANKING[key](relevance, scores.astype(float), weights, **options)

    return reference


REFERENCES = {
    "fid": _fid,
    "kid": _kid,
    "pq": _pq,
    "box_iou": _box_iou,
    "mask_map": _mask_map,
    **{
        key: _from_ids(key)
        for key in ("ndcg", "mrr", "mean_ap", "precision_at_k", "recall_at_k", "hit_rate")
    },
}
