"""Metrics made from other metrics or from a user's function."""
