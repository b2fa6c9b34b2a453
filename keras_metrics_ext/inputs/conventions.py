"""What a model says of one of its outputs, so that the user need not say it again."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

# With this value of `ignore_class`, every class counts, and so does every row of weight 0.
NO_PADDING = "none"


def ignored_labels(ignore_class: Any) -> tuple[int, ...]:
    """List the labels that any value of `ignore_class` leaves out."""
    if ignore_class is None or isinstance(ignore_class, str):
        return ()
    return tuple(ignore_class) if isinstance(ignore_class, Iterable) else (ignore_class,)


@dataclasses.dataclass(frozen=True)
class Convention:
    """With no field set, nothing is known, as of a bare array. A metric's own argument wins."""

    # These describe the predictions.

    # What the loss takes them for, unless they are seen to be probabilities.
    scale: Literal["logits", "margins"] | None = None
    # The model's last function, if it is seen to be one of these.
    ends_in: Literal["sigmoid", "softmax"] | None = None
    # Whether the last activation is hidden, so that supposed logits may be probabilities.
    may_be_probabilities: bool = False
    # Whether the loss sets the units against each other, as a softmax does; None if unknown.
    are_exclusive: bool | None = None
    axis: int | None = None
    ctc_blank: int | None = None
    task: Literal["binary", "multilabel"] | None = None
    # The task of an epoch in which any label row is not one-hot.
    fallback_task: Literal["binary", "multilabel"] | None = None
    # The user's word for this model, where several models differ.
    from_logits: bool | None = None

    # These describe the labels.

    ignore_class: int | tuple[int, ...] | None = None
    # Whether a negative may be written as -1.
    has_signed_labels: bool = False
    # Whether the loss is the user's own code, which may skip padding that we cannot see.
    may_hide_padding: bool = False

    def with_labels_of(self, other: "Convention") -> "Convention":
        return dataclasses.replace(
            self,
            ignore_class=other.ignore_class,
            has_signed_labels=other.has_signed_labels,
            may_hide_padding=other.may_hide_padding,
        )

    def of_labels(self) -> "Convention":
        """Keep what still holds after the predictions were changed."""
        return UNKNOWN.with_labels_of(self)

    def of_predictions(self) -> "Convention":
        """Keep what still holds after the labels were changed."""
        return self.with_labels_of(UNKNOWN)

    def of_task(self) -> "Convention":
        """Keep what still holds of predictions that were rescaled, as by a sigmoid."""
        return dataclasses.replace(self, scale=None, ends_in=None, may_be_probabilities=False)

    def without_axis(self) -> "Convention":
        return dataclasses.replace(self, axis=None)

    def fallen_back(self) -> "Convention":
        return dataclasses.replace(self, task=self.fallback_task or self.task, fallback_task=None)


UNKNOWN = Convention()
