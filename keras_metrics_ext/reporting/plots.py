"""Pictures of the state that a metric holds."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing.pictures import Picture
from keras_metrics_ext.drawing.tasks import pictures_of
from keras_metrics_ext.reporting.groups import grouped_in, groups_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_metric(metric: Any, kind: str | None = None) -> "Figure":
    """Draw the state of a metric that was compiled or updated.

    Args:
        metric: A count, curve, calibration or detection metric, a wrapper of one, or any `ByGroup`.
        kind: "confusion_matrix", "per_class", "roc", "precision_recall", "net_benefit", "lift",
            "reliability" or "groups". By default, the one that suits the metric.

    Returns:
        A matplotlib figure.

    Example:

    >>> metric = ROCAUC()
    >>> metric.update_state([0, 1, 1, 0], [0.1, 0.9, 0.4, 0.6])
    >>> plot_metric(metric, "precision_recall").axes[0].get_title()
    'Precision-recall curve'
    """
    found: dict[str, Callable[[], Picture]] = {}
    for grouped in grouped_in(metric)[:1] if isinstance(metric, Metric) else []:
        found["groups"] = functools.partial(groups_picture, grouped)
    for leaf in leaves_of(metric) if isinstance(metric, Metric) else []:
        found |= {name: draw for name, draw in pictures_of(leaf).items() if name not in found}
    if not found:
        raise refusal(
            "metric", "an object such as ConfusionMatrix(), F1Score() or ROCAUC()", metric
        )
    if kind is not None and kind not in found:
        raise refusal("kind", f"one of {list(found)} for `{metric.name}`", kind)
    return found[kind or next(iter(found))]().figure(showable=True)
