"""What a reader is, and the batch that it makes."""

import dataclasses
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import FOR_NUMBERS
from keras_metrics_ext.inputs.conventions import NO_PADDING, UNKNOWN, Convention, ignored_labels
from keras_metrics_ext.inputs.faults import Faults, Hints
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import Reducer, both

Link: TypeAlias = Literal["sigmoid", "softmax", "margin"] | None
# The width of a class axis that TensorFlow knows only when the step runs.
ANY_WIDTH = 0
NO_STATIC_WIDTH = (
    'The last axis of `y_pred` has no static size. Pass `task="binary"` or `num_classes=` if it '
    "is an axis of positions, or set it with `tf.ensure_shape`."
)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How inputs were read. Its kind and width fix the size of the state, so may not change."""

    kind: str
    width: int
    # The rank of a `y_pred` whose last axis was read as positions, not classes.
    flat_rank: int | None = dataclasses.field(default=None, compare=False)
    # Whether a summary's first axis holds resamples of the data.
    resampled: bool = dataclasses.field(default=False, compare=False)
    # Whether those are all the data, and then all but each bucket in turn.
    left_out: bool = dataclasses.field(default=False, compare=False)
    # Whether its last leading axis holds groups.
    grouped: bool = dataclasses.field(default=False, compare=False)

    # What turns scores into probabilities. Nothing does for a margin, but it ranks as a logit.
    link: Link = dataclasses.field(default=None, compare=False)
    # The class ids that stand for padding, and so never occur.
    padding: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    # Whether batches with other numbers of classes were folded into this one.
    is_folded: bool = dataclasses.field(default=False, compare=False)
    # For a reader that keeps whole examples, what it needs to give them their shapes again.
    shapes: Any = dataclasses.field(default=None, compare=False)
    # Whether a curve's bins are fine enough to stand in for its scores, and not just in a step.
    has_fine_bins: bool = dataclasses.field(default=False, compare=False)
    # Whether only a threshold suggests that the last axis holds labels, and not a depth or a width.
    may_be_positions: bool = dataclasses.field(default=False, compare=False)

    @property
    def are_logits(self) -> bool:
        return self.link is not None

    @property
    def num_classes(self) -> int:
        return 2 if self.kind == "binary" else self.width

    def changed(self, **changes: Any) -> Self:
        # Quicker than `dataclasses.replace`, which an eager step would feel.
        return type(self)(**vars(self) | changes)

    def __str__(self) -> str:
        return f"{self.kind} with {self.width} column(s)"


@dataclasses.dataclass
class Batch:
    """Checked inputs, with samples, tokens or pixels flattened into N positions."""

    layout: Layout
    y_true: Tensor
    y_pred: Tensor
    reducer: Reducer
    faults: Faults
    # (N, K) flags for the single entries that count, if any may be left out.
    known: Tensor | None = None
    # (N, K) labels as they came, where they may lie between 0 and 1.
    soft_labels: Tensor | None = None
    # What to tell the user, if the shapes could be meant another way.
    ambiguity: str | None = None
    # The model's inputs, which hold side columns.
    x: Any = None
    # The call's.
    ranks: np.ndarray | None = None
    first_row: int = 0
    hints: Hints = dataclasses.field(default_factory=dict)
    # Whether a label row that is not one-hot would call for the convention's fallback task.
    is_provisional: bool = False

    def changed(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def safe_to_differentiate(self) -> Self:
        """Stop the gradient to positions that are left out, where 0 times NaN would be NaN."""
        counted = self.reducer.counted(self.y_pred, self.known)
        if counted is None:
            return self
        return self.changed(y_pred=ops.where(counted, self.y_pred, ops.stop_gradient(self.y_pred)))


@dataclasses.dataclass(frozen=True)
class Reader:
    """Rules that turn inputs into a batch. Equal readers run once per call."""

    # "none" only until it is `told` of a call.
    ignore_class: Any
    # Whether targets that are NaN are left out.
    ignore_nan: bool = dataclasses.field(default=False, kw_only=True)
    # The axis of classes or channels, if the user named it.
    axis: int | None = dataclasses.field(default=None, kw_only=True)

    # The kind of task that its input belongs to, if the reader tells.
    field: ClassVar[str | None] = None
    # Whether the axis that a loss names for its classes is this reader's too.
    reads_classes: ClassVar[bool] = False
    # Whether labels may be words, outside a model.
    takes_words: ClassVar[bool] = False
    # Metrics of such input that have a value for one example.
    for_one_example: ClassVar[str] = "a loss of each row, through `PerExample`"
    # What to do with input that holds text.
    for_text: ClassVar[str] = FOR_NUMBERS

    def batch_of(self, call: Call, earlier: Layout | None) -> Batch:
        """Read a call into a batch. `earlier` is the layout of the batches so far."""
        key = (self, earlier and earlier.flat_rank, backend.is_host)
        if (batch := call.done.get(key)) is None:
            own = call
            if self.ignore_class == NO_PADDING:
                said = dataclasses.replace(call.convention, may_hide_padding=False)
                own = call.changed(loss_weights=None, convention=said)
            is_told = call.convention is not UNKNOWN or own is not call
            batch = (self.told(call.convention) if is_told else self).take(own, earlier)
            batch.x = call.x
            batch.ranks = call.ranks
            batch.first_row = call.first_row
            if call.differentiable:
                batch = batch.safe_to_differentiate()
            call.done[key] = batch
        return batch

    def most_rows(self, call: Call) -> int | None:
        """Return how many examples to read at a time, if the predictions' size does not tell."""
        return None

    def told(self, convention: Convention) -> Self:
        """Fill in the arguments that were not given from what the model's loss says."""
        ignored = convention.ignore_class if self.ignore_class is None else self.ignore_class
        axis = convention.axis if self.axis is None and self.reads_classes else self.axis
        return dataclasses.replace(
            self, ignore_class=None if ignored == NO_PADDING else ignored, axis=axis
        )

    def take(self, call: Call, earlier: Layout | None) -> Batch:
        def read_along(axis: int | None) -> tuple[Batch, bool]:
            inputs = Inputs(call.y_true, call.y_pred, call, axis, self.for_text)
            inputs.was_flat = earlier is not None and earlier.flat_rank == len(inputs.pred_shape)
            return self.read(inputs), inputs.is_moved

        batch, is_moved = read_along(self.axis)
        # A map that turns out to have no channel axis keeps its axes in their order.
        return read_along(-1)[0] if is_moved and batch.layout.flat_rank else batch

    def read(self, inputs: Inputs) -> Batch:
        raise NotImplementedError

    def why_no_example(self, batch: Batch) -> str | None:
        """Return why one position of this batch cannot be scored as an example, or None if
        it can.
        """
        return (
            "needs several positions in each example, such as pixels or tokens. "
            "Give a mask with no "
            'channel axis `task="binary"`; for a mean over rows of labels, use average="samples".'
        )

    def kept(self, inputs: Inputs, y_true: Tensor) -> Tensor | None:
        """Return flags for the entries of `y_true` that count, or None if all do."""
        kept = None
        for label in ignored_labels(self.ignore_class):
            kept = both(kept, y_true != float(label))
        return both(
            both(kept, inputs.present(y_true)), y_true == y_true if self.ignore_nan else None
        )


def require_host(what: str) -> None:
    if not backend.can_call_host():
        raise ValueError(
            f"{what} calls Python, which TensorFlow's XLA cannot. "
            "Compile with `jit_compile=False`, or use the `Evaluator` callback."
        )
