"""Metrics on sequences of tags or tokens."""
