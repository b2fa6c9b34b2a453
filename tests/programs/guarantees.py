"""Runs a program with and without our metrics, and lists the guarantees that it breaks."""

import contextlib
import dataclasses
import pathlib
import tempfile
import traceback
import warnings

import keras
import numpy as np

import keras_metrics_ext as kme
from tests.programs import choices, models
from tests.programs.choices import BATCH_SIZE, UNREADABLE
from tests.programs.references import KERAS_STRINGS, OURS, expected_values
from tests.support.helpers import BACKEND

CLASSES = {
    "f1": kme.F1Score,
    "roc_auc": kme.ROCAUC,
    "mcc": kme.mcc.metric_class,
    "rmse": kme.RootMeanSquaredError,
    "r2": kme.R2Score,
}
TOLERANCE = 2e-5


def _field(program):
    return "regression" if program.task == "regression" else "classes"


def _options(program, are_logits):
    """What a custom loss does not say, the user says."""
    if program.loss != "custom":
        return {}
    options = {"from_logits": True} if are_logits else {}
    options |= {"task": "multilabel"} if program.task == "multi-label" else {}
    return options | ({"ignore_class": 0} if program.task == "ignored tokens" else {})


def _our_metrics(program, are_logits):
    keys, options = OURS[_field(program)], _options(program, are_logits)
    if program.spelling == "collection":
        return [kme.Collection(keys, **options)]
    if program.spelling == "objects" or options:
        return [CLASSES[key](**options) for key in keys]
    return [getattr(kme, key) for key in keys] if program.spelling == "functions" else list(keys)


def _strings(program):
    strings = KERAS_STRINGS[_field(program)]
    return strings[:1] if program.task in UNREADABLE else strings


def _metrics_get_logits(program):
    return program.output == "logits" and program.step != "metrics squash"


def _recorder_of(model):
    held = (each for outer in model.metrics for each in getattr(outer, "metrics", ()))
    return next(each for each in held if isinstance(each, models.Recorder))


class _Watcher(keras.callbacks.Callback):
    """Copies what each training epoch and each validation gave the metrics."""

    def __init__(self):
        super().__init__()
        self.recorded = {"": [], "val_": []}

    def on_test_begin(self, logs=None):
        self.recorded[""].append(_recorder_of(self.model).recorded())

    def on_test_end(self, logs=None):
        self.recorded["val_"].append(_recorder_of(self.model).recorded())


