"""Metrics for the boundaries and instances in segmentation masks."""

from keras_metrics_ext.segmentation import page as _page  # noqa: F401  It registers its tasks.
