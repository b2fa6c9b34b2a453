"""Turns the arguments of a metric's call into a checked batch."""
