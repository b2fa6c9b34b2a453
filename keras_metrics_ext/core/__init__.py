"""Metric, statistic, state, arguments, registry and the current step."""
