"""What a metric is: its base classes, arguments, keys and registry."""
