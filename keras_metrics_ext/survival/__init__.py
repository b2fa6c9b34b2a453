"""Times to an event, which may be censored."""
