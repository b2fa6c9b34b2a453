"""The model, the loss and the data set of a program, as a user would write them."""

import functools
import itertools

import keras
import numpy as np
from keras import layers, ops
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from keras_metrics_ext.backend import device
from tests.programs.choices import BATCH_SIZE, FEATURES, POSITIONS, TASKS
from tests.support.helpers import BACKEND

saveable = keras.saving.register_keras_serializable("programs")


def _squashed(program_task, y_pred):
    y_pred = ops.cast(y_pred, "float32")
    return (ops.sigmoid if TASKS[program_task].activation == "sigmoid" else ops.softmax)(y_pred)


def _as_rows(y, y_pred, weights):
    """With every position as a row."""
    rows = ops.reshape(y_pred, (-1, y_pred.shape[-1]))
    weights = None if weights is None else ops.reshape(weights, (-1,))
    is_dense = len(y.shape) == len(y_pred.shape) and y.shape[-1] == y_pred.shape[-1]
    return ops.reshape(y, (-1, y.shape[-1]) if is_dense else (-1,)), rows, weights


@saveable
class Head(layers.Layer):
    def __init__(self, units, activation, **options):
        super().__init__(**options)
        self.dense = layers.Dense(units, activation)
        self.supports_masking = True

    def call(self, inputs):
        return self.dense(inputs)

    def get_config(self):
        config = self.dense.get_config()
        return super().get_config() | {name: config[name] for name in ("units", "activation")}


class Subclassed(keras.Model):
    def __init__(self, style, units, activation, masks, **options):
        super().__init__(**options)
        self.settings = style, units, activation, masks
        self.body = _body(masks)
        self.head = layers.Dense(units, activation)

    def call(self, inputs, training=False):
        for layer in self.body:
            inputs = layer(inputs)
        if self.settings[0] == "add_loss":
            self.add_loss(ops.mean(ops.square(ops.cast(inputs, "float32"))))
        if self.settings[0] == "stored tensor":
            self.hidden = inputs
        return self.head(inputs)

    def get_config(self):
        return dict(zip(("style", "units", "activation", "masks"), self.settings, strict=True))


def _stored_tensor_loss(base):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        loss = base.compute_loss(self, x, y, y_pred, sample_weight, training)
        if in_symbolic_scope():  # The tensor belongs to an earlier trace.
            return loss
        return loss + ops.mean(ops.square(ops.cast(self.hidden, "float32")))

    return {"compute_loss": compute_loss}


def _loss_override(step, base):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        if step == "loss calls the object":
            return self.loss(y, y_pred) + sum(self.losses)
        if step == "loss reshapes":
            y, y_pred, sample_weight = _as_rows(y, ops.cast(y_pred, "float32"), sample_weight)
        if step == "loss clips":
            y_pred = ops.clip(y_pred, -1.5, 1.5)
        return 0.5 * base.compute_loss(self, x, y, y_pred, sample_weight, training)

    return {"compute_loss": compute_loss}


def _metrics_override(step, task, base):
    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        if step == "metrics cast":
            y, y_pred = ops.cast(y, "float32"), ops.cast(y_pred, "float32")
        elif step == "metrics reshape":
            y, y_pred, sample_weight = _as_rows(y, y_pred, sample_weight)
        else:
            y_pred = _squashed(task, y_pred)
        return base.compute_metrics(self, x, y, y_pred, sample_weight)

    return {"compute_metrics": compute_metrics}


def _predict_override(task, base):
    def predict_step(self, *arguments):
        outputs = base.predict_step(self, *arguments)
        if BACKEND == "jax":
            return _squashed(task, outputs[0]), outputs[1]
        return _squashed(task, outputs)

    return {"predict_step": predict_step}


def _own_steps(reshapes):
    """In the style of Keras's guides to customizing `fit`."""

    def update_metrics(model, loss, y, y_pred, weights):
        if reshapes:
            y, y_pred, weights = _as_rows(y, y_pred, weights)
        for metric in model.metrics:
            if metric.name == "loss":
                metric.update_state(loss)
            else:
                metric.update_state(y, y_pred, sample_weight=weights)
        return {metric.name: metric.result() for metric in model.metrics}

    def forward(model, data, training):
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = model(x, training=training)
        return model.compute_loss(x, y, y_pred, weights), y, y_pred, weights

    def test_step(self, data):
        return update_metrics(self, *forward(self, data, False))

    def tensorflow_step(self, data):
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss, *rest = forward(self, data, True)
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
        return update_metrics(self, loss, *rest)

    def torch_step(self, data):
        import torch

        self.zero_grad()
        loss, *rest = forward(self, data, True)
        self.optimizer.scale_loss(loss).backward()
        with torch.no_grad():
            weights = self.trainable_weights
            self.optimizer.apply([weight.value.grad for weight in weights], weights)
        return update_metrics(self, loss, *rest)

    def jax_step(self, state, data):
        import jax

        trainable, others, optimizer, metrics = state
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        (_, (loss, y_pred, others, metrics)), gradients = jax.value_and_grad(
            self.compute_loss_and_updates, has_aux=True
        )(trainable, others, metrics, x, y, weights, True, optimizer)
        trainable, optimizer = self.optimizer.stateless_apply(optimizer, gradients, trainable)
        with keras.StatelessScope(list(zip(self.metrics_variables, metrics, strict=True))) as scope:
            logs = update_metrics(self, loss, y, y_pred, weights)
        metrics = [scope.get_current_value(variable) for variable in self.metrics_variables]
        return logs, (trainable, others, optimizer, metrics)

    if BACKEND == "jax":
        return {"train_step": jax_step}
    return {
        "train_step": torch_step if BACKEND == "torch" else tensorflow_step,
        "test_step": test_step,
    }


