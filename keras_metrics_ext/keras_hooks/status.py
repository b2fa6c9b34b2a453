"""Which hooks are in place. install.py keeps this up to date."""

SWITCH = "KERAS_METRICS_EXT_HOOKS"

installed: set[str] = set()
# The reason why each hook that failed is not installed.
missing: dict[str, str] = {}
