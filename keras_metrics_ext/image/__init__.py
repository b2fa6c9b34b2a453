"""Restored and generated images."""
