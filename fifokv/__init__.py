"""A key-value store for large values that are written once, read at random, and expire."""

from fifokv.batch import MAX_KEY_BYTES, MAX_VALUE_BYTES
from fifokv.checking import repair, verify
from fifokv.errors import Damaged, Error, Full, Locked
from fifokv.scan import Scan
from fifokv.store import Store, open
from fifokv.table import Stats, Table

__all__ = [
    "MAX_KEY_BYTES",
    "MAX_VALUE_BYTES",
    "Damaged",
    "Error",
    "Full",
    "Locked",
    "Scan",
    "Stats",
    "Store",
    "Table",
    "open",
    "repair",
    "verify",
]
