"""The base metric, input rules and accumulators that every metric stands on."""
