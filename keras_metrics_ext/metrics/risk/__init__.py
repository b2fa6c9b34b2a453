"""Metrics on predicted risks."""
