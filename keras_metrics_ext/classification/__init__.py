"""Classes and labels: counts, curves, probabilities and calibration."""

from keras_metrics_ext.classification import page as _page  # noqa: F401  It registers its tasks.
