"""Times to an event, which may be censored."""

from keras_metrics_ext.survival import page as _page  # noqa: F401  It registers its tasks.
