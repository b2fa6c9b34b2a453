"""The data under review, and the scoring that the sections of a report share."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_metrics_ext.compose.members import own_copy
from keras_metrics_ext.core.family import statistics_of
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.reporting.cells import (
    CONFIDENCE,
)
from keras_metrics_ext.uncertainty.explanations import explain_missing
from keras_metrics_ext.verdicts.evaluate import readout_of
from keras_metrics_ext.verdicts.resampling import Data, Resampler, Scored


@dataclasses.dataclass
class Review:
    y_true: np.ndarray
    models: dict[str, np.ndarray]
    sample_weight: Any
    x: Any
    task: str
    # Arguments for each metric that takes them.
    shared: dict[str, Any]
    # `Bootstrap`'s arguments.
    resampling: dict[str, Any]

    @property
    def has_scores(self) -> bool:
        return self.task != "regression" and "num_classes" not in self.shared

    def resampler(self, metric: Any, x: Any = None) -> Resampler:
        data = Data(self.y_true, self.sample_weight, self.x if x is None else x)
        return Resampler(data, metric, confidence=CONFIDENCE, **self.resampling)

    def scored(self, resampler: Resampler) -> dict[str, Scored]:
        return {name: resampler.score(y_pred) for name, y_pred in self.models.items()}

    def views(self, given: Any) -> Iterator[tuple[str, Any, list[Any]]]:
        """Each model's name, the metric, and its views; none for a model whose input is bad."""
        metric = own_copy(given, **self.shared)
        statistics = statistics_of(metric)
        for name, y_pred in self.models.items():
            readout = readout_of(metric, self.y_true, y_pred, self.sample_weight, self.x)
            if not readout.fault_counts(statistics[0]) and readout.has_data(statistics[-1]):
                yield name, metric, list(map(readout.view, statistics))


def warn_of_missing_intervals(models: Iterable[Scored], shown_as: dict[str, str]) -> None:
    """Of these keys, each under the name that the page shows."""
    for model in models:
        estimates = {name: model.estimates[key] for key, name in shown_as.items()}
        for sentence in explain_missing(estimates):
            warnings.warn(sentence, UndefinedMetricWarning, stacklevel=2)
