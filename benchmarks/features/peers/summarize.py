"""DuckDB's summary of each column: FILE... Prints each file's number of rows."""

import sys

import duckdb

for path in sys.argv[1:]:
    print(max(count for (count,) in duckdb.sql(f"SELECT count FROM (SUMMARIZE FROM '{path}')").fetchall()))
