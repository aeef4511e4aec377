"""The job file: read, checked and turned into a Job."""

from pipeline.job.load import load_job, parse_job
from pipeline.job.settings import (
    Actions,
    Features,
    FieldType,
    Job,
    Join,
    Label,
    Log,
    Metrics,
    Monitor,
    Output,
    Store,
    fold_type,
)

__all__ = [
    "Actions",
    "Features",
    "FieldType",
    "Job",
    "Join",
    "Label",
    "Log",
    "Metrics",
    "Monitor",
    "Output",
    "Store",
    "fold_type",
    "load_job",
    "parse_job",
]
