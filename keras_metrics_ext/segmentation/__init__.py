"""Boundaries and instances in maps of pixels."""
