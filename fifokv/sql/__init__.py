"""Read-only SQL on a store's tables, through SQLite's virtual tables."""
