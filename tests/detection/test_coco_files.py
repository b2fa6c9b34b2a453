"""An annotation file as COCO writes them, with its crowds, areas and run lengths."""

import copy
import operator

import numpy as np
import pytest

import keras_metrics_ext as kme
from tests.support.helpers import assert_close

pytestmark = pytest.mark.any_backend
tools = pytest.importorskip("pycocotools.mask")


def _runs(mask):
    """Uncompressed, as a crowd's are."""
    flat = np.r_[0, mask.ravel("F"), 2]
    edges = np.flatnonzero(np.diff(flat))
    return {"size": list(mask.shape), "counts": np.diff(edges, prepend=0).tolist()}


@pytest.fixture(scope="module")
def coco():
    from pycocotools.coco import COCO

    rng = np.random.default_rng(0)
    images = [{"id": i, "height": 200 + 10 * i, "width": 260 - 5 * i} for i in range(12)]
    truths, results = [], []
    for image in images:
        size = image["height"], image["width"]
        for _ in range(image["id"] % 5):
            (x, y), side = rng.uniform(0, 40, 2), rng.choice([20, 40, 110, 150])
            common = {"image_id": image["id"], "category_id": int(rng.choice([1, 18]))}
            shapes = [
                [[a, b, a + side, b, a, b + side]]
                for a, b in ((x, y), (x, y) + rng.uniform(0, side / 7, 2))
            ]
            true, found = (tools.frPyObjects(shape, *size)[0] for shape in shapes)
            is_crowd = int(rng.random() < 0.2)
            truths.append(
                common
                | {"id": len(truths) + 1, "iscrowd": is_crowd, "area": float(tools.area(true))}
                | {"bbox": tools.toBbox(true).tolist()}
                | {"segmentation": _runs(tools.decode(true)) if is_crowd else shapes[0]}
            )
            found["counts"] = found["counts"].decode()
            results += [
                common | {"segmentation": found, "score": rng.random()}
                for _ in range(rng.integers(3))
            ]
    dataset = COCO()
    dataset.dataset = {
        "info": {},
        "images": images,
        "annotations": truths,
        "categories": [{"id": 1}, {"id": 18}],
    }
    dataset.createIndex()
    return dataset, results


def by_image(dataset, **fields):
    objects = [dataset.imgToAnns[image] for image in dataset.getImgIds()]
    return {name: [list(map(get, own)) for own in objects] for name, get in fields.items()}


@pytest.mark.parametrize("kind", ["bbox", "segm", "segm with boxes"])
@pytest.mark.parametrize("crowd", ["iscrowd", "is_crowd"])
def test_pycocotools_twelve_numbers(coco, kind, crowd):
    from pycocotools.cocoeval import COCOeval

    dataset, results = copy.deepcopy(coco)
    has_boxes, kind = kind != "segm", kind[:4]
    # A polygon that covers no pixel is still an object.
    dataset.dataset["annotations"][-1].update(segmentation=[[9.1, 9.1, 9.2, 9.1, 9.1, 9.2]])
    dataset.dataset["annotations"][-1].update(iscrowd=0, area=0.005)
    if has_boxes:
        results = [r | {"bbox": tools.toBbox(r["segmentation"]).tolist()} for r in results]
    found = dataset.loadRes(results)
    get = operator.itemgetter
    shape = (
        {"boxes": get("bbox")}
        if kind == "bbox"
        else {"masks": lambda x: x["segmentation"] if x["iscrowd"] else dataset.annToRLE(x)}
    )
    y_true = by_image(
        dataset, **shape, labels=get("category_id"), area=get("area"), **{crowd: get("iscrowd")}
    )
    shape |= {"boxes": get("bbox")} if has_boxes else {}
    y_pred = by_image(found, **shape, labels=get("category_id"), confidence=get("score"))
    metric = (kme.BoxMAP if kind == "bbox" else kme.MaskMAP)(box_format="xywh")
    ours = kme.evaluate(metric, y_true, y_pred)
    page = crowd == "iscrowd" and kme.report(y_true, y_pred, metric, replicates=4)
    peer = COCOeval(dataset, found, kind)
    peer.evaluate(), peer.accumulate(), peer.summarize()
    assert_close(list(ours.values()), peer.stats, 1e-6)
    assert not page or page.to_dict()["worst"]


def test_polygons_are_refused_with_the_way_to_convert_them():
    y_true = {"masks": [[[[0, 0, 9, 0, 9, 9]]]], "labels": [[1]]}
    y_pred = {"masks": [[_runs(np.ones((20, 20), int))]], "labels": [[1]], "scores": [[0.5]]}
    with pytest.raises(ValueError, match="annToRLE"):
        kme.evaluate("mask_map", y_true, y_pred)


def test_a_difficult_object_counts_neither_way():
    boxes = [[[0, 0, 9, 9], [20, 20, 29, 29]]]
    y_true = {"boxes": boxes, "labels": [[0, 0]]}
    for count in (1, 2):
        y_pred = {"boxes": [boxes[0][:count]], "labels": [[0] * count], "scores": [[0.5] * count]}
        assert kme.evaluate("box_map", y_true | {"difficult": [[0, 1]]}, y_pred)["box_map"] == 1
    with pytest.warns(UserWarning, match="does not read the key 'ignore'.*'difficult'"):
        kme.evaluate("box_map", y_true | {"ignore": [[0, 1]]}, y_pred)
