"""Restored and generated images."""

from keras_metrics_ext.image import page as _page  # noqa: F401  It registers its tasks.
