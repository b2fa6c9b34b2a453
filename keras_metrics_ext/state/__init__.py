"""Statistics in general, and the variables that accumulate them."""
