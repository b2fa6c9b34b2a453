"""The data under review, and the scoring that the sections of a report share."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from keras_metrics_ext.core.arrays import Data, state_view_of
from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing.cells import CONFIDENCE
from keras_metrics_ext.drawing.tasks import PageTask, Sample
from keras_metrics_ext.evaluation.compare import Pairing
from keras_metrics_ext.evaluation.comparison import Comparison
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.evaluation.resampling import Resampler, Scored
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.pieces import pieces_of
from keras_metrics_ext.intervals.explanations import explain_missing


class Scores(NamedTuple):
    """A metric of each model, on the same resamples."""

    resampler: Resampler
    models: dict[str, Scored]

    def against_the_first(
        self, name: str, keys: Sequence[str], among: int
    ) -> dict[str, Comparison]:
        first = next(iter(self.models.values()))
        return Pairing(self.resampler, [first], [self.models[name]]).compare(keys, among)


@dataclasses.dataclass
class Review:
    y_true: Any
    models: dict[str, Any]
    sample_weight: Any
    x: Any
    task: PageTask
    # Arguments for each metric that takes them.
    shared: dict[str, Any]
    # By model; empty if none was given.
    thresholds: dict[str, Any]
    # How many classes or labels there are; 0 if the task has none.
    class_count: int = 0
    # `Bootstrap`'s arguments.
    resampling: dict[str, Any] = dataclasses.field(default_factory=dict)
    # What the sections have found, for the conclusion and `to_dict`.
    findings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def data(self) -> Data:
        return Data(self.y_true, self.sample_weight, self.x)

    @property
    def sample(self) -> Sample:
        return Sample(self.y_true, next(iter(self.models.values())), self.shared)

    def option_for(self, model: str, name: str) -> Any:
        """An argument that was given for all models or for this one."""
        return self.shared.get(name, getattr(notes_of(self.models[model]).convention, name))

    def metric_for(self, model: str, given: Any) -> Metric:
        own = {"threshold": self.thresholds[model]} if self.thresholds else {}
        return own_copy(given, **self.shared, **own)

    def scored(self, metric: Any, x: Any = None) -> Scores:
        data = self.data if x is None else self.data._replace(x=x)
        models = {}
        for name, y_pred in self.models.items():
            own = self.metric_for(name, metric)
            resampler = Resampler(data, own, confidence=CONFIDENCE, **self.resampling)
            models[name] = resampler.score(y_pred)
        return Scores(resampler, models)

    def values(self, metric: Any) -> dict[str, dict[str, float]]:
        """By model and key, with no intervals."""
        return {
            name: evaluate(
                self.metric_for(name, metric), self.y_true, y_pred, self.sample_weight, self.x
            )
            for name, y_pred in self.models.items()
        }

    def views(self, given: Any) -> Iterator[tuple[str, Any, list[Any]]]:
        """Each model's name, the metric, and its views; none for a model whose input is bad."""
        for name, y_pred in self.models.items():
            metric = self.metric_for(name, given)
            statistics = metric._statistics
            state_view = state_view_of(metric, self.data, y_pred)
            if not state_view.refusals(statistics[0]) and state_view.has_data(statistics[0]):
                yield name, metric, list(map(state_view.view, statistics))

    def rows(self, metric: Metric) -> Iterator[tuple[str, list[np.ndarray]]]:
        """Each model's labels, predictions and weights that count, as the metric reads them."""
        statistic = metric._statistics[0]
        for name, y_pred in self.models.items():
            call = self.data.call(y_pred)
            batches = [cast(Batch, statistic.read(piece, None)) for piece in pieces_of(call)]
            if any(count for batch in batches for count in batch.faults.values()):
                continue
            weights = (b.reducer.weighted(np.ones(b.y_pred.shape), b.known) for b in batches)
            parts = ((b.y_true, b.y_pred, w) for b, w in zip(batches, weights, strict=True))
            columns = list(map(np.concatenate, zip(*parts, strict=True)))
            if (counts := columns[2].all(axis=1)).any():
                yield name, [column[counts] for column in columns]


def warn_of_missing_intervals(models: Iterable[Scored], keys: Iterable[str]) -> None:
    keys = list(keys)
    for model in models:
        for sentence in explain_missing({key: model.estimates[key] for key in keys}):
            warnings.warn(sentence, UndefinedMetricWarning, stacklevel=2)
