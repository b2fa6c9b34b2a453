"""Statistics of the ranks of relevant items."""
