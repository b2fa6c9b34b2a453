"""Labels and predictions that are sure to line up, with methods to score, compare and
report them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import keras
import numpy as np

from keras_metrics_ext.backend.processes import other_processes
from keras_metrics_ext.core.arguments import (
    CALLABLE,
    FLAG,
    NOT_NEGATIVE,
    checked,
    integer,
    optional,
    refusal,
)
from keras_metrics_ext.core.arrays import Data, prepared
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.core.family import descendants_of
from keras_metrics_ext.core.types import Column, MetricLike
from keras_metrics_ext.drawing.page import Page
from keras_metrics_ext.evaluation.by_example import values_by_example, worst_first
from keras_metrics_ext.evaluation.compare import all_pairs, compared, scored_for_key
from keras_metrics_ext.evaluation.comparison import Comparison
from keras_metrics_ext.evaluation.design import Design, Folding
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.evaluation.options import (
    MetricOptions,
    as_collection,
    in_groups,
    split_names,
    with_from_logits_by_model,
)
from keras_metrics_ext.evaluation.runs import Runs, runs_of
from keras_metrics_ext.evaluation.scoring import Scores, scored_as_given
from keras_metrics_ext.evaluation.table import Table
from keras_metrics_ext.evaluation.tables import table_of_pairs, table_of_values
from keras_metrics_ext.inputs.annotated import is_one_prediction
from keras_metrics_ext.inputs.pieces import length_of
from keras_metrics_ext.inputs.side_columns import side_columns
from keras_metrics_ext.inputs.tables import row_names
from keras_metrics_ext.keras_hooks.data_sets import sharding_sampler
from keras_metrics_ext.models.batches import Batches
from keras_metrics_ext.models.compiled_metrics import CompiledMetrics, compiled_metrics
from keras_metrics_ext.models.forward import settled
from keras_metrics_ext.models.gathering import gather
from keras_metrics_ext.models.joining import joined_shares, meet_the_others
from keras_metrics_ext.models.shares import OwnShare
from keras_metrics_ext.reporting.report import COMPILED, FOLDS, INDEX, report
from keras_metrics_ext.wrappers.by_group import ByGroup

if TYPE_CHECKING:
    import pandas

MAX_BYTES = 2**32


def _is_by_model(y_pred: Any) -> bool:
    return isinstance(y_pred, Mapping) and not is_one_prediction(y_pred)


def _first_besides(names: Sequence[Any], taken: Any) -> Any:
    others = [name for name in names if name not in keras.tree.flatten([taken])]
    if not others:
        raise refusal("a", "the name of a model that is not on the other side", taken)
    return others[0]


class Predictions:
    """One or several models' predictions of a data set. `predictions` makes them from models.

    >>> found = Predictions([0, 1, 1], {"old": [0.2, 0.4, 0.9], "new": [0.1, 0.7, 0.8]})
    >>> found.evaluate("recall")
    {'old': {'recall': 0.5}, 'new': {'recall': 1.0}}

    Attributes:
        y_true: The labels or targets.
        y_pred: The predictions, or a dict of them by the models' names. They carry their mask,
            and what their model's loss says of them.
            If batches differed in length, they and the labels are sequences of examples.
        sample_weight: The weights, or None.
        x: A dict or table of side columns, or None.
        index: The rows' own names, if they came with a pandas index; or None.
        inputs: The texts, images or series that the models were given, or None.
            `report(inputs=True)` shows them.
    """

    _folds: Folding | None = None
    # Each model's compiled metrics, if `predictions` ran the model.
    _compiled: Mapping[str, CompiledMetrics] = {}

    def __init__(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, x: Any = None, inputs: Any = None
    ) -> None:
        self.y_true = y_true
        self.y_pred = y_pred
        self.sample_weight = sample_weight
        self.x = x
        self.inputs = inputs
        self.index = row_names(y_true, x, y_pred)
        lengths = {name: length_of(runs_of(own)[0]) for name, own in self._models.items()}
        if set(lengths.values()) != {len(self)}:
            raise refusal("y_pred", f"a prediction for each of {len(self):,} examples", lengths)

    def __len__(self) -> int:
        return length_of(self.y_true)

    def __repr__(self) -> str:
        return f"<Predictions of {len(self):,} examples by {', '.join(map(str, self._models))}>"

    @property
    def _models(self) -> Mapping[str, Any]:
        return self.y_pred if _is_by_model(self.y_pred) else {"model": self.y_pred}

    def evaluate(
        self,
        metrics: Iterable[MetricLike] | MetricLike,
        by: Column | Sequence[Column] | None = None,
        **shared: Unpack[MetricOptions],
    ) -> dict[str, Any]:
        """Compute metrics as `kme.evaluate` does.

        For several models, return a dict by model name.
        """
        metrics = metrics if isinstance(metrics, str) or callable(metrics) else list(metrics)
        found = self._evaluated(metrics, by, shared)
        return found if _is_by_model(self.y_pred) else found["model"]

    def _evaluated(self, metrics: Any, by: Any, shared: Mapping[str, Any]) -> dict[str, Any]:
        models, shared = with_from_logits_by_model(self._models, shared)
        given = {"sample_weight": self.sample_weight, "x": self.x, "by": by, **shared}
        found = {}
        for name, y_pred in models.items():
            first, *others = runs = [
                evaluate(metrics, self.y_true, y, **given) for y in runs_of(y_pred)
            ]
            found[name] = (
                {k: float(np.mean([run[k] for run in runs])) for k in first} if others else first
            )
        return found

    def _taken_from(self, options: Mapping[str, Any]) -> tuple[Data, Design, dict[str, Any]]:
        """Return the data and the design that a user's options mean, and the rest of those."""
        design, rest = Design.taken_from(options, folds=self._folds)
        data = Data(
            self.y_true, rest.pop("sample_weight", self.sample_weight), rest.pop("x", self.x)
        )
        return data, design, rest

    def _require_two(self, method: str) -> None:
        if len(self._models) < 2:
            raise ValueError(
                f'`{method}` needs two models, as in `predictions({{"old": a, "new": b}}, data)`. '
                "Received: one"
            )

    def _scores(self, metrics: Any, by: Any, options: Mapping[str, Any]) -> tuple[Scores, Any, Any]:
        """Return the scores, the groups' names, and the class names that the data gave."""
        data, design, shared = self._taken_from(options)
        models, shared = with_from_logits_by_model(self._models, shared)
        names, shared = split_names(shared)
        collection = in_groups(as_collection(metrics, **shared), by, data.x)
        scores, names = scored_as_given(collection, data, models, design, {"class_names": names})
        grouped = (each for each in descendants_of(collection) if isinstance(each, ByGroup))
        return scores, () if by is None else next(grouped).group_names, names

    def table(
        self,
        metrics: Iterable[MetricLike] | MetricLike,
        by: Column | Sequence[Column] | None = None,
        confidence: float = 0.95,
        **options: Any,
    ) -> Table:
        """Make a table of models by metrics, with each value's interval and the best value in bold.

        Args:
            metrics: Ours.
            by: A kept column, or a list of them. Each of its groups then has rows too, and the
                frame a column `group`, in which all the data is "(all)".
            confidence: How often an interval should hold the true value.
            **options: Those of `compare`, such as `cluster=`, `method=` or `from_logits=`.
        """
        scores, groups, _ = self._scores(metrics, by, options | {"confidence": confidence})
        return table_of_values(scores, groups)

    def compare_all(self, metric: MetricLike, **options: Any) -> Table:
        """Compare each model with each later one, with Holm's adjustment and `compare`'s
        options.
        """
        self._require_two("compare_all")
        data, design, options = self._taken_from(options)
        margin = checked("margin", optional(NOT_NEGATIVE), options.pop("margin", None))
        return table_of_pairs(
            all_pairs(*scored_for_key(metric, data, self._models, design, **options), margin)
        )

    def _side(self, models: Mapping[Any, Any], role: str, names: Any) -> Any:
        is_one = not isinstance(names, list | tuple)
        chosen = [names] if is_one else list(names)
        if not set(chosen) <= self._models.keys():
            raise refusal(role, f"one of the models {list(self._models)}, or a list of them", names)
        sides = [models[name] for name in chosen]
        return sides[0] if is_one else Runs(sides)

    def compare(
        self,
        metric: MetricLike,
        a: str | Sequence[str] | None = None,
        b: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Comparison:
        """Compare two models as `kme.compare` does, with the same options.

        Args:
            metric: One of ours.
            a: The name of the model to beat; by default the first. A list names several `Runs`.
            b: That of the other; by default the last.
            **options: Such as `margin=`, `cluster=` or `from_logits=`.
        """
        names = list(self._models)
        self._require_two("compare")
        a = _first_besides(names, b) if a is None else a
        b = _first_besides(names[::-1], a) if b is None else b
        models, options = with_from_logits_by_model(self._models, options)
        data, design, options = self._taken_from(options)
        sides = self._side(models, "a", a), self._side(models, "b", b)
        found = compared(metric, data, *sides, design, **options)
        return found.between(*("/".join(map(str, keras.tree.flatten(x))) for x in (a, b)))

    def report(
        self, metrics: Iterable[MetricLike] | MetricLike | None = None, **options: Any
    ) -> Page:
        """Make the page of `kme.report`, which takes the same options, such as `by=` or `task=`.

        Without `metrics`, the page starts with our metrics that the first model was compiled with,
        and uses their class names.

        The page shows no input and no side column unless you ask. `inputs=True` shows the texts,
        images or series that `predictions` kept, and `columns=` names the kept columns to show.
        """
        if options.get("inputs") is True:
            options["inputs"] = self.inputs
        first = self._compiled.get(next(iter(self._models)), CompiledMetrics())
        said = dict(first.options) if metrics is None else {}
        flags = {name: own.options.get("from_logits") for name, own in self._compiled.items()}
        said["from_logits"] = {
            str(m): flag for m, flag in flags.items() if flag is not None
        } or None
        given: Any = {"sample_weight": self.sample_weight, "x": self.x} | said | options
        hidden: Any = {FOLDS: self._folds, INDEX: self.index, COMPILED: first.metrics}
        return report(self.y_true, self._models, metrics, **given, **hidden)

    def _scored(self, metrics: Any, shared: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the metrics as a collection, and by model and key each example's value."""
        models, shared = with_from_logits_by_model(self._models, shared)
        names, options = split_names(shared)
        data = Data(self.y_true, self.sample_weight, self.x)
        collection, data, predictions, _ = prepared(
            as_collection(metrics, **options), data, list(models.values()), names
        )
        values = (values_by_example(collection, data, y_pred) for y_pred in predictions)
        return collection, dict(zip(models, values, strict=True))

    def _table(self, values: Mapping[str, Mapping[str, np.ndarray]]) -> "pandas.DataFrame":
        columns = side_columns(self.x)
        for model, by_key in values.items():
            prefix = f"{model}/" if _is_by_model(self.y_pred) else ""
            if taken := {prefix + key for key in by_key} & columns.keys():
                raise refusal("metric", "one whose `name=` is no kept column's", sorted(taken))
            columns |= {prefix + key: own for key, own in by_key.items()}
        return extra("pandas").DataFrame(columns, self.index)

    def by_example(
        self, metric: Iterable[MetricLike] | MetricLike, **shared: Unpack[MetricOptions]
    ) -> "pandas.DataFrame":
        """Return a table with a row for each example: the kept columns, and then one for each key.

        Rows have the data's own index, or else their places. A value is NaN where an example has
        none. With several models, a key starts with the model's name, as in `new/dice`.

        Args:
            metric: One or several that have a value for one example, such as a loss, an image's
                Dice or a sentence's error rate.
            **shared: Arguments for each metric that takes them.
        """
        return self._table(self._scored(metric, shared)[1])

    def worst(
        self, metric: MetricLike, n: int = 20, **shared: Unpack[MetricOptions]
    ) -> "pandas.DataFrame":
        """Return the `n` worst rows of `by_example` for the last model.

        A metric that has only parts, such as one for each class, goes by their mean.
        """
        count = checked("n", integer(1), n)
        collection, values = self._scored([metric], shared)
        rows = worst_first(collection.members[0], list(values.values())[-1], count)
        return self._table(values).iloc[rows]


def _as_predictions(model: Any, output: str | int | None, found: dict[str, Any]) -> Predictions:
    models = model if isinstance(model, Mapping) else {"model": model}
    data = Data(found["y_true"], found["sample_weight"], found["x"] or None)
    by_name = {
        name: settled(models[name], output, data, y_pred)
        for name, y_pred in found["y_pred"].items()
    }
    y_pred = by_name if isinstance(model, Mapping) else by_name["model"]
    return Predictions(data.y_true, y_pred, data.sample_weight, data.x, found["inputs"])


@overload
def predictions(
    model: Any,
    data: Any,
    keep: Column | Iterable[Column] = (),
    predict: Callable[..., Any] | None = None,
    output: str | int | None = None,
    *,
    batch_size: int = 32,
    steps: int | None = None,
    max_bytes: int = MAX_BYTES,
    verbose: Literal["auto", 0, 1, 2] = "auto",
    across_processes: bool | None = None,
) -> Predictions: ...


@overload
def predictions(
    model: Any,
    data: Any,
    keep: Column | Iterable[Column] = (),
    predict: Callable[..., Any] | None = None,
    *,
    output: list[Any],
    batch_size: int = 32,
    steps: int | None = None,
    max_bytes: int = MAX_BYTES,
    verbose: Literal["auto", 0, 1, 2] = "auto",
    across_processes: bool | None = None,
) -> dict[Any, Predictions]: ...


def predictions(
    model: Any,
    data: Any,
    keep: Column | Iterable[Column] = (),
    predict: Callable[..., Any] | None = None,
    output: str | int | list[Any] | None = None,
    *,
    batch_size: int = 32,
    steps: int | None = None,
    max_bytes: int = MAX_BYTES,
    verbose: Literal["auto", 0, 1, 2] = "auto",
    across_processes: bool | None = None,
) -> Predictions | dict[Any, Predictions]:
    """Gather labels and predictions in one pass over `data`, so they line up even if it shuffles.

    Args:
        model: A Keras model, or a dict of them by name. All see each batch.
        data: `(x, y)` or `(x, y, sample_weight)` as arrays, or a `tf.data.Dataset`, a `PyDataset`,
            a `DataLoader` or a generator of such batches. A keras-hub task takes what its own
            `evaluate` does, such as raw text.
        keep: Side columns to keep, such as ids and groups: keys of a dict `x`, or column numbers.
            They may be strings, and the model need not read them.
        predict: `predict(model, x)` or `predict(x)` decodes or generates a batch's predictions.
        output: The name or index of the output to keep, in a multi-output model. With a list of
            them, the result is a dict of `Predictions` by output, from one pass.
        batch_size: For `data` that is arrays.
        steps: How many batches to take; by default all.
        max_bytes: How much may be kept. More is refused as soon as that can be seen.
        verbose: 0 for silence, 1 for a progress bar, 2 for one line at the end.
        across_processes: Whether to join every process's share, in which rows that a sampler
            repeats, and data that several were given, count once. By default it does if a sampler
            shards `data`. It waits a minute for the others to start, or with True ten.

    Returns:
        A `Predictions`, or a dict of them by output if `output` is a list.

    Example:

    ```python
    found = kme.predictions({"old": old_model, "new": new_model}, test_data)
    print(found.compare("f1"))
    found.report().save("report.html")
    ```
    """
    models = model if isinstance(model, Mapping) else {"model": model}
    predict = checked("predict", optional(CALLABLE), predict)
    if not models or not (predict or all(hasattr(m, "predict_on_batch") for m in models.values())):
        raise refusal("model", "a Keras model or a dict of them, unless `predict` is given", model)
    columns = [keep] if isinstance(keep, str | int) else list(keep)
    batches = Batches(data, batch_size, steps)
    most = checked("max_bytes", integer(1), max_bytes)
    is_asked = checked("across_processes", optional(FLAG), across_processes)
    joins = sharding_sampler(data) is not None if is_asked is None else is_asked
    processes = other_processes() if joins else None
    key = meet_the_others(processes, bool(is_asked)) if processes else ""
    share = OwnShare(data, batches) if processes else None
    verbose = 1 if verbose == "auto" else verbose
    outputs = list(output) if isinstance(output, list | tuple) else [output]
    if not outputs:
        raise refusal("output", "a name or a place, or a list of them", output)
    gathered = gather(models, batches, share, columns, predict, outputs, most, verbose)
    by_output = {}
    for place, (own, found) in enumerate(zip(outputs, gathered, strict=True)):
        if processes and share:
            found = joined_shares(processes, f"{key}/{place}", share, found)
        if found is None:
            raise ValueError("`data` is empty: it gave no batch.")
        made = by_output[own] = _as_predictions(model, own, found)
        if predict is None:  # Otherwise the compiled metrics are for other predictions than these.
            made._compiled = {name: compiled_metrics(each, own) for name, each in models.items()}
        made.index = None if processes or batches.index is None else batches.index[: len(made)]
    return by_output if isinstance(output, list | tuple) else made
