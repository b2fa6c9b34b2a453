"""Masks."""

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_metrics_ext as kme
from tests.support import peers
from tests.support.data import DATA
from tests.support.embedding_references import coco_of_masks, found_objects, true_objects
from tests.support.helpers import assert_close

any_backend = pytest.mark.any_backend


def as_objects(instances, scores=None):
    masks = instances[:, None] == np.arange(1, 13).reshape(-1, 1, 1)
    objects = {"masks": masks, "labels": np.where(masks.any(axis=(2, 3)), 0, -1)}
    if scores is not None:
        objects["confidence"] = (masks * scores[:, None]).max(axis=(2, 3))
    return objects


@any_backend
def test_curves_equal_pycocotools():
    sides = true_objects(DATA["objects"][0]), found_objects(DATA["objects"][1])
    of_boxes = peers.coco_evaluation(*peers.coco_records(*DATA["boxes"]))
    for metric, arrays, evaluation in (
        (kme.MaskMAP(2), sides, coco_of_masks(*sides)),
        (kme.BoxMAP(), DATA["boxes"], of_boxes),
    ):
        metric.update_state(*arrays)
        precision = evaluation.eval["precision"][..., 0, -1]
        assert_close(metric.curve().precision, precision[0].mean(axis=-1))
        assert_close(metric.curve(1, iou=0.75).precision, precision[5, :, 1])
        assert len(kme.plot_metric(metric).axes[0].lines) == 3


@any_backend
def test_masks_in_the_wrong_form():
    with pytest.raises(ValueError, match="use `Evaluator`.*`PanopticQuality`"):
        kme.mask_map(*DATA["instances"])
    y_true, y_pred = true_objects(DATA["objects"][0][:2]), found_objects(DATA["objects"][1][:2])
    with pytest.raises(ValueError, match="at the same size"):
        kme.mask_map(y_true, y_pred | {"masks": y_pred["masks"][..., :9]})


def test_the_best_checkpoint_is_kept_by_val_mask_map(tmp_path):
    rng = np.random.default_rng(0)
    cells = np.kron(rng.random((32, 3, 3)) < 0.6, np.pad(np.ones((4, 4)), 1))
    images = (cells + rng.normal(0, 0.25, cells.shape))[..., None].astype("float32")
    y_true = as_objects(np.stack([ndimage.label(x)[0] for x in cells]))
    model = keras.Sequential(
        [keras.Input((18, 18, 1)), keras.layers.Conv2D(1, 3, padding="same", activation="sigmoid")]
    )
    model.compile(keras.optimizers.Adam(0.2), "binary_crossentropy")

    def detect(x):
        chances = model.predict_on_batch(x)[..., 0]
        return as_objects(np.stack([ndimage.label(x > 0.5)[0] for x in chances]), chances)

    def spoil_the_last(epoch, logs):
        if epoch == 4:
            model.set_weights([-weight for weight in model.get_weights()])

    path = tmp_path / "best.weights.h5"
    callbacks = [
        keras.callbacks.ModelCheckpoint(
            path, "val_mask_map", save_best_only=True, save_weights_only=True
        ),
        kme.Evaluator([kme.MaskMAP(1)], (images, y_true), detect, batch_size=12),
        keras.callbacks.LambdaCallback(on_epoch_begin=spoil_the_last),
    ]
    history = model.fit(images, cells, 8, 5, callbacks=callbacks, verbose=0).history["val_mask_map"]
    model.load_weights(path)
    assert_close(max(history), coco_of_masks(y_true, detect(images)).stats[0])
    assert max(history) > max(history[0], history[-1])
