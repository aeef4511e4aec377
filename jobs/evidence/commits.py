"""A job with the last entry of each of its partitions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from jobs.evidence.outcomes import REASONS
from pipeline.errors import Failure, UsageError
from pipeline.follow.output import load_for_reading, output_name
from pipeline.job import Job, load_job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.inputs import Topics
from pipeline.model import SIDES
from pipeline.output.compatibility import check_entry, check_name
from pipeline.output.destination import Destination, open_destination
from pipeline.output.entry import Entry
from pipeline.output.files import FileDestination

THREADS = 8  # S3 takes tens of milliseconds for each request.

NEW_FIX = "Start the job with `fifojoin run`, or check `path` or `topic` under [output]."

Entries = dict[int, Entry]  # by partition


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # The reader has seen enough, as `head` does. Typer ends quietly.
        raise
    except OSError as error:
        raise Failure(f"Cannot go on: {error}\nCheck the settings under [output] and [kafka].") from None


def read_entries(job: Job, destination: Destination) -> Entries:
    if isinstance(destination, FileDestination):
        partitions = destination.partitions()
    else:
        topic = Cluster(job.kafka).topic(f"{job.output.topic}.commits")
        partitions = list(range(topic.partitions if topic else 0))
    with ThreadPoolExecutor(THREADS) as threads:
        return {entry.partition: entry for entry in threads.map(destination.latest, partitions) if entry}


def last_entries(job: Job) -> Entries:
    with closing(open_destination(job)) as destination:
        return read_entries(job, destination)


def open_job(path: Path) -> tuple[Job, Entries]:
    """[kafka] is read only for a job that has run on Kafka, as a backfill's file need not have one."""
    job = load_for_reading(path)
    entries = last_entries(job)
    if not entries:
        raise UsageError(f"{path.name}: {output_name(job)} has no commits.\n{NEW_FIX}")
    check_name(next(iter(entries.values())), job)
    return job if is_backfill(entries) else load_job(path), entries


def is_backfill(entries: Entries) -> bool:
    return any(entry.inputs.are_files for entry in entries.values())


def require_same_job(job: Job, topics: Topics, entries: Entries) -> None:
    """Raises Failure unless these commits were made under this job's rules, from these very topics."""
    inputs = topics.describe()
    for entry in entries.values():
        check_entry(entry, job, inputs)


def totals(entries: Iterable[Entry]) -> Counter[str]:
    return sum((Counter(entry.position.counts) for entry in entries), Counter())


def count_rejects(entries: Iterable[Entry]) -> int:
    counts = totals(entries)
    return sum(counts[f"{side}.{reason}"] for side in SIDES for reason in REASONS)
