"""`fifojoin replay`."""

from contextlib import ExitStack, closing
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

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
from jobs.evidence.published import open_published
from jobs.evidence.scratch import scratch_store
from jobs.evidence.tables import print_json, table
from jobs.evidence.times import read_when
from jobs.rejects.context import Context
from jobs.rejects.originals import Originals
from jobs.rejects.rejoining import Rejoin
from jobs.rejects.verdicts import MEANINGS, Summary
from jobs.rejects.writing import Writer, replayed_job
from jobs.rejects.written import Written
from jobs.sampling.wording import counted, display, plain
from pipeline.errors import UsageError
from pipeline.follow.output import output_name
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.kafka.inputs import Topics
from pipeline.model import SIDES
from pipeline.records import formats_for
from pipeline.records.hook import import_function


def run_replay(path: Path, fix: str | None, since: str | None, dry_run: bool, as_json: bool) -> None:
    from_ms = read_when("--since", since) if since else 0
    with explained():
        job, entries = open_job(path)
        if is_backfill(entries):
            raise UsageError(
                f"{path.name}: {output_name(job)} is the output of a backfill, whose input is not kept.\n"
                "Mend the files or the job file, and backfill into a new output."
            )
        summary = Summary(dry_run=dry_run, output=output_name(replayed_job(job)))
        if count_rejects(entries.values()):
            _replay(job, entries, fix, from_ms, summary)
    summary.tallies.sort(key=lambda tally: (list(MEANINGS).index(tally.verdict), SIDES.index(tally.side)))
    if as_json:
        print_json(summary)
    else:
        display(*_render(summary), wrap=False)


def _replay(job: Job, entries: Entries, fix: str | None, from_ms: int, summary: Summary) -> None:
    formats, mend = formats_for(job), import_function(job, fix, f"--fix {fix}") if fix else None
    require_same_job(job, Topics(job, formats), entries)
    with ExitStack() as cleanup:
        store, logs = cleanup.enter_context(scratch_store(job)), cleanup.enter_context(closing(Logs(job)))
        published = cleanup.enter_context(closing(open_published(job, entries)))
        published.catch_up()
        # 1. Claim the output, so that no other replay can add to it.
        writer = cleanup.enter_context(closing(Writer(job, store.path)))
        if not summary.dry_run:
            writer.claim()
        # 2. Mend the rejected records.
        originals = Originals(job, formats, mend, store.path, summary)
        originals.gather(entries, logs, from_ms, writer)
        context = Context(job, formats, entries, logs, published)
        context.choose(originals)
        # 3. Recall the other records of their keys.
        written = Written(job, context.spans)
        rejoin = Rejoin(job, formats, store, written, writer, summary)
        for side in SIDES:
            rejoin.recall(side, context.records(side, originals))
        rejoin.close_windows()
        # 4. Learn which examples of those keys exist.
        if context.spans.keys() - context.barred.keys():
            for partition, start_ms in context.starts_ms.items():
                written.learn(published.examples(partition, start_ms, -NEVER, ()))
            replayed = replayed_job(job)
            with closing(open_published(replayed, last_entries(replayed))) as earlier:
                earlier.catch_up()
                written.learn(earlier.examples(None, min(context.starts_ms.values()), -NEVER, ()))
        # 5. Write what the rejected records add.
        for side in reversed(SIDES):
            for original in (original for original in originals.of(side) if not original.is_replayed):
                if verdict := context.barred.get(original.key):
                    summary.count(side, verdict)
                elif original.key not in context.spans:
                    summary.count(side, "window_closed")
                else:
                    rejoin.replay(side, original)
        rejoin.finish()


def _render(summary: Summary) -> list[RenderableType]:
    if not summary.tallies:
        return ["There are no rejects to replay."]
    verb = "Would write" if summary.dry_run else "Wrote"
    head = Text(f"{verb} {counted(summary.examples, 'example')} to {plain(summary.output)}.", "bold")
    rows = [
        [f"{t.records:,}", t.side, MEANINGS[t.verdict] + (f". The first: {t.error}" if t.error else "")]
        for t in summary.tallies
    ]
    return [head, table(["rejects", "log", "outcome"], rows, right=("rejects",))]
