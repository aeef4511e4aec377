"""Writes a proposal as TOML with comments."""

import os
import re
import textwrap
from pathlib import Path

from jobs.init.columns import Column
from jobs.init.fields import Field
from jobs.init.labels import ProposedLabel
from jobs.init.proposal import Proposal
from jobs.init.wishes import Connection, Wishes
from jobs.sampling.sample import quantile
from jobs.sampling.wording import counted, duration, plain, share
from pipeline.model import Side

_COMMENT_COLUMN = 32
_WIDTH = 100


def _string(text: str) -> str:
    def escaped(char: str) -> str:
        if char in '"\\':
            return "\\" + char
        return (
            char
            if char.isprintable()
            else f"\\u{ord(char):04X}"
            if char <= "\uffff"
            else f"\\U{ord(char):08X}"
        )

    return '"' + "".join(map(escaped, text)) + '"'


def _value(text: str) -> str:
    """What looks like a variable in a user's name must not be read as one."""
    return _string(re.sub(r"\$\{[A-Za-z_][A-Za-z0-9_]*(:-[^}]*)?\}", r"$\g<0>", text))


def _key(name: str) -> str:
    return name if re.fullmatch("[A-Za-z0-9_-]+", name) else _string(name)


def _line(text: str, comment: str = "", is_used: bool = True) -> str:
    text = text if is_used else f"# {text}"
    return f"{text:<{_COMMENT_COLUMN - 2}}  # {plain(comment)}" if comment else text


def _set(key: str, text: str | None, comment: str = "") -> list[str]:
    return [_line(f"{key} = {_value(text)}", comment)] if text else []


def _offer(key: str, text: str | None, default: str, comment: str) -> list[str]:
    """The setting, or a commented line that shows how to give it."""
    return _set(key, text, comment) or [_line(f"{key} = {_value(default)}", comment, False)]


def _place(key: str, column: Column, comment: str = "") -> list[str]:
    if column.kind == "message":
        return [f"# {key}: {column.title}, which is the default" + (f"; {comment}" if comment else "")]
    return _set(key if column.kind == "field" else f"{key}_header", column.name, comment)


