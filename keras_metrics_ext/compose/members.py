"""Metrics as arguments of other metrics."""

from typing import Any, Self

import keras

from keras_metrics_ext.core import registry
from keras_metrics_ext.core.arguments import Rule, refusal
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.state import State


def _own_copy(given: Any) -> Metric:
    if isinstance(given, str):
        given = registry.strings.get(given)
    if registry.is_function(given):
        return registry.instantiate(given)
    if isinstance(given, type) and issubclass(given, Metric):
        return given()
    if isinstance(given, Metric):
        return given.changed()
    raise ValueError


MEMBER = Rule("a metric of keras_metrics_ext, as an object, a function or a string", _own_copy)


def _saved(value: Any) -> Any:
    if isinstance(value, list):
        return [_saved(item) for item in value]
    if not isinstance(value, Metric):
        return value
    return {
        "class_name": keras.saving.get_registered_name(type(value)),
        "config": value.get_config(),
    }


def _loaded(value: Any) -> Any:
    if isinstance(value, list):
        return [_loaded(item) for item in value]
    if not isinstance(value, dict):
        return value
    # Only what is registered: a file must not be able to name a module to import.
    cls = keras.saving.get_registered_object(value["class_name"])
    if not (isinstance(cls, type) and issubclass(cls, Metric)):
        allowed = "a known metric; import the module that defines it before loading"
        raise refusal("class_name", allowed, value["class_name"])
    return cls.from_config(value["config"])


class Composite(Metric):
    """A metric that holds copies of other metrics."""

    def get_config(self) -> dict[str, Any]:
        return {name: _saved(value) for name, value in super().get_config().items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: _loaded(value) for name, value in config.items()})

    @property
    def logs_dict(self) -> bool:
        return True

    def sharers(self) -> tuple[Metric, ...]:
        """The members that read this metric's state."""
        return ()

    def use_state(self, state: State) -> None:
        super().use_state(state)
        for member in self.sharers():
            member.use_state(state)

    def leaves(self) -> list[Metric]:
        return [leaf for member in self.sharers() for leaf in member.leaves()] or [self]


def merged(owner: str, results: list[dict[str, Any]]) -> dict[str, Any]:
    """The union of dicts of keys, which must not overlap."""
    union: dict[str, Any] = {}
    for result in results:
        if twice := union.keys() & result.keys():
            raise ValueError(
                f"`{owner}` would log a key twice. Give each metric its own `name=`. "
                f"Received: {sorted(twice)}"
            )
        union |= result
    return union
