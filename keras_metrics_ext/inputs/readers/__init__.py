"""Readers turn raw `y_true` and `y_pred` into checked rows, from static shapes alone."""
