"""Metrics on masks, images and boxes."""
