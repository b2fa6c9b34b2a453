"""Formulas on statistics: one file per family."""
