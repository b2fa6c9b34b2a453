"""Between a model's steps, moves kept rows to the host before their buffer fills."""

from typing import Any

import keras

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.keras_hooks.phase import Phase
from keras_metrics_ext.state.row_store import RowStore


def after_execution(step: Phase, batch_count: int | None, returned: Any) -> Any:
    """`returned` is what Keras's function gave, which on JAX holds the variables' values."""
    steps = step.steps_per_execution or 1
    due = [
        accumulator
        for accumulator in step.layouts
        if isinstance(accumulator.store, RowStore) and accumulator.store.is_due_after(steps)
    ]
    if not due:
        return returned

    @on_host()
    def drain() -> None:
        for accumulator in due:
            accumulator.layout = step.layouts[accumulator]
            accumulator.store.drain(batch_count)

    if keras.backend.backend() != "jax":
        drain()
        return returned
    logs, (*others, values) = returned
    variables = step.model().metrics_variables  # type: ignore[union-attr]
    # A metric that the step made for itself has ended with it.
    due = [each for each in due if id(each.variables[0]) in set(map(id, variables))]
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        drain()
    return logs, (*others, list(map(scope.get_current_value, variables)))
