"""`fifojoin explain`."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from jobs.evidence.commits import (
    Entries,
    count_rejects,
    explained,
    is_backfill,
    last_entries,
    open_job,
    require_same_job,
)
from jobs.evidence.logs import Logs
from jobs.evidence.scratch import blank_entry, scratch_store
from jobs.evidence.tables import print_json
from jobs.evidence.times import read_when
from jobs.explain.hints import find_hints
from jobs.explain.inquiry import Inquiry, shown
from jobs.explain.matching import Found
from jobs.explain.search import MOST_RECORDS, Search
from jobs.explain.story import Coverage, Request, Story
from jobs.explain.traces import Traces
from jobs.explain.verdict import verdict
from jobs.explain.view import render
from jobs.rejects.writing import has_replayed, replayed_job
from jobs.sampling.wording import display
from pipeline.errors import Failure, UsageError
from pipeline.job import Job
from pipeline.join.sources import Sources
from pipeline.kafka.inputs import Topics
from pipeline.model import SIDES, Side
from pipeline.records import formats_for
from pipeline.records.limits import MAX_ID_BYTES
from pipeline.routing.envelope import Origin, open_envelope

_LONGER = "Give --at with the request's time, more --seconds, or --all."


def run_explain(path: Path, key: str, at: str | None, seconds: float, as_json: bool) -> None:
    story = explain(path, key, read_when("--at", at) if at else None, seconds)
    if as_json:
        print_json(story)
    else:
        display(*render(story), wrap=False)


def explain(path: Path, key_text: str, at_ms: int | None = None, seconds: float = 10) -> Story:
    if not 0 < len(key := os.fsencode(key_text)) <= MAX_ID_BYTES:
        raise UsageError(f"A key has 1 to {MAX_ID_BYTES:,} bytes. Give it as the request's record has it.")
    with explained():
        job, entries = open_job(path)
        story = Story(job=job.name, key=key.decode(errors="replace"))
        with closing(Traces(job, entries, key, seconds)) as traces:
            if is_backfill(entries):
                story.notes.append(
                    "This is a backfill, whose input is not kept. Only its examples were searched."
                )
            else:
                _tell_from_logs(story, job, entries, key, at_ms, seconds, traces)
            if not story.requests:
                near_ms = (
                    [at_ms] if at_ms else [a.time_ms for a in story.actions[:1] if a.time_ms is not None]
                )
                story.examples = [shown(job, *seen) for seen in traces.examples(None, near_ms, None)]
            story.notes += _limits_of_traces(traces, story)
        if count_rejects(entries.values()):
            _tell_of_replay(story, replayed_job(job), key, at_ms, seconds)
        story.verdict = verdict(job, story)
    return story


def _tell_from_logs(
    story: Story, job: Job, entries: Entries, key: bytes, at_ms: int | None, seconds: float, traces: Traces
) -> None:
    formats = formats_for(job)
    require_same_job(job, Topics(job, formats), entries)
    with closing(Logs(job)) as logs:
        search = Search(job, formats, logs, key, seconds)
        search.run(entries, find_hints(job, entries, key), at_ms)
    story.coverage = {side: Coverage(*search.coverage(side)) for side in SIDES}
    story.notes += _limits_of_search(search, story)
    records = [*search.found("features"), *_routed_once(search.found("actions"))]
    if records:
        rejects = traces.rejects(records)
        with scratch_store(job) as store:
            for partition in sorted({found.partition for found in records}):
                entry = entries.get(partition) or blank_entry(job, partition)
                Inquiry(job, formats, store, entry, records, rejects).tell(story, traces)


def _routed_once(actions: list[Found]) -> Iterator[Found]:
    """A router that restarts sends some actions again."""
    sources = {found.partition: Sources() for found in actions}
    for found in actions:
        origin = open_envelope(found.record)
        if not isinstance(origin, Origin) or sources[found.partition].is_new(origin):
            yield found


def _tell_of_replay(story: Story, replayed: Job, key: bytes, at_ms: int | None, seconds: float) -> None:
    try:
        entries = last_entries(replayed)
    except Failure as failure:  # Kafka grants access topic by topic.
        story.notes.append(f"The replays' output was not searched. {str(failure).splitlines()[0]}")
        return
    if not entries:
        return
    records = [*story.requests, *story.actions]
    for logged in records:
        side: Side = "features" if isinstance(logged, Request) else "actions"
        logged.is_replayed = has_replayed(entries[0].position, side, logged.partition, logged.offset)
    has_written = any(logged.is_replayed for logged in records)
    near_ms = [logged.time_ms for logged in records if logged.time_ms is not None]
    near_ms += [at_ms] if at_ms else []
    with closing(Traces(replayed, entries, key, seconds)) as traces:
        sightings = traces.examples(None, near_ms, None if has_written or not story.requests else [])
        if has_written and near_ms and not sightings:  # The fix may have changed the times.
            sightings = traces.examples(None, [], None)
        if traces.are_examples_cut:
            story.notes.append(f"Only part of the replays' output was searched. {_LONGER}")
    story.examples += [replace(shown(replayed, *sighting), state="replayed") for sighting in sightings]


def _limits_of_search(search: Search, story: Story) -> Iterator[str]:
    if (
        not search.found("features")
        and story.coverage["features"].searched < story.coverage["features"].offsets
    ):
        yield f"The search ran out of time. {_LONGER} A worker's machine finds a recent key at once."
    if search.is_window_cut:
        yield "Only part of the window's actions was searched, so some may be missing. Give more --seconds."
    if search.is_window_deleted:
        yield "Kafka has deleted the actions from the start of this window, so some may be missing."
    if search.has_too_many:
        yield f"This key has too many records to explain whole. At most {MOST_RECORDS:,} were used."


def _limits_of_traces(traces: Traces, story: Story) -> Iterator[str]:
    if traces.are_rejects_cut:
        yield "Only some rejects were searched, so a record may have been rejected. Give more --seconds."
    if traces.are_examples_cut:
        yield f"Only part of the examples was searched. {_LONGER}"
    elif any(example.state == "written" for example in story.examples):
        yield (
            "The output lacks an example that these records call for. Its retention has deleted it, or "
            "negative_rate or the hook has changed since."
        )
