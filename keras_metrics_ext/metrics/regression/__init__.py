"""Metrics on numeric targets."""