def render(proposal: Proposal, name: str, wishes: Wishes, connection: Connection, folder: Path) -> str:
    counts = {side: len(log.sample.rows) for side, log in proposal.logs.items()}
    sampled = f"{counted(counts['features'], 'feature record')} and {counted(counts['actions'], 'action')}"
    head = [f"# Proposed by `fifojoin init` from {sampled}."]
    for doubt in proposal.doubts:
        head += textwrap.wrap(plain(doubt), _WIDTH, initial_indent="# Check: ", subsequent_indent="#   ")
    topics = {side: paths[0] if connection.kafka else None for side, paths in wishes.paths.items()}
    blocks = [
        head,
        _set("name", name, "names the consumer group and labels the metrics"),
        *_connection(connection),
        _features(proposal, topics["features"], folder),
        _fields("features.fields", proposal.fields, "what goes into an example: int, float or string"),
        _fields("features.item_fields", proposal.item_fields, "the same, from each item"),
        _actions(proposal, topics["actions"], folder),
        _fields("actions.fields", proposal.action_fields, "copied from a subject's first action"),
        _join(proposal),
        *(_label(proposal, label) for label in proposal.outcomes.labels),
        ["[store]", *_set("path", "state", "a local disk, for the requests that wait")],
        ["[output]", *_set("path", "out", "a folder or s3://BUCKET/PREFIX")],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _connection(connection: Connection) -> list[list[str]]:
    if not connection.kafka:
        return [
            [
                _line("[kafka]", "for `fifojoin run`, with the topics below", False),
                '# "bootstrap.servers" = "localhost:9092"',
            ]
        ]
    return [
        [
            _line(f"[{table}]", comment),
            *(f"{_key(name)} = {_string(value)}" for name, value in settings.items()),
        ]
        for table, settings, comment in [
            ("kafka", connection.written_kafka, "handed to librdkafka; ${NAME} is read from the environment"),
            ("schema_registry", connection.written_registry, ""),
        ]
        if settings
    ]


def _log(proposal: Proposal, side: Side, topic: str | None, folder: Path, about_key: str) -> list[str]:
    encoding, timing = proposal.logs[side].encoding, proposal.link.timings[side]
    return [
        f"[{side}]",
        *_offer("topic", topic, side, ""),
        *_set("format", encoding.format),
        *_set("schema", os.path.relpath(encoding.schema, folder) if encoding.schema else None),
        *_set("message", encoding.message),
        *_place("key", proposal.link.key(side), about_key),
        *_place("time", timing.column),
        *_set("time_unit", timing.unit),
        *_set("time_format", timing.pattern),
        *_set("timezone", timing.zone),
    ]


def _features(proposal: Proposal, topic: str | None, folder: Path) -> list[str]:
    about_key = f"{share(proposal.link.meeting.uniqueness, 1)} of its values are distinct"
    lines = _log(proposal, "features", topic, folder, about_key)
    if items := proposal.items:
        lines += _set("items", items.listed.name, "one example for each item")
        lines += _set("item_key", items.key)
    return lines


def _actions(proposal: Proposal, topic: str | None, folder: Path) -> list[str]:
    met, count = len(proposal.link.meeting.pairs), proposal.logs["actions"].columns.count
    lines = _log(proposal, "actions", topic, folder, f"{met:,} of {count:,} met a sampled request")
    if proposal.outcomes.type:
        lines += _place("type", proposal.outcomes.type)
    if items := proposal.items:
        lines += _set("item", items.acted_on.name, f"{share(items.found, 1)} are among their request's items")
    if proposal.action_id:
        lines += _set("id", proposal.action_id.name, "an action that is sent twice counts once")
    if topic and proposal.needs_routing:
        lines.append(_line("route = true", "the actions are not partitioned like the features"))
    return lines


def _fields(table: str, fields: list[Field], comment: str) -> list[str]:
    lines = [_line(f"[{table}]", comment)] if fields else []
    for field in sorted(fields, key=lambda field: not field.is_used):
        text = f'{_key(field.name)} = "{field.type}"' if field.type else _key(field.name)
        lines.append(_line(text, field.note if field.is_used else f"left out: {field.note}", field.is_used))
    return lines


def _join(proposal: Proposal) -> list[str]:
    waiting = proposal.waiting
    return [
        "[join]",
        *_set("window", waiting.window, "how long after a request its actions count"),
        *_set("correct_until", waiting.correct_until, "a later action writes a correction"),
        *_set("exposure", proposal.outcomes.exposure, "a negative is written only if it has this action"),
        *_offer("early", waiting.early, "30s", "how long before its request an action may be stamped"),
        *_offer("grace", waiting.grace, "30s", "how far out of order a topic may be"),
        _line("negative_rate = 0.1", "keeps this share of the negatives, with weights", False),
    ]


def _label(proposal: Proposal, label: ProposedLabel) -> list[str]:
    seen = counted(len(label.pairs), "action")
    if delays_ms := proposal.link.delays_ms(label.pairs):
        half, most = (duration(quantile(delays_ms, fraction)) for fraction in (0.5, 0.99))
        seen += f"; half within {half}, 99% within {most}"
    lines = []
    if label.on:
        on = ", ".join(map(_value, label.on))
        lines.append(f"on = [{on}]" if len(label.on) > 1 else f"on = {on}")
    if label.field:
        lines += [*_set("aggregate", label.aggregate), *_set("field", label.field)]
    comment = f"left out: {label.left_out}" if label.left_out else seen
    is_used = not label.left_out
    return [
        _line(f"[labels.{_key(label.name)}]", comment, is_used),
        *(_line(line, "", is_used) for line in lines),
    ]
