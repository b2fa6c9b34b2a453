"""The data under review, and the scoring that the sections of a report share."""

import dataclasses
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from keras_metrics_ext.core.arrays import Data, state_view_of
from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.tasks import PageTask, Sample
from keras_metrics_ext.evaluation.design import Design
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.evaluation.number_text import number_text, span_text
from keras_metrics_ext.evaluation.scoring import Scores, scored
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.pieces import pieces_of
from keras_metrics_ext.intervals.estimates import Estimate


@dataclasses.dataclass
class Review:
    y_true: Any
    models: dict[str, Any]
    sample_weight: Any
    x: Any
    task: PageTask
    # Arguments for each metric that takes them.
    shared: dict[str, Any]
    # Each model's threshold. It is empty if none was given.
    thresholds: dict[str, Any]
    # How many classes or labels there are; 0 if the task has none.
    class_count: int = 0
    design: Design = Design()
    # The design for the first metric, on which the conclusion rests.
    first_design: Design = Design()
    margin: float | None = None
    # By model, the runs after its first, which is the one in `models` and in pictures.
    further_runs: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    # The models' inputs and the side columns that the user asked to show. No others may appear.
    inputs: Any = None
    columns: dict[str, Any] = dataclasses.field(default_factory=dict)
    # What the sections have found, for the conclusion and `to_dict`.
    findings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def data(self) -> Data:
        return Data(self.y_true, self.sample_weight, self.x)

    @property
    def sample(self) -> Sample:
        return Sample(self.y_true, next(iter(self.models.values())), self.shared)

    def option_for(self, model: str, name: str) -> Any:
        """Return an argument that was given for all models or for this one."""
        return self.shared.get(name, getattr(notes_of(self.models[model]).convention, name))

    def metric_for(self, model: str, given: Any) -> Metric:
        own = {"threshold": self.thresholds[model]} if self.thresholds else {}
        return own_copy(given, **self.shared, **own)

    def scored(self, metric: Any, x: Any = None, design: Design | None = None) -> Scores:
        data = self.data if x is None else self.data._replace(x=x)
        runs = {name: [y, *self.further_runs.get(name, ())] for name, y in self.models.items()}
        return scored(lambda name: self.metric_for(name, metric), data, runs, design or self.design)

    def numbers_of(self, estimate: Estimate) -> dict[str, float]:
        low, high = estimate.ends(self.design.tail)
        return {"value": float(estimate.value), "low": float(low), "high": float(high)}

    def with_interval(self, estimate: Estimate) -> page.Cell:
        span = span_text(*estimate.ends(self.design.tail))
        return page.interval_cell(number_text(estimate.value), span)

    def values(self, metric: Any) -> dict[str, dict[str, float]]:
        """Return the values by model and key, without intervals."""
        return {
            name: evaluate(
                self.metric_for(name, metric), self.y_true, y_pred, self.sample_weight, self.x
            )
            for name, y_pred in self.models.items()
        }

    def views(self, given: Any) -> Iterator[tuple[str, Any, list[Any]]]:
        """Yield each model's name, the metric and its views.

        Skip a model whose input is invalid.
        """
        for name, y_pred in self.models.items():
            metric = self.metric_for(name, given)
            statistics = metric._statistics
            state_view = state_view_of(metric, self.data, y_pred)
            if not state_view.refusals(statistics[0]) and state_view.has_data(statistics[0]):
                yield name, metric, list(map(state_view.view, statistics))

    def rows(self, metric: Metric) -> Iterator[tuple[str, list[np.ndarray]]]:
        """Yield each model's counted labels, predictions and weights, as the metric reads them."""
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
