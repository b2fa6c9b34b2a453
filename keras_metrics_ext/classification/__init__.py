"""Classes and labels: counts, curves, probabilities and calibration."""
