"""Small summaries of a batch that merge: one file per statistic."""
