"""Summaries of classified batches."""
