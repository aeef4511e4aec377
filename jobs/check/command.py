"""Runs every check, for the topics or for files."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jobs.check import meeting, places, records
from jobs.check.findings import Finding, show
from jobs.check.matching import Matching
from jobs.check.survey import Survey, take_survey
from jobs.sampling.sources import TopicSource, backfill_sources, reaching_kafka
from pipeline.errors import UsageError
from pipeline.files.columns import DecimalMark
from pipeline.job import Job, load_job
from pipeline.kafka.inputs import Topics
from pipeline.model import SIDES, Side
from pipeline.records import formats_for


def run_check(
    path: Path, features: Sequence[str], actions: Sequence[str], decimal_mark: DecimalMark | None, limit: int
) -> bool:
    """Whether the job has passed. Raises Failure where it cannot even be tried."""
    if bool(features) != bool(actions):
        raise UsageError("Give both --features and --actions to try files, or neither to try the topics.")
    job = load_job(path, kafka=False)
    if features:
        return show(_with_files(job, {"features": features, "actions": actions}, decimal_mark, limit))
    try:
        job = load_job(path)
    except UsageError as error:
        raise UsageError(
            f"{error}\nTo try files in place of topics, give --features and --actions."
        ) from None
    with reaching_kafka('Check "bootstrap.servers" and the rest of [kafka].'):
        findings = list(_with_topics(job, limit))
    return show(findings)


def _with_files(
    job: Job, paths: Mapping[Side, Sequence[str]], decimal_mark: DecimalMark | None, limit: int
) -> Iterator[Finding]:
    job, sources = backfill_sources(job, paths, decimal_mark)
    survey = take_survey(job, sources, limit)
    survey.censuses["features"].see_columns(sources["features"].files)
    yield from _of_records(survey, is_live=False)
    yield places.output(job, None)
    yield places.disk(survey, sources)


def _with_topics(job: Job, limit: int) -> Iterator[Finding]:
    topics = Topics(job, formats_for(job))
    inputs = topics.describe()
    logs = topics.unrouted()
    sources = {
        side: TopicSource(logs.cluster, job.kafka, logs.names[side], logs.require(side).partitions)
        for side in SIDES
    }
    survey = take_survey(job, sources, limit, _start_ms(job))
    yield from _of_records(survey, is_live=True)
    if job.actions.source_topic:
        yield meeting.routing(job, topics)
    yield from records.order(survey)
    yield places.output(job, inputs)
    yield places.disk(survey, None)


def _of_records(survey: Survey, is_live: bool) -> Iterator[Finding]:
    for side in SIDES:
        yield records.validity(survey, side, is_live)
    yield from records.fields(survey)
    yield from records.action_types(survey)
    yield from meeting.findings(Matching(survey), is_live)


def _start_ms(job: Job) -> int | None:
    """A job that starts at the end is tried on what has just been logged."""
    if job.join.start == "latest":
        return time.time_ns() // 10**6 - 3 * job.join.window_ms
    return job.join.start if isinstance(job.join.start, int) else None
