"""Where the relevant items rank."""
