"""A step that treats a metric as one of Keras's own steps would, with no model around it."""

from keras_metrics_ext.backend import device
from keras_metrics_ext.state.step import Step


class StockStep(Step):
    steps_per_execution = 1

    def __init__(self, *args):
        super().__init__(*args)
        # Kept rows, which a model's step returns beside its logs.
        self.rows = []

    def outbox(self, receive, tensors):
        if device.is_tracing() or not all(map(device.is_concrete, tensors)):
            self.rows.append(tensors)
        else:
            receive(*tensors)
        return True

    @property
    def courier(self):
        return self.outbox

    def owns(self, metric):
        return True

    def pack(self, name, keys):
        return True

    def explain_nan_loss(self, explain):
        return True
