"""Numbers: errors, correlations and forecasts."""
