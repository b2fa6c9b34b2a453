"""A step that treats a metric as one of Keras's own steps would, with no model around it."""

from keras_metrics_ext.state.step import Step


class StockStep(Step):
    steps_per_execution = 1

    def owns(self, metric):
        return True

    def pack(self, name, keys):
        return True

    def explain_nan_loss(self, explain):
        return True
