"""How large a record and its parts may be. docs/records.md states these."""

MAX_RECORD_BYTES = 64 * 2**20
MAX_ID_BYTES = 1024
MAX_ITEMS = 100_000
MAX_TIME_CHARACTERS = 100
