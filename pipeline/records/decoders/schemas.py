"""Errors for the schema that Avro and Protobuf need before they can read."""

from pipeline.errors import UsageError
from pipeline.job import Job, Log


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
