"""A metric's members as they are saved in its config."""

from typing import Any

import keras

from keras_metrics_ext.core import references
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.metric import Metric


def saved_member(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [saved_member(item) for item in value]
    if isinstance(value, Metric):
        name = keras.saving.get_registered_name(type(value))
        return {"class_name": name, "config": value.get_config()}
    return references.saved(value) if callable(value) else value


def loaded_member(value: Any) -> Any:
    if isinstance(value, list):
        return [loaded_member(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "class_name" not in value:
        return references.loaded(value)
    # Only what is registered: a file must not be able to name a module to import.
    cls = keras.saving.get_registered_object(value["class_name"])
    if not (isinstance(cls, type) and issubclass(cls, Metric)):
        allowed = "a known metric; import the module that defines it before loading"
        raise refusal("class_name", allowed, value["class_name"])
    return cls.from_config(value["config"])
