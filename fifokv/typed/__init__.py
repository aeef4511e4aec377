"""Tables of rows with a stored schema and secondary indexes."""

from fifokv.typed.schema import Clash
from fifokv.typed.tables import TypedTable, table

__all__ = ["Clash", "TypedTable", "table"]
