"""Each of Keras's losses for classes, with each layout: History is right with no option."""

import inspect
import re
from typing import NamedTuple

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

from tests.support.helpers import BACKEND, Echo, assert_close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
LOSSES = keras.losses


class Layout(NamedTuple):
    y_true: np.ndarray
    logits: np.ndarray
    squashing: str


def _classes(*shape):
    logits = RNG.normal(size=shape).astype("float32")
    return (logits + RNG.normal(size=shape)).argmax(-1), logits


def _flags(*shape):
    logits = RNG.normal(size=shape).astype("float32")
    return (logits + RNG.normal(size=shape) > 0) * 1, logits


def _one_hot(ids, logits):
    return np.eye(logits.shape[-1], dtype="float32")[ids], logits


LAYOUTS = {
    "one unit": Layout(*_flags(64, 1), "sigmoid"),
    "a unit at each position": Layout(*_flags(64, 5, 1), "sigmoid"),
    "several labels": Layout(*_flags(64, 3), "sigmoid"),
    "two ids": Layout(*_classes(64, 2), "softmax"),
    "ids": Layout(*_classes(64, 4), "softmax"),
    "ids at each position": Layout(*_classes(64, 5, 4), "softmax"),
    "one-hot": Layout(*_one_hot(*_classes(64, 4)), "softmax"),
    "one-hot at each position": Layout(*_one_hot(*_classes(64, 5, 4)), "softmax"),
}
BY_UNIT = ("one unit", "a unit at each position", "several labels")
SPARSE = ("two ids", "ids", "ids at each position")
DENSE = ("one-hot", "one-hot at each position")
# By the function's name: its class, its layouts, and whether it takes logits.
KNOWN = {
    "binary_crossentropy": ("BinaryCrossentropy", BY_UNIT, True),
    "binary_focal_crossentropy": ("BinaryFocalCrossentropy", BY_UNIT, True),
    "dice": ("Dice", BY_UNIT, False),
    "tversky": ("Tversky", BY_UNIT, False),
    "hinge": ("Hinge", BY_UNIT, False),
    "squared_hinge": ("SquaredHinge", BY_UNIT, False),
    "sparse_categorical_crossentropy": ("SparseCategoricalCrossentropy", SPARSE, True),
    "sparse_categorical_focal_crossentropy": ("SparseCategoricalFocalCrossentropy", SPARSE, True),
    "categorical_generalized_cross_entropy": (
        "CategoricalGeneralizedCrossEntropy",
        ("ids",),
        False,
    ),
    "categorical_crossentropy": ("CategoricalCrossentropy", DENSE, True),
    "categorical_focal_crossentropy": ("CategoricalFocalCrossentropy", DENSE, True),
    "categorical_hinge": ("CategoricalHinge", DENSE, False),
    "kl_divergence": ("KLDivergence", DENSE, False),
}


class Output(NamedTuple):
    label: str
    loss: object
    layout: Layout
    is_squashed: bool
    ignored: int | None = None


def outputs_for(name):
    class_name, layouts, takes_logits = KNOWN[name]
    cls, function = getattr(LOSSES, class_name), getattr(LOSSES, name, None)
    is_hinge = "hinge" in name
    for place, layout in enumerate(map(LAYOUTS.get, layouts)):
        if is_hinge and layout.squashing == "sigmoid" and place:
            layout = layout._replace(y_true=2 * layout.y_true - 1)
        yield Output("object", cls(), layout, not is_hinge)
        if "generalized" not in name:  # Its function has no default for `q`.
            yield Output("string", name, layout, not is_hinge)
            yield Output("function", function, layout, not is_hinge)
        if takes_logits:
            yield Output("logits", cls(from_logits=True), layout, False)
        if "ignore_class" in inspect.signature(cls).parameters and layout.logits.shape[-1] > 2:
            for ignored, from_logits in ((0, True), (-100, False)):
                y_true = layout.y_true.copy()
                y_true.flat[::5] = ignored
                loss = cls(from_logits=from_logits, ignore_class=ignored)
                yield Output(
                    "padded", loss, layout._replace(y_true=y_true), not from_logits, ignored
                )


def references(output, is_hinge):
    y_true, logits, squashing = output.layout
    logits = logits.reshape(-1, logits.shape[-1]).astype("float64")
    if squashing == "sigmoid":
        y_true = y_true.reshape(logits.shape) > 0
        y_true, logits = (x[:, 0] if x.shape[1] == 1 else x for x in (y_true, logits))
        average = "binary" if y_true.ndim == 1 else "macro"
        return {
            "f1": sk.f1_score(y_true, logits > 0, average=average),
            "accuracy": np.mean(y_true == (logits > 0)),
            "roc_auc": sk.roc_auc_score(y_true, logits),
        }
    ids = y_true.argmax(-1).ravel() if y_true.dtype.kind == "f" else y_true.ravel()
    ids, logits = ids[ids != output.ignored], logits[ids != output.ignored]
    scores = logits if is_hinge else special.softmax(logits, axis=1)
    classes = [1] if logits.shape[1] == 2 else np.unique(ids)
    return {
        "f1": sk.f1_score(
            ids, logits.argmax(1), average="binary" if len(classes) == 1 else "macro"
        ),
        "accuracy": sk.accuracy_score(ids, logits.argmax(1)),
        "roc_auc": np.mean([sk.roc_auc_score(ids == k, scores[:, k]) for k in classes]),
    }


@pytest.mark.parametrize(
    "name", [name for name, (cls, *_) in KNOWN.items() if hasattr(LOSSES, cls)]
)
def test_history_has_scikit_learns_number(name):
    """One model has an output for each spelling and layout, as compiling takes most of the time."""
    outputs = list(outputs_for(name))
    inputs = [keras.Input(output.layout.logits.shape[1:]) for output in outputs]
    ends = [
        keras.layers.Activation(o.layout.squashing if o.is_squashed else None, name=f"out{i}")(
            Echo()(x)
        )
        for i, (o, x) in enumerate(zip(outputs, inputs, strict=True))
    ]
    model = keras.Model(inputs, ends)
    metrics = [["f1", "accuracy", "roc_auc"] for _ in outputs]
    model.compile(
        "sgd", [o.loss for o in outputs], metrics=metrics, run_eagerly=BACKEND == "tensorflow"
    )
    x, y = [o.layout.logits for o in outputs], [o.layout.y_true for o in outputs]
    history = model.fit(x, y, verbose=0).history
    for place, output in enumerate(outputs):
        for key, expected in references(output, "hinge" in name).items():
            assert_close(history[f"out{place}_{key}" if len(outputs) > 1 else key], [expected])


def test_no_loss_for_classes_is_missing():
    of_numbers = "Mean|Cosine|Huber|LogCosh|Poisson|Circle|CTC|Loss$|Reduction"
    found = {name for name in dir(LOSSES) if name[0].isupper() and not re.match(of_numbers, name)}
    assert {name for name in found if inspect.isclass(getattr(LOSSES, name))} <= {
        cls for cls, *_ in KNOWN.values()
    }
