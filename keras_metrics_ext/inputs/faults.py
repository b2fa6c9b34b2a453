"""What can be wrong with input. Each field adds its own kinds in its faults.py.

Both kinds are tallied on the device, and explained on the host when the epoch ends.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from keras_metrics_ext.backend import backend
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.shapes import as_float


class InvalidInputWarning(UserWarning):
    """Warns that a metric is NaN because its input is invalid. Training goes on.

    To stop the run instead:

    ```python
    warnings.simplefilter("error", kme.InvalidInputWarning)
    ```
    """


class UndefinedMetricWarning(UserWarning):
    """Warns that a metric has no finite value on valid data, such as ROC AUC on one class.

    To silence it:

    ```python
    warnings.simplefilter("ignore", kme.UndefinedMetricWarning)
    ```
    """


class InvalidInput(NamedTuple):
    """A kind of bad value. One is enough to make the metric NaN."""

    cause: str
    fix: str
    is_counted: bool = True

    def refuses(self, count: float) -> bool:
        return True

    def describe(self, count: float) -> str:
        cause = f"{count:.0f} {self.cause}" if self.is_counted else self.cause
        return f"got {cause}. {self.fix}"


class ConventionHint(NamedTuple):
    """A sign that valid values follow another convention than the metric was told of.

    No single row proves one, so each batch gives evidence for it or against it, and the epoch's
    sum decides.
    """

    # What was seen and how to fix it, in words that follow a metric's name.
    message: str
    # Whether the input may well be what the user meant, so that the value stands.
    may_be_meant: bool = False
    # With less evidence than this, the value is kept, with a warning.
    certain_from: float = 0.0

    def refuses(self, evidence: float) -> bool:
        return not self.may_be_meant and evidence >= self.certain_from

    def describe(self, evidence: float) -> str:
        return f"it {self.message}"


Finding: TypeAlias = InvalidInput | ConventionHint
# How many bad values of each kind a batch holds; None where it is known to hold none.
Faults: TypeAlias = dict[InvalidInput, Tensor | None]
# For each hint that was looked for, a batch's evidence: above 0 for it, below 0 against it.
Hints: TypeAlias = dict[ConventionHint, Tensor]
Findings: TypeAlias = Mapping[Finding, Tensor]
# The weight of evidence that settles the matter against a hint.
VETO = 1e9


def findings_of(*tallies: Mapping[Any, Tensor | None]) -> Findings:
    """Return the counts of faults and hints as floats, without those that are known to be 0."""
    return {
        kind: as_float(count)
        for tally in tallies
        for kind, count in tally.items()
        if count is not None and (not backend.is_host or count)
    }


def add_findings(first: Findings, second: Findings) -> Findings:
    return {**first, **{kind: first.get(kind, 0.0) + count for kind, count in second.items()}}


BAD_WEIGHT = InvalidInput("negative, infinite or NaN sample weights", "Weights must be 0 or more.")
BAD_PREDICTION = InvalidInput(
    "NaN or infinite predictions", "Check whether the model has diverged."
)
BAD_TARGET = InvalidInput("NaN or infinite targets", "Skip missing targets with `ignore_nan=True`.")
BAD_TERM = InvalidInput(
    "samples for which the formula gave NaN or infinity",
    "Check the data, and guard the formula with `keras.ops.where`.",
)
PARTLY_IGNORED = InvalidInput(
    "rows in which only some targets equal `ignore_class`",
    "Rows are kept or dropped whole: give a sequence of single values a trailing axis of 1.",
)
NOT_ONE_HOT = InvalidInput(
    "label rows that do not sum to 1",
    'Pass `axis=` if the classes or channels are not last, `task="multilabel"` for multi-hot '
    'rows, or `task="binary"` for a mask with no channel axis. Skip all-zero padding rows with '
    "`ignore_class=-1`, and give sequences of class ids a trailing axis of 1.",
)
BAD_GROUP_ID = InvalidInput(
    "cluster, group or query ids that are fractional, missing or unknown",
    "Each must be a whole number or a name. A group's must be in `groups`, or be its place "
    "there, from 0, if the groups' names are no numbers; give a row with no group -1.",
)
INEXACT_ID = InvalidInput(
    "whole numbers too large to keep exactly",
    "Number them from 0, for example with `np.unique(ids, return_inverse=True)`.",
)
BAD_FEATURE = InvalidInput(
    "NaN or infinite features or embeddings",
    "Check the real data, and whether the model has diverged.",
)
MISSING_ROWS = InvalidInput(
    "variables that were restored without their rows, which are on the host and in no checkpoint",
    "Evaluate again, or call `reset_state`. To keep a metric's whole state, pickle it.",
    is_counted=False,
)
OVERFLOW = InvalidInput(
    "sums too large for float32",
    "Scale the targets, the predictions or the weights down.",
    is_counted=False,
)
UNDERFLOW = InvalidInput(
    "sums too small for float32",
    "Scale the targets, the predictions or the weights up.",
    is_counted=False,
)
