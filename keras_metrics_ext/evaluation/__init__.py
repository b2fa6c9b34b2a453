"""Computes values from predictions, and compares models."""
