"""Numbers: errors, correlations and forecasts."""

from keras_metrics_ext.regression import page as _page  # noqa: F401  It registers its tasks.
