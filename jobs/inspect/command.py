"""Reads what a path stands for, and prints the report."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from jobs.inspect import report
from jobs.inspect.reading import (
    Reader,
    Reading,
    count_rejects,
    example_readers,
    reject_readers,
    topic_readers,
)
from jobs.inspect.tally import Tally
from jobs.inspect.target import Target, find_target
from jobs.sampling.wording import counted, display, listed, plain
from pipeline.errors import Failure, UsageError
from pipeline.follow.output import ParseSpec, read_spec
from pipeline.job.settings import Output, Secrets
from pipeline.output.files import PARSE_SPEC, FileDestination
from pipeline.records.spec import KnownFeature

_LISTING_S, _EXAMPLES_S, _REJECTS_S = 3.0, 6.0, 2.0
# Reading a commit log depends on none of an output's settings.
_ANY_OUTPUT = Output(None, None, "none", 0, "none", None, Secrets(), False, None)


def run_inspect(paths: Sequence[str], labels: Sequence[str], show: int, limit: int | None) -> None:
    """With no limit on the examples there is none on the time either."""
    try:
        _inspect(find_target(paths, _LISTING_S if limit else math.inf), labels, show, limit)
    except BrokenPipeError:
        raise  # As after `| head`. The command line ends quietly on it.
    except OSError as error:
        raise Failure(f"Cannot read {paths[0]}: {error}") from None


def _inspect(target: Target, labels: Sequence[str], show: int, limit: int | None) -> None:
    known = _known_features(target)
    if target.job and (topic := target.job.output.topic):
        readers, rejects = topic_readers(target.job, topic), topic_readers(target.job, f"{topic}.rejected")
    else:
        readers, rejects = example_readers(target.examples), reject_readers(target.rejects)
    if not (readers or rejects or known):
        raise Failure(f"{target.title} holds no TFRecords. Name an output that a job has written to.")
    tally = Tally(labels or [name for name, feature in known.items() if feature.role == "label"], show)
    reading = _reading(limit, _EXAMPLES_S)
    for record in reading.records(readers):
        tally.add(record)
    if tally.examples and (unknown := [name for name in labels if name not in tally.features]):
        raise UsageError(
            f"--label: no example has {listed(unknown)}. They have {listed(sorted(tally.features), 20)}."
        )
    parts = [*_head(target, tally, reading, len(readers))]
    if tally.examples:
        parts += ["", *report.labels(tally, known)]
    parts += _rejects(rejects, _reading(limit, _REJECTS_S), target)
    if tally.examples:
        parts += ["", *report.features(tally, known, limit is None)]
    for kind, values in tally.shown:
        parts += ["", report.example(f"a {kind}" if tally.labels else "an example", values, known, tally)]
    if tally.examples or not (reading.damage or tally.malformed):
        display(*parts)
    problems = reading.damage[:5]
    if tally.malformed:
        problems.append(f"{counted(tally.malformed, 'record')} could not be read as an Example.")
    if problems:
        raise Failure("\n".join(map(plain, problems)))


def _reading(limit: int | None, seconds: float) -> Reading:
    return Reading(limit, seconds) if limit else Reading(math.inf, math.inf)


def _known_features(target: Target) -> dict[str, KnownFeature]:
    spec = read_spec(target.job) if target.job else None
    if not target.job and target.root and (data := target.root.read(PARSE_SPEC)):
        try:
            spec = msgspec.json.decode(data, type=ParseSpec)
        except msgspec.DecodeError as error:
            raise Failure(
                f"{target.root.root}/{PARSE_SPEC} cannot be read: {error}. Run the job to write it again."
            ) from None
    return {feature.name: feature for feature in spec.features} if spec else {}


def _head(target: Target, tally: Tally, reading: Reading, files: int) -> Iterator[RenderableType]:
    unit = "partition" if target.job and target.job.output.topic else "file"
    yield Text(plain(target.title), "bold")
    line = f"{counted(tally.examples, 'example')} in {counted(reading.files, unit)}"
    if tally.examples:
        line += f", {decimal(tally.size_bytes // tally.examples)} each"
    if tally.is_listwise:
        line += f", with {counted(tally.subjects, 'item')}"
    yield Text(
        f"{line}. {counted(tally.corrections, 'correction')} among them." if tally.corrections else f"{line}."
    )
    if reading.is_cut or not target.is_listed:
        of = f"{'' if target.is_listed else 'over '}{counted(files, unit)}"
        committed = _committed(target)
        total = sum(committed[f"examples.{kind}"] for kind in ("positive", "negative", "correction"))
        written = f" The job has written {counted(total, 'example')}." if total else ""
        yield Text(f"This is a sample of {of}; --all reads everything.{written}", "yellow")


def _committed(target: Target) -> Counter[str]:
    """The commit log's own counts, which cost one small file a partition."""
    counts: Counter[str] = Counter()
    if target.root and target.is_all_of_root:
        log = FileDestination(_ANY_OUTPUT, target.root)
        for entry in filter(None, map(log.latest, log.partitions())):
            counts.update(entry.position.counts)
    return counts


def _rejects(readers: Sequence[Reader], reading: Reading, target: Target) -> Iterator[RenderableType]:
    counts, errors = count_rejects(reading.records(readers))
    if counts:
        is_sample = reading.is_cut or not target.is_listed
        rows = report.table("rejected", "in sample" if is_sample else "records", "such as", right=[1])
        for reason, count in counts.most_common(8):
            rows.add_row(plain(reason, 20), f"{count:,}", plain(errors[reason]))
        yield from ("", rows)
    elif target.is_listed and (target.is_all_of_root or target.job):
        yield from ("", Text("No record was rejected."))
