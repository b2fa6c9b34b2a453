"""Summaries of targets and predictions."""
