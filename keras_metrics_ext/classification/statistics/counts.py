"""True and false positives and negatives for each class, in state linear in the classes."""

import dataclasses
import functools

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import take_columns
from keras_metrics_ext.state.stores import Summed


def over_classes(x: Tensor) -> Tensor:
    return ops.sum(x, axis=-1)


def sum_after(x: Tensor) -> Tensor:
    """Return, for each entry of the last axis, the sum of the entries after it."""
    # Summed from the far end: the total less a running sum would cancel.
    after = ops.flip(ops.cumsum(ops.flip(x[..., 1:], -1), axis=-1), -1)
    return ops.concatenate([after, ops.zeros_like(x[..., :1])], axis=-1)


def sum_of_others(x: Tensor) -> Tensor:
    """Return, for each class, the sum over the other classes.

    Subtracting a dominant class from the total would cancel, so its rest is summed afresh.
    """
    total = ops.sum(x, axis=-1, keepdims=True)
    dominant = x + x > total
    rest = ops.sum(ops.where(dominant, 0.0, x), axis=-1, keepdims=True)
    return ops.where(dominant, rest, total - x)


class Counts:
    """Weighted counts, each `(..., classes)`."""

    def __init__(
        self,
        layout: Layout,
        tp: Tensor,
        fp: Tensor,
        fn: Tensor,
        tn: Tensor | None = None,
        whole: tuple["Counts", tuple[int, ...] | None] | None = None,
    ) -> None:
        self.layout = layout
        self.tp = tp
        self.fp = fp
        self.fn = fn
        self._tn = tn
        # The counts that these were picked from (or pooled, with None), to take `tn` from.
        self._whole = whole

    @functools.cached_property
    def tn(self) -> Tensor:
        """Return the true negatives.

        For multi-class data they are derived on demand, as F1 needs none.
        """
        if self._tn is not None:
            return self._tn
        if self._whole is not None:
            whole, classes = self._whole
            return _pool(whole.tn) if classes is None else take_columns(whole.tn, classes)
        # There are two ways to it; the one that starts from the smaller sum cancels less.
        actual = sum_of_others(self.support)
        predicted = sum_of_others(self.predicted)
        return ops.maximum(
            ops.where(actual < predicted, actual - self.fp, predicted - self.fn), 0.0
        )

    @functools.cached_property
    def support(self) -> Tensor:
        return self.tp + self.fn

    @functools.cached_property
    def predicted(self) -> Tensor:
        return self.tp + self.fp

    @functools.cached_property
    def present(self) -> Tensor:
        return self.support + self.fp > 0

    @property
    def total(self) -> Tensor:
        return self.support + self.fp + self.tn

    @property
    def precision(self) -> Tensor:
        return self.tp / self.predicted

    @property
    def recall(self) -> Tensor:
        return self.tp / self.support

    @property
    def specificity(self) -> Tensor:
        return self.tn / (self.tn + self.fp)

    @property
    def fpr(self) -> Tensor:
        return self.fp / (self.tn + self.fp)

    def shares(self) -> "Counts":
        """Divide the counts by their total, so that their products neither overflow nor
        underflow.
        """
        total = self.total
        return Counts(self.layout, *(x / total for x in (self.tp, self.fp, self.fn, self.tn)))

    def overlap(self, fp_price: float, fn_price: float) -> Tensor:
        """Compute the Tversky index, of which the F-scores and Jaccard are special cases."""
        if fp_price == fn_price:
            return self.tp / (self.tp + fp_price * (self.fp + self.fn))
        return self.tp / (self.tp + fp_price * self.fp + fn_price * self.fn)

    def select(self, classes: tuple[int, ...] | None) -> "Counts":
        if self.layout.is_folded:
            raise ValueError(
                "The number of classes varied from batch to batch, so no class has counts of its "
                'own. Use accuracy, or average="micro".'
            )
        if self.layout.kind == "binary":
            return self if classes == (1,) else self._both_classes.select(classes)
        if classes is None:
            return self
        tp, fp, fn = (take_columns(x, classes) for x in (self.tp, self.fp, self.fn))
        return Counts(self.layout, tp, fp, fn, whole=(self, classes))

    @functools.cached_property
    def _both_classes(self) -> "Counts":
        pairs = ((self.tn, self.tp), (self.fn, self.fp), (self.fp, self.fn), (self.tp, self.tn))
        tp, fp, fn, tn = (ops.concatenate(pair, axis=-1) for pair in pairs)
        return Counts(self.layout.changed(kind="multiclass", width=2), tp, fp, fn, tn)

    def pooled(self) -> "Counts":
        return Counts(
            self.layout, _pool(self.tp), _pool(self.fp), _pool(self.fn), whole=(self, None)
        )

    def nudged(self, weights: np.ndarray) -> "Counts":
        """Stack the counts with `weights` added to each cell in turn, and then doubled.

        Host only.
        """
        cells = np.stack([self.tp, self.fp, self.fn, self.tn])
        in_turn = np.eye(4).reshape(4, 4, *[1] * self.tp.ndim)
        changed = np.concatenate([cells + in_turn * weights, 2 * cells[None]])
        return Counts(self.layout, *np.swapaxes(changed, 0, 1))


