"""Reads parts of both logs that cover the same time, for `init` and `check`."""
