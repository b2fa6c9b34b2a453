"""Type names shared by the package."""

from typing import Any, Literal, TypeAlias

# A tensor of the active backend; the three share no base class.
Tensor: TypeAlias = Any
# A static shape: an axis is None where TensorFlow only knows it at run time.
Shape: TypeAlias = tuple[int | None, ...]
Direction: TypeAlias = Literal["max", "min"] | None

NAN = float("nan")
INF = float("inf")
FLOAT_MAX = 3.4e38