class Run:
    """A program up to the end of its `fit`."""

    def __init__(self, program, has_ours):
        self.program, self.has_ours = program, has_ours
        self.training = choices.arrays_for(program, choices.TRAINING_ROWS, 0)
        self.validation = choices.arrays_for(program, choices.VALIDATION_ROWS, 1)
        keras.utils.set_random_seed(program.seed % 2**31)
        self._metrics, self._weighted = [], []
        if has_ours:
            are_logits = _metrics_get_logits(program)
            self._metrics = _our_metrics(program, are_logits)
            first = CLASSES[OURS[_field(program)][0]]
            self._weighted = [first(name="weighted", **_options(program, are_logits))]
        self.model = models.build_model(program)
        if program.build == "replaced head":
            self._use_another_head()
        self._compile(self.model, program)
        self._run_what_comes_before()
        self.watcher = _Watcher()
        self.history = self._fit()

    def _compile(self, model, program):
        # Without ours, only the first string is sure to run.
        strings = _strings(program)[: None if self.has_ours else 1]
        model.compile(
            keras.optimizers.SGD(0.1),
            models.loss_for(program),
            metrics=[
                *strings,
                keras.metrics.MeanMetricWrapper(mean_output, "mean"),
                *self._metrics,
            ],
            weighted_metrics=[models.Recorder(program.kind.units), *self._weighted],
            run_eagerly=program.mode == "eager" and BACKEND != "torch",
            jit_compile=program.mode == "xla",
            steps_per_execution=program.steps_per_execution,
        )

    def _score_another_kind(self, model):
        """Labels of another task of the same shape, or else just other rows."""
        swaps = {"multi-label": "one-vs-rest", "one-vs-rest": "multi-label"}
        task = swaps.get(self.program.task) if self.program.loss != "custom" else None
        x, y, *_ = choices.arrays_for(self.program, 32, 2, task)
        with warnings.catch_warnings(action="ignore"):
            model.evaluate(x, y, BATCH_SIZE, verbose=0)

    def _use_another_head(self):
        program, model = self.program, self.model
        units, activation = models.last_layer(program)
        model.pop()
        model.add(keras.layers.Dense(units, None if activation else program.kind.activation))
        self._compile(model, program)
        with contextlib.suppress(ValueError):  # Our metrics may refuse this head.
            self._score_another_kind(model)
        # An evaluation that ended in that refusal has drawn fewer of torch's random numbers.
        keras.utils.set_random_seed(program.seed % 2**31 + 1)
        model.pop()
        model.add(keras.layers.Dense(units, activation))

    def _run_what_comes_before(self):
        program = self.program
        if program.before in ("evaluate", "compile"):
            self._score_another_kind(self.model)
        if program.before == "compile":
            self._compile(self.model, program)
        if program.before == "test_on_batch" and self.can_run_one_batch:
            with warnings.catch_warnings(action="ignore"):
                self.model.test_on_batch(*(x[:BATCH_SIZE] for x in self.training))
        if program.before == "another model":  # It shares the metric objects.
            self._score_another_kind(self.model)
            other = dataclasses.replace(program, build="sequential", step="stock")
            if program.loss != "custom" and program.task not in ("regression", *UNREADABLE):
                output = "probabilities" if program.output == "logits" else "logits"
                other = dataclasses.replace(other, output=output, loss="object")
            model = models.build_model(other)
            self._compile(model, other)
            self._score_another_kind(model)
        if program.before == "another metric" and self.has_ours:
            kme.Bootstrap(kme.MeanAbsoluteError(name="f1"))([1.0, 2.0, 3.0] * 20, [1.0, 3.0] * 30)

    @property
    def can_run_one_batch(self):
        return BACKEND != "jax" or self.program.steps_per_execution == 1

    def _fit(self):
        program = self.program
        options = {"epochs": 2, "verbose": 0, "callbacks": [self.watcher]}
        if self.has_ours:
            metrics = [*_strings(program), *_our_metrics(program, self.predicts_logits)]
            data = {"own": self.validation}
            options["callbacks"].append(kme.Evaluator(metrics, data, batch_size=BATCH_SIZE))
        if program.weights == "class_weight":
            options["class_weight"] = {0: 0.0, 1: 2.0} if program.kind.units > 2 else {0: 0.5}
        if program.data == "arrays":
            x, y, *weights = self.training
            options |= {"sample_weight": next(iter(weights), None), "batch_size": BATCH_SIZE}
            return self.model.fit(x, y, validation_data=self.validation, **options).history
        training, validation = (
            models.data_set(program.data, arrays) for arrays in (self.training, self.validation)
        )
        if program.data == "generator":
            options |= {"steps_per_epoch": 6, "validation_steps": 3}
            if BACKEND == "tensorflow":  # It drops the batches that it has happened to prefetch.
                validation = models.Batches(self.validation)
                del options["validation_steps"]
            if program.weights == "class_weight":  # Keras takes none with a generator.
                training = models.Batches(self.training)
                del options["steps_per_epoch"]
        return self.model.fit(training, validation_data=validation, **options).history

    @property
    def predicts_logits(self):
        return self.program.output == "logits" and self.program.step != "predict squashes"

    def evaluate(self, model):
        x, y, *weights = self.validation
        return model.evaluate(x, y, BATCH_SIZE, 0, *weights, return_dict=True)


@models.saveable
def mean_output(y_true, y_pred):
    return keras.ops.mean(keras.ops.cast(y_pred, "float32"), axis=-1)