def _pool(x: Tensor) -> Tensor:
    return ops.sum(x, axis=-1, keepdims=True)


class MultilabelCounts(Counts):
    """Counts per label, and the weight of the rows with no mistake and with some."""

    right_rows: Tensor
    wrong_rows: Tensor


def mistakes(batch: Batch) -> Tensor:
    """Return `(N,)` flags for the positions where any decision is wrong."""
    wrong = batch.y_true != batch.y_pred
    return wrong if batch.layout.kind == "multiclass" else ops.any(both(wrong, batch.known), axis=1)


@dataclasses.dataclass(frozen=True)
class CountsClasses(Summed):
    """A statistic whose view is `Counts`, from which a table of classes can be made."""


# Any number would do, but two classes have a positive one.
_FOLDED_WIDTH = 3


def _folded(batch: Batch, width: int) -> Batch:
    """Map the decisions to `width` classes, keeping which of them are right and which are wrong."""
    y_true = batch.y_true % width
    y_pred = (y_true + ops.cast(mistakes(batch), "int32")) % width
    layout = batch.layout.changed(width=width, is_folded=True)
    return batch.changed(layout=layout, y_true=y_true, y_pred=y_pred)


@dataclasses.dataclass(frozen=True)
class CountStatistic(CountsClasses):
    """Summarizes decisions as `(..., cells, classes)`."""

    # Whether the formula needs only how many decisions are right, so that the classes may vary.
    pools: bool = dataclasses.field(default=False, compare=False)

    def read(self, call: Call, earlier: Layout | None) -> Batch:
        batch = self.reader.batch_of(call, earlier)
        if not self.pools or batch.layout.kind != "multiclass":
            return batch
        if earlier is None or earlier.kind != "multiclass":
            return batch if batch.layout.width else _folded(batch, _FOLDED_WIDTH)
        return batch if batch.layout == earlier else _folded(batch, earlier.width)

    def summarize(self, batch: Batch) -> Tensor:
        reducer = batch.reducer
        count = batch.layout.width
        reducer.axes.check_size(4 * count, "num_classes")
        if batch.layout.kind == "multiclass":
            # Each position lands on its true class as a tp or fn, and on its predicted one as a
            # tp or fp. No tn is stored: it would touch every class.
            shift = ops.cast(mistakes(batch), "int32") * count
            by_label = reducer.tally(batch.y_true + shift, 2 * count)
            fp = reducer.tally(batch.y_pred + shift, 2 * count)[..., count:]
            return ops.stack([by_label[..., :count], fp, by_label[..., count:]], axis=-2)
        cells = reducer.cells(batch.y_true, batch.y_pred, batch.known)
        if batch.layout.kind == "binary":
            return cells
        # One more column holds whole rows, as if each were a positive that a mistake misses.
        right = ops.expand_dims(~mistakes(batch), 1)
        return ops.concatenate([cells, reducer.of_rows().cells(right | ~right, right)], axis=-1)

    def view(self, layout: Layout, summary: Tensor) -> Counts:
        if layout.kind != "multilabel":
            return Counts(layout, *ops.unstack(summary, axis=-2))
        counts = MultilabelCounts(layout, *ops.unstack(summary[..., :-1], axis=-2))
        counts.right_rows = summary[..., 0, -1]
        counts.wrong_rows = summary[..., 2, -1]
        return counts

    def cases(self, view: Counts) -> np.ndarray:
        if isinstance(view, MultilabelCounts):
            return (view.right_rows + view.wrong_rows)[..., None]
        return view.total if view.layout.kind == "binary" else _pool(view.support)
