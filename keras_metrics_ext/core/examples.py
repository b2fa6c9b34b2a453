"""A batch, summarized for each of its examples apart."""

from typing import Any, NamedTuple

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.axes import Examples, at_positions
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import share


def each_apart(batch: Batch) -> Batch:
    """Prepare the batch so that each example is summarized separately, along a first axis."""
    reducer = batch.reducer.changed(axes=Examples.of(batch.reducer.shape))
    if reducer.weights is not None:
        # An example's own weight counts in the mean, and must not count inside it too.
        own = at_positions(reducer.shape, reducer.of_examples().weights)
        own = own if len(reducer.weights.shape) == 1 else ops.expand_dims(own, 1)
        reducer = reducer.changed(weights=share(reducer.weights, own))
    return batch.changed(reducer=reducer)


def views_by_example(metric: Metric, batch: Batch) -> list[Any]:
    """Return the views of the metric's statistics, each with a first axis of examples."""
    apart = each_apart(batch)
    return [
        None if each.stands_in else each.view(each.layout(batch), each.summarize(apart))
        for each in metric._statistics
    ]


class ClassValues(NamedTuple):
    """Each is `(examples, classes)`."""

    values: Tensor
    # The weight of the class in the labels, and whether it is in them or in the predictions.
    support: Tensor
    present: Tensor


class HasClasses:
    """A metric whose value may be an average over classes, which `PerExample` takes last."""

    def class_average(self, layout: Layout) -> str | None:
        """Return how classes are combined: "whole" if there is no value per class, None if not at
        all.
        """
        return "whole"

    def class_values(self, layout: Layout, *views: Any) -> ClassValues:
        raise NotImplementedError

    def part_names(self, layout: Layout, count: int) -> list[str]:
        raise NotImplementedError
