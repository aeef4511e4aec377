"""Time series tables, as a layer above the engine. They need the extra `series`."""

from fifokv.series.batch import Point
from fifokv.series.schema import Refused
from fifokv.series.table import SeriesTable, open_table

__all__ = ["Point", "Refused", "SeriesTable", "open_table"]
