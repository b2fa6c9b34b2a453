"""Generated text and tagged sequences."""
