"""KerasTuner objectives."""

from typing import Any

from keras_metrics_ext.backend.types import Direction
from keras_metrics_ext.core.arguments import DIRECTION, TEXT, checked, refusal
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.core.keys import infer_direction


def objective(key: str, direction: Direction = None) -> Any:
    """Make a `keras_tuner.Objective` that knows whether higher or lower is better.

    Args:
        key: A key in History, such as "val_f1", "val_macro_f1" or "val_f1/low".
        direction: "max" or "min", for a key that has none, or a `name=` that no metric has yet.

    Returns:
        A `keras_tuner.Objective`.

    Example:

    ```python
    tuner = keras_tuner.RandomSearch(build_model, kme.objective("val_f1"))
    ```
    """
    direction = checked("direction", DIRECTION, direction) or infer_direction(
        checked("key", TEXT, key)
    )
    if direction is None:
        raise refusal("key", "one with a known direction, or come with `direction=`", key)
    return extra("keras_tuner", "keras-tuner").Objective(key, direction)
