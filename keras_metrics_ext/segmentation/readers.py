"""Maps in which each object has an id of its own."""

import dataclasses

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.ids import checked_ids
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import fits, fits_column, without_unit_axis
from keras_metrics_ext.segmentation.faults import BAD_INSTANCE, HOW_TO_SPLIT, UNKNOWN_CLASS


@dataclasses.dataclass(frozen=True)
class InstanceReader(Reader):
    """Reads instance masks as int32 arrays by name in `y_true`. Each image is one position.

    "true" and "found" hold instance ids. With classes, "true class" and "found class" hold each
    pixel's place among those, from 1. 0 is no object, and "void" flags the unlabelled pixels.
    """

    field = "instances"

    things: tuple[int, ...]
    stuff: tuple[int, ...]
    void: int | None

    @property
    def classes(self) -> tuple[int, ...]:
        return (*self.things, *self.stuff)

    def _rank(self, inputs: Inputs) -> int:
        """Check the shapes, and return the number of axes of an instance mask."""
        true, pred = inputs.true_shape, inputs.pred_shape
        if self.classes:
            if len(pred) < 3 or pred[-1] != 2 or not fits(true, pred):
                raise inputs.misfit(
                    "With `things` or `stuff`, both must be (images, ..., 2) pairs of class and "
                    f"instance. {HOW_TO_SPLIT}"
                )
            return len(pred) - 1
        if len(pred) > 3 and pred[-1] == 2:
            raise inputs.misfit("For pairs of class and instance, pass `things=` and `stuff=`.")
        shape = without_unit_axis(pred)
        if len(shape) not in (3, 4) or not fits_column(true, shape):
            raise inputs.misfit(
                "Both must be maps of instance ids of one shape: (images, height, width), with a "
                "depth before the height for volumes."
            )
        return len(shape)

    def _is_labelled(self, inputs: Inputs, labels: Tensor) -> Tensor | None:
        """Return flags for the pixels that are not void, or None if no pixel can be."""
        labels = backend.to_float(labels)
        return both(self.kept(inputs, labels), None if self.void is None else labels != self.void)

    def _places(self, labels: Tensor) -> Tensor:
        """Return each label's index among the classes, counted from 1, or 0 for any other label."""
        table = np.zeros(max(self.classes) + 2, "int32")
        table[list(self.classes)] = np.arange(len(self.classes)) + 1
        ids, is_out_of_range = checked_ids(labels, len(table))
        return ops.where(is_out_of_range, 0, ops.take(ops.convert_to_tensor(table), ids))

    def read(self, inputs: Inputs) -> Batch:
        pixels, faults = inputs.weigh(self._rank(inputs))
        maps = {}
        strays, unknown = [], []
        # Whatever is predicted where the truth is void is no fault.
        checked = None
        for side, given in (("true", inputs.raw_true), ("found", inputs.raw_pred)):
            columns = ops.reshape(given, (-1, 2 if self.classes else 1))
            is_labelled = self._is_labelled(inputs, columns[:, 0])
            if side == "true" and is_labelled is not None:
                maps["void"] = ops.cast(both(pixels.live, ~is_labelled), "int32")
                checked = is_labelled
            # Without classes, a predicted id is just a name, even if it is void's.
            counts = both(pixels.live, is_labelled if self.classes or side == "true" else None)
            if self.classes:
                places = self._places(columns[:, 0])
                unknown.append(backend.count(both(both(counts, checked), places == 0)))
                maps[f"{side} class"] = places if counts is None else ops.where(counts, places, 0)
                counts = both(counts, (places > 0) & (places <= len(self.things)))
            ids, is_out_of_range = checked_ids(columns[:, -1], 2**31 - 128)
            strays.append(backend.count(both(both(counts, checked), is_out_of_range)))
            maps[side] = ops.where(both(counts, ~is_out_of_range), ids, 0)
        faults[BAD_INSTANCE] = sum(strays)
        faults[UNKNOWN_CLASS] = sum(unknown) if unknown else None
        maps = {name: ops.reshape(own, pixels.shape) for name, own in maps.items()}
        layout = Layout("instances", len(self.classes) or 1)
        return Batch(layout, maps, None, pixels.of_examples(), faults)
