"""Makes the Keras variables of one state."""

import keras

from keras_metrics_ext.backend import device


class VariableMaker:
    """Makes zeroed variables that Keras sums over replicas.

    They belong to a bare Keras metric of its own. So a state holds no reference to the metric that
    reads it, and a metric that gets a new state forgets the variables of the old one.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._owner: keras.metrics.Metric | None = None

    def __call__(self, shape: tuple[int, ...], dtype: str) -> keras.Variable:
        if fault := device.replica_fault():
            raise ValueError(f"`{self._name}` cannot be right here: {fault}")
        # Outside the graph, where TensorFlow would refuse a metric's name with a space in it.
        with device.outside_graph():
            self._owner = owner = self._owner or keras.metrics.Metric(name=self._name)
            return owner.add_variable(shape, "zeros", dtype, name=f"state_{len(owner.variables)}")
