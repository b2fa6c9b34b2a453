"""Arguments that are given once, for each metric that takes them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict

from keras_metrics_ext.core.arguments import checked
from keras_metrics_ext.core.composite import MEMBER
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import Average, IgnoreClass, Task
from keras_metrics_ext.wrappers.collection import Collection


class SharedOptions(TypedDict, total=False):
    alpha: float | Iterable[float] | None
    average: Average
    axis: int | None
    box_format: Literal["xyxy", "yxyx", "xywh", "center_xywh"]
    class_id: int | None
    class_names: Iterable[Any] | None
    ctc_blank: int | None
    detokenize: Callable[[Any], str] | None
    end_id: int | None
    from_ids: bool
    from_logits: bool | Mapping[Any, bool | None] | None
    ignore_class: IgnoreClass
    ignore_nan: bool
    k: int | Literal["r"] | Iterable[int | Literal["r"]] | None
    labels: Iterable[int] | None
    max_detections: int
    max_samples: int | None
    max_value: float
    multioutput: str | Iterable[float] | None
    num_classes: int | None
    output_names: Iterable[Any] | None
    pad_id: int | None
    predicts: Literal["risk", "time"]
    scale: float | str
    spacing: float | Iterable[float] | str
    special_ids: Iterable[int] | None
    tags: Iterable[str]
    teacher_forced: bool | None
    value_range: Iterable[float] | None
    zero_division: float


class MetricOptions(SharedOptions, total=False):
    """With the two that mean more to the page."""

    task: Task | None
    threshold: float | Iterable[float] | None


def as_collection(metrics: Any, **shared: Any) -> Collection:
    is_one = isinstance(metrics, str) or callable(metrics)
    return Collection([metrics] if is_one else metrics, **shared)


def with_options(metric: Any, shared: Mapping[str, Any]) -> Metric:
    """A copy of one metric. An option that nothing in it takes is refused."""
    own = checked("metric", MEMBER, metric) if not shared else as_collection([metric], **shared)
    return own.members[0] if shared else own
