"""Generated text and tagged sequences."""

from keras_metrics_ext.text import page as _page  # noqa: F401  It registers its tasks.
