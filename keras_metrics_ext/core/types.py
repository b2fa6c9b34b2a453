"""The types of constructor arguments, as a user may give them and as a metric keeps them."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, get_args, get_origin

Given = TypeVar("Given")
Kept = TypeVar("Kept")


class Argument(Generic[Given, Kept]):
    """An argument that is cleaned on its way in, as a list of names becomes a tuple.

    It exists for type checkers, which read a dataclass field of a descriptor's type that way.
    """

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: Any = None) -> Kept: ...

        def __set__(self, instance: object, value: Given | Kept) -> None: ...


Names: TypeAlias = Argument[Iterable[Any] | None, tuple[str, ...] | None]
Numbers: TypeAlias = Iterable[float]
Threshold: TypeAlias = Argument[float | Numbers | None, float | tuple[float, ...] | None]
Column: TypeAlias = str | int
IgnoreClass: TypeAlias = int | Iterable[int] | Literal["none"] | None
Task: TypeAlias = Literal["binary", "multiclass", "multilabel"]
ReportTask: TypeAlias = Literal[
    "binary",
    "multiclass",
    "multilabel",
    "regression",
    "masks",
    "instances",
    "images",
    "boxes",
    "sequences",
    "ranking",
    "forecast",
    "quantiles",
    "survival",
]
Average: TypeAlias = Literal["auto", "binary", "macro", "micro", "weighted", "samples"] | None
# A metric as an object, a class, a function or a string.
MetricLike: TypeAlias = str | Callable[..., Any]


def as_given(annotation: Any) -> Any:
    """Return an argument's type as `help` should show it."""
    return get_args(annotation)[0] if get_origin(annotation) is Argument else annotation
