"""The base of metrics that are computed from the epoch's rows, once, on the host."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import argument, integer
from keras_metrics_ext.core.family import root_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import explain_nan, warn_once
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.state.row_buffers import MAX_BYTES
from keras_metrics_ext.state.rows import Repeats, Rows
from keras_metrics_ext.state.step import current_step

MAX_SAMPLES = integer(1, 2**30 - 1)
ABOUT_MAX_SAMPLES = (
    "The most rows to keep; by default as many as fit in 4 GiB. Only a compiled custom loop "
    "needs it, past 1,048,576 rows."
)


class RowMetric(Metric):
    """A metric that keeps the epoch's rows. It is NaN until the epoch ends."""

    _: KW_ONLY
    max_samples: int | None = argument(
        MAX_SAMPLES,
        ABOUT_MAX_SAMPLES,
        default=None,
    )

    def on_rows(
        self, rows: Rows, function: Callable[..., Any], shape: tuple[int, ...] = ()
    ) -> Tensor:
        """Call `function(*blocks)` in NumPy, for each group and each resample."""
        return self.on_repeated_rows(
            rows,
            lambda blocks, repeats: repeats.each(_unless_empty(function, shape), blocks),
            shape,
        )

    def on_repeated_rows(
        self, rows: Rows, function: Callable[[Any, Repeats], Any], shape: tuple[int, ...] = ()
    ) -> Tensor:
        explain_lost_rows(self, rows)
        if not can_reach_host(self):
            rows = rows._replace(are_withheld=True)
        return rows.apply(function, shape)


def _unless_empty(function: Callable[..., Any], shape: tuple[int, ...]) -> Callable[..., Any]:
    return lambda *blocks: function(*blocks) if len(blocks[0]) else np.full(shape, NAN)


def explain_lost_rows(metric: Metric, rows: Rows) -> None:
    if needed := rows.needed:
        message = (
            f"NaN in `{metric.name}`: it has no room for all {needed:,} rows. Pass `max_samples="
            f"{needed}` or more, if they fit in {MAX_BYTES >> 30} GiB; otherwise score fewer."
        )
        if string := metric._streaming_alternative():
            message += f' Our own "{string}" has no such limit.'
        explain_nan(metric, needed, message)


def can_reach_host(metric: Metric) -> bool:
    """Return whether the step can call NumPy.

    If not, warn, unless Keras will ask again at the end.
    """
    step = current_step()
    if not backend.can_call_host() and not (step and step.owns(root_of(metric))):
        message = (
            f"NaN in `{metric.name}`: XLA cannot reach the host. Ask for its value outside the "
            "compiled function, or pass `jit_compile=False`."
        )
        warn_once(metric, "xla", message, UndefinedMetricWarning)
    return backend.can_call_host()
