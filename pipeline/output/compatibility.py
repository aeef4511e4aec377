"""Whether a job may go on from a commit that an earlier run wrote."""

from typing import Any

import msgspec

from pipeline.errors import Failure, UsageError
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.model import SIDES
from pipeline.output.entry import Entry, Inputs

_START_ANEW = "start a new job: give it another name, store and output, and set `start` under [join]."
_LOG_KEYS = (
    "topic",
    "format",
    "key",
    "key_header",
    "time",
    "time_header",
    "time_unit",
    "time_format",
    "timezone",
)
# Open windows and stored actions were made under these, and examples of both kinds would share a folder.
_FIXED = {
    "features": (*_LOG_KEYS, "items", "item_key"),
    "actions": (*_LOG_KEYS, "type", "type_header", "item", "id"),
    "join": ("window_ms", "early_ms", "emit", "exposure", "correct_until_ms"),
    "output": ("partition_by", "listwise"),
}
# Fields may come and go, but one that changed its type would break the trainers' parse spec.
_FIELD_TABLES = ("features.fields.", "features.item_fields.")


def settings_of(job: Job) -> dict[str, Any]:
    """The settings that a later run is checked against. None of them is a secret."""
    settings = {
        f"{table}.{key}": getattr(getattr(job, table), key) for table, keys in _FIXED.items() for key in keys
    }
    settings["actions.fields"] = list(job.actions.fields.items())
    settings["labels"] = [
        (label.name, label.aggregate, label.field, [job.action_types[index] for index in sorted(label.types)])
        for label in job.labels
    ]
    for prefix, fields in zip(_FIELD_TABLES, (job.features.fields, job.features.item_fields), strict=True):
        settings |= {prefix + name: kind for name, kind in fields.items()}
    return msgspec.json.decode(msgspec.json.encode(settings), type=dict[str, Any])


def _where(job: Job) -> str:
    return job.output.path or f'topic "{job.output.topic}"'


def check_name(entry: Entry, job: Job) -> None:
    if entry.job != job.name:
        raise UsageError(
            f'{job.path.name}: {_where(job)} is the output of the job "{entry.job}".\n'
            f'Give "{job.name}" an output of its own.'
        )


def check_entry(entry: Entry, job: Job, inputs: Inputs) -> None:
    where = _where(job)
    if entry.inputs.are_files and not inputs.are_files:
        raise UsageError(
            f"{job.path.name}: {where} is the output of a backfill.\n"
            "Give the Kafka job its own `path` under [output]. A trainer can read both."
        )
    check_name(entry, job)
    # Until an input has had a valid record, how it is read can still be mended.
    unread = tuple(side for side in SIDES if entry.position.of(side).newest_ms == NEVER)
    for name, now in settings_of(job).items():
        if (unread == SIDES or name.startswith(unread)) and not name.endswith(".topic"):
            continue
        before = entry.settings.get(name, now if name.startswith(_FIELD_TABLES) else None)
        if before != now:
            raise UsageError(
                f"{job.path.name}: {name.removesuffix('_ms')} is {_shown(name, now)}, but "
                f"{where} was written "
                f"with {_shown(name, before)}, and its examples and open windows depend on that.\n"
                f"Change it back, or {_START_ANEW}"
            )
    check_inputs(job, entry.inputs, inputs)


def check_inputs(job: Job, before: Inputs, now: Inputs) -> None:
    if before.partitions != now.partitions:
        raise Failure(
            f"The topics have {now.partitions} partitions, and had {before.partitions} when the job began, "
            f"so requests and their actions are no longer in the same one.\nTo go on, {_START_ANEW}"
        )
    for side in SIDES:
        if getattr(before, f"{side}_id") != getattr(now, f"{side}_id"):
            names = '" or "'.join(dict.fromkeys(getattr(j, side).topic for j in (job.unrouted, job)))
            raise Failure(
                f'Topic "{names}" is not the one that this job has read: it was deleted and '
                f"created again, or this is another cluster.\nTo go on, {_START_ANEW}"
            )


def _shown(name: str, value: object) -> str:
    if value is None:
        return "nothing"
    return f"{value}ms" if name.endswith("_ms") else msgspec.json.encode(value).decode()
