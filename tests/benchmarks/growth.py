"""Each metric's time and memory at ten times the size: `python -m tests.benchmarks.growth`.

A figure is the cost as a multiple of that at the usual size, so 10 is linear. Arrays are scored by
the same statistics as tensors; `large_steps` among the benchmarks times compiled steps.
"""

import tracemalloc
import warnings

import numpy as np

import keras_metrics_ext as kme
from tests.benchmarks.speed import classes
from tests.benchmarks.steps import seconds
from tests.support import peers
from tests.support.cases import CASES, ONE_EACH
from tests.support.data import TAGS


def _rows(case, scale):
    times = scale * (3 if case.data in ("objects", "features") else 20)
    return [np.concatenate([x] * times) for x in case.arrays]


def _wider(data, scale):
    """What grows besides the rows, and data with `scale` times the usual number of it."""
    rng = np.random.default_rng(0)
    if data == "multiclass":
        return "classes", classes(2000, 30 * scale)
    if data in ("multilabel", "relevance"):
        shape = 500, 100 * scale
        return "labels or items", (rng.integers(0, 2, shape), rng.random(shape))
    if data == "outputs":
        return "outputs", rng.random((2, 500, 100 * scale)) + 0.1
    if data == "tokens":
        return "length", rng.integers(1, 50, (2, 32, 100 * scale))
    if data == "tags":
        y_true, y_pred = classes(32 * 500 * scale, len(TAGS))
        return "length", (y_true.reshape(32, -1), y_pred.reshape(32, -1, len(TAGS)))
    if data == "masks":
        y_true, y_pred = peers.shapes(4, (round(64 * scale**0.5),) * 2, classes=3)
        return "pixels", (y_true, np.eye(3)[y_pred])
    if data == "images":
        return "pixels", rng.random((2, 4, 64, 64 * scale, 3))
    if data == "boxes":
        return "objects", peers.boxes(100, 10 * scale, 10 * scale)
    if data in ("instances", "objects"):
        cells = np.kron(np.arange(10 * scale).reshape(1, 10, -1) + 1, np.ones((8, 8, 8), int))
        if data == "instances":
            return "objects", (cells, np.roll(cells, 1, axis=1))
        masks = cells[:, None] == np.arange(1, 10 * scale + 1).reshape(-1, 1, 1)
        objects = {"masks": masks, "labels": np.zeros(masks.shape[:2], int)}
        return "objects and pixels", (
            objects,
            objects | {"confidence": rng.random(masks.shape[:2])},
        )
    if data == "features":
        return "width", rng.random((2, 1000, 50 * scale))
    return None, None


def _cost(metric, arrays):
    taken = min(seconds(lambda: kme.evaluate(metric, *arrays)) for _ in range(3))
    tracemalloc.start()
    kme.evaluate(metric, *arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([taken, peak])


def _show(case, what, metric, usual, larger):
    time, memory = _cost(metric, larger) / _cost(metric, usual)
    print(f"{case.key:28}{what:20} time {time:5.1f}   memory {memory:5.1f}", flush=True)


def main():
    warnings.simplefilter("ignore")
    for case in ONE_EACH:
        metric = case.metric(**{"max_samples": None} if "max_samples" in case.options else {})
        _show(case, "rows", metric, _rows(case, 1), _rows(case, 10))
    for case in {(case.key, case.data): case for case in reversed(CASES)}.values():
        (what, usual), (_, larger) = _wider(case.data, 1), _wider(case.data, 10)
        if what:
            metric = kme.MaskMAP() if case.key == "mask_map" else case.metric()
            _show(case, what, metric, usual, larger)


if __name__ == "__main__":
    main()
