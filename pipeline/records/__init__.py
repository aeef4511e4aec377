"""Record formats: reads both logs, and encodes examples without TensorFlow."""

from pipeline.records.formats import formats_for
from pipeline.records.spec import parse_spec

__all__ = ["formats_for", "parse_spec"]
