"""Errors for what Avro and Protobuf need before they can read: an extra, and a schema."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import Failure, UsageError
from pipeline.job import Job, Log


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Failure(f'{purpose} needs {error.name}. Install it with: pip install ".[{extra}]"') from None


def schema_error(job: Job, log: Log, key: str, problem: str) -> UsageError:
    side = "features" if log is job.features else "actions"
    return UsageError(f"{job.path}: [{side}] {key} {problem}")


def read_schema_file(job: Job, log: Log) -> bytes:
    assert log.schema
    try:
        return log.schema.read_bytes()
    except OSError as error:
        problem = f"{log.schema}: {error.strerror}. A relative path starts at the job file's folder."
        raise schema_error(job, log, "schema", problem) from None
