"""What a reader is, and the batch that it makes."""

import dataclasses
from typing import Any, ClassVar, Self

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.containers import FOR_NUMBERS
from keras_metrics_ext.inputs.faults import Faults, Hints
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import Reducer, both


@dataclasses.dataclass(frozen=True)
class Layout:
    """How inputs were read. Its kind and width fix the size of the state, so may not change."""

    kind: str
    width: int
    # The rank of a `y_pred` whose last axis was read as positions, not classes.
    flat_rank: int | None = dataclasses.field(default=None, compare=False)
    # Whether a summary's first axis holds resamples of the data.
    resampled: bool = dataclasses.field(default=False, compare=False)
    # Whether its last leading axis holds groups.
    grouped: bool = dataclasses.field(default=False, compare=False)

    @property
    def num_classes(self) -> int:
        return 2 if self.kind == "binary" else self.width

    def changed(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def __str__(self) -> str:
        return f"{self.kind} with {self.width} column(s)"


@dataclasses.dataclass(slots=True)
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
    hints: Hints = dataclasses.field(default_factory=dict)

    def changed(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def safe_to_differentiate(self) -> Self:
        """The batch with no gradient towards what is left out, where 0 times NaN would be NaN."""
        counted = self.reducer.counted(self.y_pred, self.known)
        if counted is None:
            return self
        return self.changed(y_pred=ops.where(counted, self.y_pred, ops.stop_gradient(self.y_pred)))


@dataclasses.dataclass(frozen=True)
class Reader:
    """Rules that turn inputs into a batch. Equal readers run once per call."""

    ignore_class: int | None
    # Whether targets that are NaN are left out.
    ignore_nan: bool = dataclasses.field(default=False, kw_only=True)
    # The axis of classes or channels, if the user named it.
    axis: int | None = dataclasses.field(default=None, kw_only=True)

    # The kind of task that its input belongs to, if the reader tells.
    field: ClassVar[str | None] = None
    # What to do with input that holds text.
    for_text: ClassVar[str] = FOR_NUMBERS

    def take(self, call: "Call", earlier: Layout | None) -> Batch:
        def read_along(axis: int | None) -> tuple[Batch, bool]:
            given = call.y_true, call.y_pred, call.sample_weight, call.mask
            inputs = Inputs(*given, axis, call.differentiable, self.for_text)
            inputs.was_flat = earlier is not None and earlier.flat_rank == len(inputs.pred_shape)
            return self.read(inputs), inputs.is_moved

        batch, is_moved = read_along(self.axis)
        # A map that turns out to have no channel axis keeps its axes in their order.
        return read_along(-1)[0] if is_moved and batch.layout.flat_rank else batch

    def read(self, inputs: Inputs) -> Batch:
        raise NotImplementedError

    def kept(self, inputs: Inputs, y_true: Tensor) -> Tensor | None:
        """Flags for the entries of `y_true` that count; None if all do."""
        kept = None if self.ignore_class is None else y_true != float(self.ignore_class)
        return both(
            both(kept, inputs.present(y_true)), y_true == y_true if self.ignore_nan else None
        )


@dataclasses.dataclass(eq=False)
class Call:
    """What a metric was called with, and the work on it that other metrics can reuse."""

    y_true: Any
    y_pred: Any
    sample_weight: Any = None
    mask: Tensor | None = None
    x: Any = None
    # None outside Keras's own steps.
    training: bool | None = None
    # Whether gradients towards `y_pred` are wanted.
    differentiable: bool = False
    # Stands for the compiled lists that hand this call to each of their metrics, if any do.
    owner: object = None
    done: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)

    def read(self, reader: Reader, earlier: Layout | None) -> Batch:
        key = (reader, earlier and earlier.flat_rank, backend.is_host)
        if (batch := self.done.get(key)) is None:
            batch = reader.take(self, earlier)
            batch.x = self.x
            if self.differentiable:
                batch = batch.safe_to_differentiate()
            self.done[key] = batch
        return batch


def require_host(what: str) -> None:
    if not backend.can_call_host():
        raise ValueError(
            f"{what} calls Python, which TensorFlow's XLA cannot. "
            "Compile with `jit_compile=False`, or use the `Evaluator` callback."
        )
