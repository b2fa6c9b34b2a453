"""From what a metric was called with to a checked batch."""
