"""The independent choices that make up a Keras program, and its data."""

import dataclasses
import random
from typing import NamedTuple

import numpy as np

from tests.support.helpers import BACKEND

BATCH_SIZE = 16
TRAINING_ROWS, VALIDATION_ROWS = 72, 48
POSITIONS, FEATURES = 5, 6


class Task(NamedTuple):
    units: int
    activation: str | None
    loss: str
    is_sequence: bool = False
    has_dense_labels: bool = False


TASKS = {
    "binary": Task(1, "sigmoid", "binary_crossentropy"),
    "two units": Task(2, "softmax", "sparse_categorical_crossentropy"),
    "class ids": Task(4, "softmax", "sparse_categorical_crossentropy"),
    "one-hot": Task(3, "softmax", "categorical_crossentropy", has_dense_labels=True),
    "multi-label": Task(3, "sigmoid", "binary_crossentropy", has_dense_labels=True),
    "one-vs-rest": Task(3, "sigmoid", "binary_crossentropy", has_dense_labels=True),
    "ignored tokens": Task(4, "softmax", "sparse_categorical_crossentropy", is_sequence=True),
    "masked tokens": Task(4, "softmax", "sparse_categorical_crossentropy", is_sequence=True),
    "regression": Task(1, None, "mean_squared_error"),
    # Our metrics refuse these two, so Keras's strings must keep Keras's values.
    "all-zero rows": Task(3, "softmax", "categorical_crossentropy", has_dense_labels=True),
    "signed outputs": Task(1, "tanh", "binary_crossentropy"),
}
UNREADABLE = ("all-zero rows", "signed outputs")

_MODES = {
    "tensorflow": ["graph", "graph", "eager", "xla"],
    "jax": ["xla", "xla", "eager"],
    "torch": ["eager"],  # torch.compile takes a minute for each model.
}
CHOICES = {
    "build": [
        *("sequential", "functional", "nested", "custom layer", "replaced head"),
        *("subclassed", "add_loss", "stored tensor"),
    ],
    "task": list(TASKS),
    "output": ["probabilities", "probabilities", "logits", "logits", "probabilities as logits"],
    "loss": ["string", "object", "object", "function", "custom"],
    "step": [
        *("stock", "stock", "stock", "own step", "own step that reshapes"),
        *("loss calls super", "loss calls the object", "loss reshapes", "loss clips"),
        *("metrics cast", "metrics reshape", "metrics squash", "predict squashes"),
    ],
    "labels": ["int32", "int64", "float32", "float64", "uint8", "bool"],
    "weights": [None, None, "float32", "int32", "bool", "tiny", "class_weight"],
    "data": ["arrays", "arrays", "PyDataset", "generator", "native"],
    "mode": _MODES[BACKEND],
    "steps_per_execution": [1, 1, 3],
    "precision": ["float32", "float32", "mixed_bfloat16", "mixed_float16"],
    "before": [None, "evaluate", "test_on_batch", "compile", "another model", "another metric"],
    "spelling": ["strings", "functions", "objects", "collection"],
}


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    build: str
    task: str
    output: str
    loss: str
    step: str
    labels: str
    weights: str | None
    data: str
    mode: str
    steps_per_execution: int
    precision: str
    before: str | None
    spelling: str

    @property
    def kind(self):
        return TASKS[self.task]

    @property
    def is_subclassed(self):
        return self.build in ("subclassed", "add_loss", "stored tensor")

    def is_valid(self):
        """Whether a user could write it, and Keras can run it."""
        kind, is_classifier = self.kind, self.task not in ("regression", *UNREADABLE)
        needs_options = self.output != "probabilities" or self.task == "ignored tokens"
        is_wide = self.task == "regression" or (kind.units > 2 and not kind.has_dense_labels)
        rules = [
            is_classifier or (self.output == "probabilities" and self.loss != "custom"),
            self.loss in ("object", "custom") or not needs_options,
            self.output != "probabilities as logits" or self.loss == "object",
            self.step != "loss calls the object" or self.loss == "object",
            "squash" not in self.step or self.output == "logits",
            self.labels != "bool" or not is_wide,
            self.task != "regression" or "float" in self.labels,
            self.weights != "class_weight" or not (kind.is_sequence or self.task == "regression"),
            self.weights != "tiny" or self.data == "arrays",
            # Only the loss says how to read the labels of these two.
            self.loss != "custom" or self.task != "one-vs-rest",
            self.data != "native" or BACKEND != "jax",
        ]
        return all(rules)


def program_for(seed):
    rng = random.Random(seed)
    while True:
        program = Program(seed, **{name: rng.choice(own) for name, own in CHOICES.items()})
        if program.is_valid():
            return program


def _labels(task, x, rng):
    kind = TASKS[task]
    scores = x[..., : max(kind.units, 2)] + rng.normal(size=(*x.shape[:-1], max(kind.units, 2)))
    ids = scores.argmax(-1)
    if task == "regression":
        return scores[:, 0]
    if task == "multi-label":
        return scores > 0
    if kind.is_sequence:  # Class 0 is the padding.
        return (1 + scores[..., 1:].argmax(-1)) * x.any(-1)
    if not kind.has_dense_labels:
        return ids
    return np.eye(kind.units)[ids] * (
        task != "all-zero rows" or (np.arange(len(x)) % 5 > 0)[:, None]
    )


def arrays_for(program, rows, salt, task=None):
    """`(x, y)` or `(x, y, sample_weight)`."""
    rng = np.random.default_rng([program.seed, salt])
    x = rng.normal(size=(rows, POSITIONS, FEATURES)).astype("float32")
    if program.kind.is_sequence:
        x *= (np.arange(POSITIONS) < rng.integers(2, POSITIONS + 1, (rows, 1)))[..., None]
    else:
        x = x[:, 0]
    y = _labels(task or program.task, x, rng).astype(program.labels)
    if program.weights in (None, "class_weight"):
        return x, y
    cycle = np.arange(x[..., 0].size).reshape(x.shape[:-1]) % 4  # One for each position.
    if program.weights == "tiny":  # float32 rounds a quarter of them to 0.
        return x, y, np.where(cycle, rng.uniform(0.5, 2, cycle.shape), 1e-60)
    return x, y, cycle.astype(program.weights)
