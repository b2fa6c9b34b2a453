"""Detected objects, as boxes or masks."""

from keras_metrics_ext.detection import page as _page  # noqa: F401  It registers its tasks.
