"""Samples, proposes, tries the job on the sample, and only then writes its file."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from rich.table import Table

from jobs.init.job_file import render
from jobs.init.logs import SampledLog, sample_logs
from jobs.init.proposal import Proposal
from jobs.init.wishes import Connection, Wishes
from jobs.sampling.sample import Limit, take
from jobs.sampling.sources import Source, backfill_sources, reaching_kafka
from jobs.sampling.trial import Trial
from jobs.sampling.wording import display, listed, plain, quoted, share
from pipeline.errors import Failure, UsageError
from pipeline.job import Job, parse_job
from pipeline.job.units import kafka_name
from pipeline.model import SIDES, Side, Unusable

_TRIED_RECORDS = 2000


def run_init(path: Path, force: bool, wishes: Wishes, connection: Connection) -> None:
    if path.suffix != ".toml":  # It may be a log: the second match of a glob that the shell has expanded.
        raise UsageError(
            f"{path}: a job file's name ends in .toml. For several logs, quote a glob or repeat the flag."
        )
    exists = UsageError(f"{path} exists. Name another job file, or give --force to replace it.")
    if path.exists() and not force:
        raise exists
    name = _job_name(path, wishes)
    with reaching_kafka("Check --kafka, and TLS or SASL with -X.") if connection.kafka else nullcontext():
        logs = sample_logs(wishes, connection)
    proposal = Proposal(logs, wishes, bool(connection.kafka))
    folder = path.absolute().parent
    draft = parse_job(render(proposal, name, wishes, connection, folder), folder, kafka=False)
    proposal.doubts += _try(draft, logs, wishes, connection)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(render(proposal, name, wishes, connection, folder))
    except OSError as error:
        raise (
            exists if path.exists() and not force else Failure(f"Cannot write {path}: {error.strerror}.")
        ) from None
    _report(path, proposal, wishes, connection)


def _job_name(path: Path, wishes: Wishes) -> str:
    """It names the consumer group, so two jobs should not both be "job"."""
    if wishes.name is not None:
        try:
            return kafka_name(wishes.name, 200)
        except ValueError as error:
            raise UsageError(f"--name: {error}") from None
    source = Path(wishes.paths["features"][0]).name.partition(".")[0]
    name = f"{source}-join" if path.stem == "job" else path.stem
    return re.sub("[^A-Za-z0-9_]+", "-", name).strip("-")[:100] or "join"


def _try(job: Job, logs: Mapping[Side, SampledLog], wishes: Wishes, connection: Connection) -> list[str]:
    """Reads some records as the job will. Returns what the user should know."""
    files: Mapping[Side, Source] = {}
    if not connection.kafka:
        job, files = backfill_sources(job, wishes.paths)
    trial, doubts = Trial(replace(job, schema_registry=connection.registry)), []
    for side in SIDES:
        read = partial(trial.read, side)
        if files:
            results = [row.value for row in take(files[side], read, Limit.of(_TRIED_RECORDS, 4096)).rows]
        else:
            results = [read(row.value[0])[1] for row in logs[side].sample.rows[:_TRIED_RECORDS]]
        if errors := Counter(str(result) for result in results if isinstance(result, Unusable)):
            cause = plain(errors.most_common(1)[0][0])
            if errors.total() == len(results):
                raise Failure(f"The job would reject all of the {side}: {cause}.\nMend that in the log.")
            part = share(errors.total(), len(results))
            doubts.append(f"{part} of the first {side} would be rejected, as in: {cause}.")
    return doubts


def _summary(proposal: Proposal) -> dict[str, str]:
    link, items, waiting = proposal.link, proposal.items, proposal.waiting
    fields = [*proposal.fields, *proposal.item_fields]
    left_out = [field.name for field in fields if not field.is_used]
    return {
        "key": " = ".join(link.key(side).title for side in SIDES),
        "times": ", ".join(link.timings[side].column.title for side in SIDES),
        "items": f"{items.listed.title}, named by {items.acted_on.title}" if items else "",
        "fields": f"{len(fields) - len(left_out)}" + (f"; left out: {listed(left_out)}" if left_out else ""),
        "labels": listed(label.name for label in proposal.outcomes.labels if not label.left_out),
        "exposure": quoted(proposal.outcomes.exposure) if proposal.outcomes.exposure else "",
        "window": waiting.window
        + (f", corrections until {waiting.correct_until}" if waiting.correct_until else ""),
    }


def _report(path: Path, proposal: Proposal, wishes: Wishes, connection: Connection) -> None:
    table = Table.grid(padding=(0, 2), pad_edge=True)
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for title, text in _summary(proposal).items():
        if text:
            table.add_row(title, text)
    for doubt in proposal.doubts:
        table.add_row("check", doubt, style="yellow")
    print(f"Wrote {plain(str(path))}.")
    display(table)
    print("Read it and keep the labels that you want. Then:")
    for variable, setting in connection.variables.items():
        print(f"  export {variable}=...  # your {setting}")
    files = [word for side in SIDES for given in wishes.paths[side] for word in (f"--{side}", given)]
    for command in ("check", "run" if connection.kafka else "backfill"):
        words = ["fifojoin", command, str(path), *([] if connection.kafka else files)]
        print(f"  {plain(shlex.join(words))}")