class _Checks:
    def __init__(self, plain, ours):
        self.plain, self.ours, self.program = plain, ours, ours.program
        self.broken = []

    @property
    def may_refuse(self):
        """A sigmoid that only the model's own code could show, under a loss of logits."""
        is_hidden = self.program.is_subclassed or self.program.build == "custom layer"
        return is_hidden and self.program.output == "probabilities as logits"

    def compare(self, where, logs, expected):
        is_refused = self.may_refuse and any(np.isnan(float(logs[key])) for key in expected)
        for key, value in expected.items():
            if is_refused and (key in KERAS_STRINGS["classes"] or np.isnan(float(logs[key]))):
                continue
            if not abs(float(logs[key]) - value) <= TOLERANCE * max(abs(value), 1):
                self.broken.append(f"{where}: {key} is {float(logs[key]):.6f}, not {value:.6f}")

    def compare_compiled(self, where, logs, recorded):
        program = self.program
        if program.task in UNREADABLE:
            return
        y_true, y_pred, weights = recorded
        is_padding = (weights == 0) & (program.weights not in ("tiny", "class_weight"))
        are_logits = _metrics_get_logits(program)
        expected = expected_values(program, y_true, y_pred, 1.0 - is_padding, are_logits)
        weighted = expected_values(program, y_true, y_pred, weights, are_logits)
        self.compare(where, logs, expected | {"weighted": weighted[OURS[_field(program)][0]]})

    def harmless(self):
        pairs = zip(self.plain.model.get_weights(), self.ours.model.get_weights(), strict=True)
        if not all(np.array_equal(a, b) for a, b in pairs):
            self.broken.append("the weights differ")
        for key, values in self.plain.history.items():
            is_ours = key.removeprefix("val_") in _strings(self.program)
            # A string that we cannot read keeps Keras's number, and every other key does.
            if self.program.task in UNREADABLE or not is_ours:
                own = self.ours.history.get(key, np.nan)
                if not np.allclose(own, values, rtol=1e-6, atol=0):
                    self.broken.append(f"{key} is {own}, and without our metrics {values}")

    def history(self):
        for prefix, epochs in self.ours.watcher.recorded.items():
            for epoch, recorded in enumerate(epochs):
                self.compare_compiled(f"History {prefix}", self._logs(prefix, epoch), recorded)

    def _logs(self, prefix, epoch=-1):
        items = self.ours.history.items()
        return {key[len(prefix) :]: own[epoch] for key, own in items if key.startswith(prefix)}

    def evaluation(self, where, model):
        logs = self.ours.evaluate(model)
        self.compare_compiled(where, logs, _recorder_of(model).recorded())
        if self.program.task in UNREADABLE:
            self.compare(
                where, logs, {"accuracy": self.plain.evaluate(self.plain.model)["accuracy"]}
            )

    def one_batch(self):
        if self.ours.can_run_one_batch:
            logs = self.ours.model.test_on_batch(*self.ours.validation, return_dict=True)
            self.compare_compiled("test_on_batch", logs, _recorder_of(self.ours.model).recorded())

    def reloaded(self):
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "model.keras")
            self.ours.model.save(path)
            keras.saving.get_custom_objects()["programs>UsersModel"] = type(self.ours.model)
            model = keras.models.load_model(path)
        self.evaluation("after a reload", model)

    def predictions(self):
        program, ours = self.program, self.ours
        found = kme.predictions(ours.model, ours.validation, batch_size=BATCH_SIZE, verbose=0)
        _, y, *given = ours.validation
        y_pred = np.asarray(found.y_pred, "float64").reshape(-1, program.kind.units)
        y_true = y.astype("float64").reshape(len(y_pred), -1)
        weights = np.ravel(given[0] * 1.0) if given else np.ones(len(y_pred))
        if program.task in UNREADABLE:
            is_right = y_pred.argmax(1) == y_true.argmax(1)
            is_right = is_right if program.kind.units > 1 else (y_pred > 0.5) == y_true
            expected = {"accuracy": np.average(is_right.ravel(), weights=weights)}
            return self.compare("Evaluator", self._logs("val_own_"), expected)
        expected = expected_values(program, y_true, y_pred, weights, ours.predicts_logits)
        self.compare("Evaluator", self._logs("val_own_"), expected)
        keys = OURS[_field(program)]
        logs = found.evaluate(keys, **_options(program, ours.predicts_logits))
        self.compare("predictions", logs, {key: expected[key] for key in keys})

    def warnings(self, caught):
        """Good input gets none, and a string that falls back on Keras's number says so."""
        program = self.program
        messages = {str(w.message) for w in caught if "keras_metrics_ext" in w.category.__module__}
        messages |= {str(w.message) for w in caught if w.filename == __file__}
        messages |= {str(w.message) for w in caught if "`task=" in str(w.message)}
        if program.task in UNREADABLE:
            if not any("accuracy" in text and "Keras's own" in text for text in messages):
                self.broken.append("no warning says that `accuracy` has Keras's value")
            return
        has_both_readings = program.task in ("multi-label", "one-vs-rest")
        for text in messages if not self.may_refuse else ():
            lacks_class_0 = program.weights == "class_weight" or program.kind.is_sequence
            is_true = [
                lacks_class_0 and "have no curve" in text,
                has_both_readings and ("one-vs-rest" in text or '"micro_f1"' in text),
            ]
            if not any(is_true):
                self.broken.append(f"warning: {text}")


@contextlib.contextmanager
def _precision(policy):
    keras.mixed_precision.set_global_policy(policy)
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy("float32")


class ShowsNothing(Exception):
    """The program fails without our metrics too, or its data is not the kind that it tests."""


def broken_guarantees(program):
    """A line for each thing that is wrong."""
    with _precision(program.precision):
        try:
            with warnings.catch_warnings(action="ignore"):
                plain = Run(program, has_ours=False)
        except Exception as error:
            raise ShowsNothing(f"{type(error).__name__}: {error}") from error
        epochs = (each for own in plain.watcher.recorded.values() for each in own)
        if program.task == "signed outputs" and any(y[w != 0].min() >= 0 for _, y, w in epochs):
            raise ShowsNothing("In one epoch no output is negative, so we can read them.")
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                checks = _Checks(plain, Run(program, has_ours=True))
                checks.harmless()
                checks.history()
                checks.evaluation("evaluate", checks.ours.model)
                checks.one_batch()
                checks.predictions()
                checks.reloaded()
        except Exception:
            return [traceback.format_exc(limit=-4)]
        checks.warnings(caught)
        return checks.broken
