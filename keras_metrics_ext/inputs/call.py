"""What a metric was called with."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.conventions import UNKNOWN, Convention

# `courier(receive, tensors)` has `receive(*tensors)` called on the host, or returns False.
Courier: TypeAlias = Callable[[Callable[..., None], list[Tensor]], bool]


@dataclasses.dataclass(eq=False)
class Call:
    """The arguments, what is known beside them, and the work that other metrics can reuse."""

    y_true: Any
    y_pred: Any
    sample_weight: Any = None
    mask: Tensor | None = None
    x: Any = None
    convention: Convention = UNKNOWN
    # The weights that the loss got, if the metric gets none. Their zeros are padding.
    loss_weights: Tensor | None = None
    # It is None outside Keras's own steps.
    training: bool | None = None
    # Whether gradients towards `y_pred` are wanted.
    differentiable: bool = False
    # Where all data is at hand: each example's place in an order that its content decides.
    ranks: np.ndarray | None = None
    # Takes kept rows out of a model's step; None for a metric that the model does not hold.
    courier: Courier | None = None
    # The first row of this piece, if a user's call was split into pieces.
    first_row: int = 0
    done: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def of(cls, y_true: Any, y_pred: Any, sample_weight: Any = None, x: Any = None) -> Self:
        """Make a call, with the mask and the convention that `y_pred` carries."""
        convention = notes_of(y_pred).convention
        return cls(y_true, y_pred, sample_weight, device.mask_of(y_pred), x, convention)

    def changed(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_tensors(self, y_true: Any, y_pred: Any) -> Self:
        """Replace the tensors. What the loss says is kept only for a tensor that is unchanged."""
        convention = self.convention if y_pred is self.y_pred else self.convention.of_labels()
        convention = convention if y_true is self.y_true else convention.of_predictions()
        return self.changed(y_true=y_true, y_pred=y_pred, convention=convention)

    @functools.cached_property
    def fallen_back(self) -> Self:
        """Return the call as it is read once a label row has turned out not to be one-hot."""
        return self.changed(convention=self.convention.fallen_back())
