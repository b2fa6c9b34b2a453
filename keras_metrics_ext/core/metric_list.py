"""The metrics that one `compile` call gave to one output, which are always fed together."""

from collections.abc import Sequence
from typing import Any

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.core.composite import overrides_keras_methods
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_of_ambiguities
from keras_metrics_ext.core.results import current_results
from keras_metrics_ext.state.metric_state import MetricState, SharedReadings
from keras_metrics_ext.state.step import call_of, current_step


class MetricList:
    """Reads each batch once for all our metrics in a list, and gives each of them a new state.

    The states belong to the list, so nothing that a metric saw before can reach this model's logs.
    A metric object that is in the lists of two models shows the state of the one that ran last.

    Args:
        metrics: Ours and Keras's.
        prefix: Goes before the names of the variables, to make them unique in the model.
        shares: Whether equal statistics may be stored once. A custom step may update one of the
            metrics alone, and JAX needs the variables for that before the step is traced.
    """

    def __init__(self, metrics: Sequence[Any], prefix: str, shares: bool) -> None:
        self.metrics = list(metrics)
        ours = [metric for metric in metrics if isinstance(metric, Metric)]
        self._states = {id(metric): MetricState(prefix + metric.name) for metric in ours}
        self._ours = ours
        # Any other metric has code of its own, which must be called.
        self._plain = [metric for metric in ours if not overrides_keras_methods(metric)]
        self._others = [m for m in metrics if not any(m is plain for plain in self._plain)]
        self._shared = SharedReadings(f"{prefix}metrics") if shares and self._plain else None
        self._statistics = list(dict.fromkeys(s for m in self._plain for s in m._statistics))
        for metric in self._plain if self._shared else ():
            self._states[id(metric)].share(self._shared, metric._statistics)  # type: ignore[arg-type]
        self.activate()

    def activate(self) -> None:
        """Point each metric at the state that it has in this list."""
        for metric in self._ours:
            vars(metric)["_state"] = self._states[id(metric)]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        self.activate()
        for metric in self._others:
            metric.update_state(y_true, y_pred, sample_weight=sample_weight)
        if self._plain:
            device.run(self._update, y_true, y_pred, sample_weight)

    def _update(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        call = call_of(y_true, y_pred, sample_weight, None)
        call.courier = step.courier if (step := current_step()) else None
        with on_host(self._plain[0]._state.takes_on_host(call)):
            if self._shared:
                self._shared.update(self._statistics, call)
            for metric in () if self._shared else self._plain:
                metric._state.own.update(metric._statistics, call)
        for metric in self._plain:
            warn_of_ambiguities(metric, self._shared or metric._state.own)

    def reset_state(self) -> None:
        self.activate()
        for metric in self._others:
            metric.reset_state()
        for metric in self._plain:
            metric._state.staleness = None
            metric._state.own.reset(metric._statistics)
        if self._shared:
            self._shared.reset(self._statistics)

    def results(self) -> list[Any]:
        """Return each metric's `result()`."""
        self.activate()
        together = [m for m in self._plain if self._shared and len(m._state.parts) == 1]
        found = device.run(current_results, together) if together else []
        by_id = dict(zip(map(id, together), found, strict=True))
        return [by_id[id(m)] if id(m) in by_id else m.result() for m in self.metrics]
