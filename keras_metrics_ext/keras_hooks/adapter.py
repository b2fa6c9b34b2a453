"""All that we know about one compiled model, and all that we do during its `fit` and `evaluate`.

One `fit` calls the methods of `ModelAdapter` in the order in which they stand here.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.family import state_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.keras_hooks import compiled, logs, patching, step_function, watchers
from keras_metrics_ext.keras_hooks.epoch_data import EpochData
from keras_metrics_ext.keras_hooks.model_step import ModelStep
from keras_metrics_ext.keras_hooks.phase import Phase
from keras_metrics_ext.keras_hooks.staleness import note_weights
from keras_metrics_ext.keras_hooks.torch_processes import join_torch_processes
from keras_metrics_ext.keras_hooks.undisturbed import metrics_set_aside
from keras_metrics_ext.state.step import current_step, within

_ATTRIBUTE = "_metrics_ext_adapter"
_EPOCH_DATA = "_metrics_ext_data"
# The model whose `fit` or `evaluate` is running. Keras's iterators do not know their model.
running_model: contextvars.ContextVar[Any] = contextvars.ContextVar("model", default=None)


class Run:
    """The `fit` that a model is running or ran last. A callback may compile the model during it."""

    def __init__(self) -> None:
        self.is_fitting = False
        self.has_validation = False
        # Whether a training epoch has begun whose values are still to be read.
        self.is_in_epoch = False
        # The data of each phase, by whether it is for training.
        self.data: dict[bool, EpochData] = {}
        # The phase whose data Keras is about to open.
        self.awaited: bool | None = None
        # How many rows the torch steps of this epoch have taken.
        self.rows_taken = 0
        # The metrics that callbacks log beside the compiled ones, each with its keys' prefix.
        self.logged_by_callbacks: dict[Any, str] = {}


class ModelAdapter:
    """Each `compile` gets a new one, so nothing that it learns outlives that call.

    The model holds its adapter, and is passed to each method, so that there is no reference cycle.
    """

    def __init__(self, model: Any, run: Run) -> None:
        self.run = run
        self.compile_config = getattr(model, "_compile_config", None)
        self.phases: dict[bool, Phase] = {}
        self.last_phase: Phase | None = None
        # The compiled `predict_step` that `Evaluator` and `predictions` use, and its settings.
        self.predictor: tuple[Any, Any] | None = None
        self.is_attached = False
        # By output, whether its labels have been read as multi-label, as one-vs-rest, or both.
        self._readings: dict[Any, set[bool]] = {}

    def attach(self, model: Any) -> None:
        """Install the patches for this one model. They stay, and ask for its current adapter."""
        if self.is_attached:
            return
        self.is_attached = True
        for name, method in _PATCHES.items():
            if hasattr(model, name):
                patching.around_method(model, name, method)
        for training, name in step_function.NAMES.items():
            if getattr(model, f"{name}_function", None) is not None:  # Made before a metric was.
                self.renew_function(model, training)

    @contextlib.contextmanager
    def fitting(self, has_validation: bool) -> Iterator[None]:
        run = self.run
        run.is_fitting, run.has_validation, run.awaited, run.data = True, has_validation, True, {}
        try:
            yield
        finally:
            run.is_fitting = run.is_in_epoch = False

    def open_data(self, model: Any, iterator: Any, given: Mapping[str, Any]) -> None:
        """Look at the data for which Keras has just made an iterator."""
        data = vars(iterator)[_EPOCH_DATA] = EpochData(model, given)
        data.watch(iterator, are_arrays=given.get("y") is not None)
        if self.run.awaited is not None:
            self.run.data[self.run.awaited] = data
            self.run.awaited = None

    def build(self, build: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        """Wrap the symbolic pass in which Keras makes the metrics' variables.

        It runs no loss first.
        """
        step = ModelStep(Phase(model, None))
        step.steps_per_execution, step.is_symbolic = model.steps_per_execution, True
        compute_metrics = model.compute_metrics

        def noting(x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
            step.see_compiled_loss(y, y_pred, sample_weight)
            return compute_metrics(x, y, y_pred, sample_weight=sample_weight)

        with within(step), patching.shadowed(model, "compute_metrics", noting):
            return build(*args, **kwargs)

    def make_function(
        self, training: bool, make: Callable[..., Any], model: Any, force: bool = False
    ) -> Any:
        """Have Keras make a phase's function around our step, unless the last one still fits."""
        data = self.run.data.get(training)
        zeros_are_padding = data is None or data.zeros_are_padding
        constants = [each for metric in compiled.objects_in(model) for each in metric._constants()]
        phase = self.phases.get(training)
        is_current = phase and (phase.zeros_are_padding, phase.constants) == (
            zeros_are_padding,
            constants,
        )
        function = getattr(model, f"{step_function.NAMES[training]}_function", None)
        if function is not None and is_current and not force:
            return make()
        self.phases[training] = phase = Phase(model, training, zeros_are_padding)
        phase.constants = constants
        watchers.attach(model, phase)
        step_function.make(make, model, phase, self.begin_execution)
        return make()

    def renew_function(self, model: Any, training: bool) -> None:
        getattr(model, f"make_{step_function.NAMES[training]}_function")()

    def begin_epoch(self, model: Any) -> None:
        """Note that an epoch is running, so that a callback's `evaluate` must not change its
        metrics.
        """
        self.run.is_in_epoch = self.run.is_fitting
        self.run.rows_taken = 0

    @staticmethod
    def begin_execution(phase: Phase) -> Run:
        adapter = adapter_of(phase.model())
        adapter.last_phase = phase
        adapter.run.is_in_epoch = bool(phase.training)
        return adapter.run

    def compute_metrics(
        self, compute: Callable[..., Any], model: Any, x: Any, *args: Any
    ) -> dict[str, Any]:
        """Let the compiled metrics see the model's inputs."""
        step = current_step()
        if not isinstance(step, ModelStep) or step.model is not model:
            # A custom loop has called this, or the step of a model that holds this one.
            outer, step = step, ModelStep(Phase(model, None))
            if outer:
                step.training, step.outbox = outer.training, outer.courier
                step.is_symbolic = outer.is_symbolic
        before, step.x = step.x, x
        try:
            with within(step):
                return compute(model, x, *args)
        finally:
            step.x = before

    def final_logs(self, choose: Callable[..., Any], model: Any, last_logs: Any) -> Any:
        """Read the metrics again when an epoch ends, on the host and with their warnings."""
        if not isinstance(last_logs, dict):
            return choose(last_logs)
        phase = self.last_phase or Phase(model, None)
        entries = compiled.ours_in(model)
        metrics = [entry.metric for entry in entries]
        logs.prepare_final_read(model, phase, self.run.data.get(bool(phase.training)), last_logs)
        note_weights(model, self.run, metrics, bool(phase.training))
        self.run.is_in_epoch = False
        join_torch_processes(metrics)
        with within(step := ModelStep(phase, is_over=True)):
            final = model.get_metrics_result()
        for entry in entries:
            self.note_reading(entry.output, entry.metric)
        return logs.with_final_values(last_logs, final, step, entries)

    def note_reading(self, output: Any, metric: Metric) -> None:
        """Warn once if one output's labels were multi-label at one time and one-hot at another."""
        state = state_of(metric).parts[0]
        if state.counted_both_ways(metric._statistics):
            self.note_labels(output, state.falls_back_on_host(metric._statistics))

    def note_labels(self, output: Any, are_multi_label: bool) -> None:
        has_warned = any(len(seen) > 1 for seen in self._readings.values())
        self._readings.setdefault(output, set()).add(are_multi_label)
        if len(self._readings[output]) > 1 and not has_warned:
            warn(
                "This model was scored as multi-label on some data, and as one-vs-rest on data "
                "whose label rows are all one-hot, so those values cannot be compared. Give its "
                'metrics `task="multilabel"` to score both alike.'
            )

    @contextlib.contextmanager
    def evaluating(self, model: Any, training: bool, data: EpochData | None) -> Iterator[None]:
        """Run an `evaluate` or a single batch. Keras resets every metric, even in mid-epoch."""
        run = self.run
        before = dict(run.data), run.is_in_epoch, run.rows_taken, self.last_phase
        run.awaited, run.rows_taken = None if data else training, 0
        run.data.pop(training, None)
        run.data.update({training: data} if data else {})
        run.has_validation &= run.is_fitting
        is_nested = run.is_fitting and run.is_in_epoch
        try:
            with metrics_set_aside(model) if is_nested else contextlib.nullcontext():
                yield
        finally:
            run.data = before[0]
            if is_nested:
                _, run.is_in_epoch, run.rows_taken, self.last_phase = before

    def validation_data(self, model: Any) -> EpochData | None:
        """Return the data that `fit` has opened once, to validate on after each epoch."""
        return getattr(getattr(model, "_eval_epoch_iterator", None), _EPOCH_DATA, None)

    def listed_logs(self, flatten: Callable[..., Any], model: Any, values: Any) -> Any:
        """List the values of `evaluate` in the order of `compile`, where Keras would sort some."""
        return logs.as_list(model, values)


