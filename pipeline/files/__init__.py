"""Logs saved as files: finds them, and reads their records one at a time."""

from pipeline.files.paths import expand, kind_of
from pipeline.files.reading import open_rows, read_rows
from pipeline.files.rows import Rows, Unreadable

__all__ = ["Rows", "Unreadable", "expand", "kind_of", "open_rows", "read_rows"]
