"""Reads the History of one or several `fit` calls into columns, with a row for each epoch."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.core.keys import Key
from keras_metrics_ext.keras_hooks.compiled import ours_in
from keras_metrics_ext.keras_hooks.model_hooks import VALIDATION_FREQ

if TYPE_CHECKING:
    import pandas

# Set in the `attrs` of `history_table`'s result. A CSVLogger's epochs count from 0.
_COUNTS_FROM_ONE = "epochs count from 1"
_ALLOWED = (
    "a History, its dict or a CSVLogger frame with at least one epoch; a list of them for "
    "consecutive `fit` calls; or a dict of those for runs by name"
)


class Log(NamedTuple):
    """One run, which may consist of several `fit` calls."""

    epochs: np.ndarray
    # Each has a value for each epoch, which is NaN where nothing was logged.
    columns: dict[str, np.ndarray]
    # The directions and roles that the model's metrics give their keys, if the model is at hand.
    keys: dict[str, Key]
    # The first epoch of each `fit` call after the first one.
    starts: tuple[int, ...] = ()
    # An `Evaluator`'s history counts steps.
    unit: str = "epoch"


def _is_table(given: Any) -> bool:
    return hasattr(getattr(given, "history", given), "keys")


def _blank(like: np.ndarray, count: int) -> np.ndarray:
    return np.full((count, *like.shape[1:]), np.nan)


def _rows_of(key: str, count: int, numberings: list[np.ndarray], freq: Any) -> np.ndarray:
    """Find the epochs that a key's `count` values belong to, where some epochs have none.

    Args:
        key: For the message.
        count: How many values the key has.
        numberings: The numbers that `fit` may have given the epochs, counted from 1.
        freq: The `validation_freq` of that `fit`, if it is known.
    """

    def rows(epochs: np.ndarray, freq: Any) -> tuple[int, ...]:
        return tuple(np.flatnonzero(np.isin(epochs, freq) if np.ndim(freq) else epochs % freq == 0))

    found: set[tuple[int, ...]] = set()
    if key.startswith("val_"):
        if freq is not None and len(known := rows(numberings[0], freq)) == count:
            return np.array(known, int)
        found = {rows(own, freq) for own in numberings for freq in range(2, own[-1] + 1)}
        found = {own for own in found if len(own) == count}
    if count and len(found) != 1:
        raise ValueError(
            f"`{key}` has {count} value(s) for {len(numberings[0])} epochs, and the log does not "
            "say which epochs they belong to. Pass the History object that `fit` returned for a "
            "model with one of our metrics, or a CSVLogger file, or fill the other epochs with NaN."
        )
    return np.array(found.pop() if count else (), int)


def _read_fit(given: Any, last: int) -> Log:
    """Read one History or table. `last` is the run's last epoch before it."""
    table = getattr(given, "history", given)
    is_frame = hasattr(table, "columns")
    table = table.dropna(how="all") if is_frame else table
    try:
        columns = {str(key): np.asarray(table[key], "float64") for key in table.keys()}  # noqa: SIM118
        count = max(len(values) for key, values in columns.items() if key != "epoch")
    except (AttributeError, TypeError, ValueError):
        count = 0
    if not count:
        raise refusal("history", _ALLOWED, given)
    if "step" in columns and "loss" not in columns:
        columns.pop("epoch", None)
        return Log(columns.pop("step").astype(int), columns, {}, unit="step")
    stated = np.asarray(columns.pop("epoch", getattr(given, "epoch", ())), int)
    stated = stated + (not (is_frame and table.attrs.get(_COUNTS_FROM_ONE)))
    epochs = stated if len(stated) == count else np.arange(count) + 1
    # A plain dict does not say whether its `fit` had an `initial_epoch`.
    numberings = [epochs] if len(stated) == count else [epochs, epochs + last]
    for key, values in columns.items():
        if len(values) < count:
            rows = _rows_of(key, len(values), numberings, getattr(given, VALIDATION_FREQ, None))
            columns[key] = _blank(values, count)
            columns[key][rows] = values
    entries = ours_in(getattr(given, "model", None))
    return Log(epochs, columns, {name: key for e in entries for name, key in e.keys().items()})


def _read_run(given: Any) -> Log:
    """Join consecutive fits. Epochs whose numbers start again continue from the last one."""
    fits: list[Log] = []
    epochs: list[int] = []
    starts: list[int] = []
    for each in given if isinstance(given, list | tuple) and given else [given]:
        fit = _read_fit(each, epochs[-1] if epochs else 0)
        if fits and fit.unit != fits[0].unit:
            raise refusal("history", "logs by epoch or logs by step, and not both", given)
        fits.append(fit)
        # A CSV file that was appended to holds several fits.
        for own in np.split(fit.epochs, np.flatnonzero(np.diff(fit.epochs) <= 0) + 1):
            if epochs and own[0] <= epochs[-1]:
                own = own + epochs[-1] + (fit.unit == "epoch") * (1 - own[0])
            starts.append(int(own[0]))
            epochs += own.tolist()
    examples = {key: values for fit in fits for key, values in fit.columns.items()}
    columns = {
        key: np.concatenate([fit.columns.get(key, _blank(like, len(fit.epochs))) for fit in fits])
        for key, like in examples.items()
    }
    keys = {name: key for fit in fits for name, key in fit.keys.items()}
    return Log(np.array(epochs), columns, keys, tuple(starts[1:]), fits[0].unit)


def read_runs(history: Any) -> dict[Any, Log]:
    """Read anything that `history_table` takes. A single run has the name None."""
    if "run" in getattr(history, "columns", ()):
        by_run = history.groupby("run", sort=False)
        history = {name: rows.drop(columns="run") for name, rows in by_run}
        for rows in history.values():
            rows.attrs = by_run.obj.attrs

    def is_run(given: Any) -> bool:
        first = given[0] if isinstance(given, list | tuple) and given else given
        return _is_table(first) and not hasattr(first, "dtype")  # A pandas column has keys too.

    if isinstance(history, Mapping) and any(map(is_run, history.values())):
        return {name: _read_run(run) for name, run in history.items()}
    return {None: _read_run(history)}


def history_table(history: Mapping[Any, Any] | Sequence[Any] | Any) -> "pandas.DataFrame":
    """Put the History of one or several `fit` calls into a table with a row for each epoch.

    Args:
        history: What `fit` returned, its `.history`, an `Evaluator`'s `history`, or a CSVLogger
            file read by pandas. A list of those is consecutive `fit` calls, whose epochs continue.
            A dict of those, or of such lists, is several runs by name.

    Returns:
        A pandas table with the column `epoch`, counted from 1, and a column for each key. A key is
        NaN in an epoch that did not log it, such as one without validation. Several runs add the
        column `run`. An `Evaluator`'s history has `step` in place of `epoch`.

    Example:

    >>> frozen, tuned = {"loss": [0.9, 0.7]}, {"loss": [0.4], "f1": [0.8]}
    >>> history_table([frozen, tuned])
       epoch  loss   f1
    0      1   0.9  NaN
    1      2   0.7  NaN
    2      3   0.4  0.8
    """
    pandas = extra("pandas")
    runs = read_runs(history)
    tables = []
    for name, log in runs.items():
        columns = {key: x if x.ndim == 1 else list(x) for key, x in log.columns.items()}
        named = {} if list(runs) == [None] else {"run": [name] * len(log.epochs)}
        tables.append(pandas.DataFrame(named | {log.unit: log.epochs} | columns))
    table = pandas.concat(tables, ignore_index=True)
    table.attrs[_COUNTS_FROM_ONE] = True
    return table