def model_class(program):
    """It is registered under one name, which the next program takes over."""
    is_sequential = program.build in ("sequential", "replaced head")
    base = keras.Sequential if is_sequential else keras.Model
    base = Subclassed if program.is_subclassed else base
    if program.build == "stored tensor":
        base = type("Storing", (base,), _stored_tensor_loss(base))
    kind = program.step.split()[0]
    if kind == "stock" and not program.is_subclassed:
        return base
    overrides = {
        "stock": dict,
        "own": lambda: _own_steps("reshapes" in program.step),
        "loss": lambda: _loss_override(program.step, base),
        "metrics": lambda: _metrics_override(program.step, program.task, base),
        "predict": lambda: _predict_override(program.task, base),
    }[kind]()
    return saveable(type("UsersModel", (base,), overrides | {"__module__": __name__}))


def _body(masks):
    return [*[layers.Masking()] * masks, layers.Dense(8, "tanh"), layers.Dropout(0.1)]


def input_shape(program):
    return (POSITIONS, FEATURES) if program.kind.is_sequence else (FEATURES,)


def last_layer(program):
    return program.kind.units, None if program.output == "logits" else program.kind.activation


def build_model(program):
    cls, masks = model_class(program), program.task == "masked tokens"
    units, activation = last_layer(program)
    if program.is_subclassed:
        return cls(program.build, units, activation, masks)
    inputs = keras.Input(input_shape(program))
    if issubclass(cls, keras.Sequential):
        return cls([inputs, *_body(masks), layers.Dense(units, activation)])
    head = (Head if program.build == "custom layer" else layers.Dense)(units, activation)
    if program.build == "nested":
        head = keras.Sequential([head])
    hidden = functools.reduce(lambda x, layer: layer(x), _body(masks), inputs)
    return cls(inputs, head(hidden))


@saveable
class CustomLoss(keras.losses.Loss):
    """Keras's loss behind a `call` that says nothing about it."""

    def __init__(self, function, options, **kwargs):
        super().__init__(**kwargs)
        self.function, self.options = function, options

    def call(self, y_true, y_pred):
        if self.function == "binary_crossentropy":
            y_true = ops.reshape(y_true, ops.shape(y_pred))
        return getattr(keras.losses, self.function)(y_true, y_pred, **self.options)

    def get_config(self):
        return {"function": self.function, "options": self.options}


def loss_for(program):
    name = program.kind.loss
    options = {} if program.output == "probabilities" else {"from_logits": True}
    options |= {"ignore_class": 0} if program.task == "ignored tokens" else {}
    if program.loss == "custom":
        return CustomLoss(name, options)
    if program.loss == "object":
        return getattr(keras.losses, name.title().replace("_", ""))(**options)
    return name if program.loss == "string" else getattr(keras.losses, name)


class Batches(keras.utils.PyDataset):
    def __init__(self, arrays):
        super().__init__()
        self.arrays = arrays

    def __len__(self):
        return -(-len(self.arrays[0]) // BATCH_SIZE)

    def __getitem__(self, index):
        return tuple(x[index * BATCH_SIZE :][:BATCH_SIZE] for x in self.arrays)


def data_set(kind, arrays):
    if kind == "PyDataset":
        return Batches(arrays)
    if kind == "generator":
        batches = Batches(arrays)
        return (batches[index] for index in itertools.cycle(range(len(batches))))
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices(arrays).batch(BATCH_SIZE)
    import torch

    tensors = torch.utils.data.TensorDataset(*map(torch.as_tensor, arrays))
    return torch.utils.data.DataLoader(tensors, BATCH_SIZE)


@saveable
class Recorder(keras.metrics.Metric):
    """A plain Keras metric that keeps what the metrics were given, for the reference to score."""

    def __init__(self, units, name="recorder"):
        super().__init__(name=name, dtype="float32")
        self.units = units
        self.table = self.add_variable((1024, 2 * units + 1), "zeros", name="table")
        self.count = self.add_variable((), "zeros", name="count")

    def update_state(self, y_true, y_pred, sample_weight=None):
        y_true, y_pred, weights = _as_rows(y_true, y_pred, sample_weight)
        # XLA may skip the model's last rounding to half precision, which `predict` does make.
        y_pred = ops.stop_gradient(device.to_float(y_pred))
        ones = ops.ones_like(y_pred[:, :1])
        y_true = ops.reshape(ops.cast(y_true, "float32"), (ops.shape(ones)[0], -1))
        if weights is not None:
            ones = ops.reshape(ops.cast(weights, "float32"), (-1, 1))
        rows = ops.concatenate([y_true + ops.zeros_like(y_pred), y_pred, ones], axis=1)
        places = ops.cumsum(ops.ones_like(ones), axis=0) - 1 + self.count
        self.table.assign(ops.scatter_update(self.table, ops.cast(places, "int32"), rows))
        self.count.assign_add(ops.sum(ops.ones_like(ones)))

    def result(self):
        return self.count + 0

    def recorded(self):
        """The labels (repeated for each unit, unless they are dense), predictions and weights."""
        rows = np.array(self.table.numpy(), "float64")[: int(self.count.numpy())]
        return rows[:, : self.units], rows[:, self.units : -1], rows[:, -1]

    def get_config(self):
        return {"units": self.units}
