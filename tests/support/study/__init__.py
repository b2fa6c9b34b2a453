"""The calibration study: draws data with a known truth, and counts how often verdicts hold."""
