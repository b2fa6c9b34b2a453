"""Which hooks are in place. install.py keeps this up to date."""

SWITCH = "KERAS_METRICS_EXT_HOOKS"

installed: set[str] = set()
# For each of the others that was tried, why it is not there.
missing: dict[str, str] = {}
