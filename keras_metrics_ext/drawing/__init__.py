"""What plots and pages are made of."""
