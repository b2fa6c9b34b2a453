"""Detected objects, as boxes or masks."""
