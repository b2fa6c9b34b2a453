"""Ranked lists, catalogs and neighbours."""

from keras_metrics_ext.retrieval import page as _page  # noqa: F401  It registers its tasks.
