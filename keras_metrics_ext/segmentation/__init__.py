"""Boundaries and instances in maps of pixels."""

from keras_metrics_ext.segmentation import page as _page  # noqa: F401  It registers its tasks.
