"""An `Evaluator`'s metrics, in which strings mean what they mean in `compile`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.core.arguments import checked, list_of
from keras_metrics_ext.core.family import pinned, restart
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.gate import holds_names
from keras_metrics_ext.keras_hooks import keras_strings, look_up
from keras_metrics_ext.keras_hooks.outputs import loss_of_output
from keras_metrics_ext.wrappers.collection import Collection
from keras_metrics_ext.wrappers.foreign import ANY_METRIC, Foreign


def _is_shared(given: Any) -> bool:
    return look_up.means_keras_own(given) and keras_strings.is_shared(given)


def _as_in_compile(given: Any) -> Any:
    """Resolve one of Keras's strings, as far as that can be done before the first batch."""
    if _is_shared(given):
        return keras_strings.ours_for(given)
    if not look_up.means_keras_own(given):
        return given
    metric = keras.metrics.get(given)
    metric.name = given
    return metric


class ScoredMetrics(Collection):
    """A collection that makes no variables, which a strategy or a distribution would spread."""

    _is_for_validation = True

    def __init__(self, given: Sequence[MetricLike]) -> None:
        resolved = list(map(_as_in_compile, given))
        super().__init__(checked("metrics", list_of(ANY_METRIC, "a list of metrics"), resolved))
        self._strings = tuple(each if isinstance(each, str) else "" for each in given)
        # The loss for which the strings were last resolved.
        self._resolved_for: tuple[Any, ...] = ()
        restart(self, self.members)

    def start_over(self, model: Any, output: str | int | None, call: Call) -> None:
        """Forget everything, and resolve Keras's strings for this model and its first batch."""
        members = list(self.members)
        loss = loss_of_output(model, output)
        places = [place for place, string in enumerate(self._strings) if _is_shared(string)]
        is_resolved = self._resolved_for and self._resolved_for[0] is loss
        if (
            places
            and not is_resolved
            and all(hasattr(y, "shape") for y in (call.y_true, call.y_pred))
        ):
            vars(self)["_resolved_for"] = (loss,)
            made = [keras_strings.keras_metric_for(self._strings[place], call) for place in places]
            beside = [each for place, each in enumerate(members) if place not in places]
            if holds_names(np.asarray(call.y_true[:1])):  # Only their shape matters here.
                call = call.changed(y_true=np.zeros(call.y_true.shape))
            found = keras_strings.in_place_of(made, beside, loss, call, "f1" in self._strings)
            for place, metric in zip(places, found, strict=True):
                members[place] = metric if isinstance(metric, Metric) else Foreign(metric)
        restart(self, members)
        for member in members:
            keras_own = getattr(member, "keras_own", getattr(member, "held", None))
            if keras_own is not None:
                keras_own.reset_state()

    def __getitem__(self, name: str) -> Metric:
        member = super().__getitem__(name)
        return pinned(member.metric) if isinstance(member, keras_strings.InPlaceOfKeras) else member
