"""Arguments that are given once, for each metric that takes them."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict

from keras_metrics_ext.core.arguments import FLAG, checked, optional, refusal
from keras_metrics_ext.core.composite import MEMBER
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import Average, IgnoreClass, Task
from keras_metrics_ext.evaluation.runs import Runs
from keras_metrics_ext.inputs.annotated import annotated, notes_of
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.partitions import distinct_groups
from keras_metrics_ext.wrappers.by_group import ByGroup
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
    """The shared options, plus `task` and `threshold`, which the report treats differently."""

    task: Task | None
    threshold: float | Iterable[float] | None


def as_collection(metrics: Any, **shared: Any) -> Collection:
    is_one = isinstance(metrics, str) or callable(metrics)
    try:
        return Collection([metrics] if is_one else metrics, **shared)
    except ValueError as error:  # The user wrote no `Collection`.
        own = "metric" if is_one else "metrics"
        message = re.sub(r"\bmembers(?=[`=])", own, str(error))
        raise type(error)(message.replace("Collection has no", "No metric here has the")) from None


def with_options(metric: Any, shared: Mapping[str, Any]) -> Metric:
    """Copy one metric with these options. Refuse an option that nothing in it takes."""
    own = checked("metric", MEMBER, metric) if not shared else as_collection(metric, **shared)
    return own.members[0] if shared else own


def split_names(shared: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Take `class_names` out of the options.

    It also decodes words, so no metric needs to take it.
    """
    return shared.get("class_names"), {k: v for k, v in shared.items() if k != "class_names"}


def with_from_logits_by_model(
    models: Mapping[Any, Any], shared: Mapping[str, Any]
) -> tuple[dict[Any, Any], Any]:
    """Move a `from_logits` that is a dict by model onto each model's predictions."""
    flags = shared.get("from_logits")
    if not isinstance(flags, Mapping):
        return dict(models), shared
    if not flags.keys() <= models.keys():
        raise refusal("from_logits", f"by the names of the models, {list(models)}", flags)

    def told(y_pred: Any, flag: Any) -> Any:
        if isinstance(y_pred, Runs):
            return Runs(told(run, flag) for run in y_pred.predictions)
        y_pred = as_array(y_pred)
        flag = checked("from_logits", optional(FLAG), flag)
        return annotated(
            y_pred, convention=dataclasses.replace(notes_of(y_pred).convention, from_logits=flag)
        )

    others = {name: value for name, value in shared.items() if name != "from_logits"}
    return {
        name: told(y, flags[name]) if name in flags else y for name, y in models.items()
    }, others


def in_groups(collection: Collection, by: Any, x: Any) -> Collection:
    """Wrap each member in `ByGroup`, for the groups in the columns `by`."""
    if by is None:
        return collection
    is_several = isinstance(by, list | tuple)
    groups = [distinct_groups(x, column) for column in (by if is_several else [by])]
    return collection._rewrapped(lambda m: ByGroup(m, by, groups if is_several else groups[0]))