def adapter_of(model: Any) -> ModelAdapter:
    """Return the adapter for the model's last `compile`, and make it if there is none yet."""
    found = vars(model).get(_ATTRIBUTE)
    if found is None or found.compile_config is not getattr(model, "_compile_config", None):
        found = vars(model)[_ATTRIBUTE] = ModelAdapter(model, found.run if found else Run())
    return found


def known_adapter(model: Any) -> ModelAdapter | None:
    """Return the model's adapter only if it has had one, and so leave any other model as it is."""
    return adapter_of(model) if _ATTRIBUTE in getattr(model, "__dict__", ()) else None


def attached_adapter(model: Any) -> ModelAdapter | None:
    """Return the adapter of a model that holds any of our metrics, with its patches installed."""
    if not (isinstance(model, keras.Model) and compiled.has_ours(model)):
        return None
    adapter = adapter_of(model)
    adapter.attach(model)
    return adapter


def _through_adapter(method: Callable[..., Any], *first: Any) -> Callable[..., Any]:
    def patch(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        # The model was compiled again without our metrics.
        if (adapter := attached_adapter(model)) is None:
            return original(*args, **kwargs)
        return device.run(lambda: method(adapter, *first, original, model, *args, **kwargs))

    return patch


_PATCHES = {
    "_symbolic_build": _through_adapter(ModelAdapter.build),
    "make_train_function": _through_adapter(ModelAdapter.make_function, True),
    "make_test_function": _through_adapter(ModelAdapter.make_function, False),
    "_get_metrics_result_or_logs": _through_adapter(ModelAdapter.final_logs),
    "_flatten_metrics_in_order": _through_adapter(ModelAdapter.listed_logs),
}
