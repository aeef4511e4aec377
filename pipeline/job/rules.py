"""The tables [join] and [labels]."""

from datetime import UTC, datetime
from typing import Literal, get_args

from pipeline.job.inputs import field_name
from pipeline.job.settings import Actions, Aggregate, Emit, Join, Label, fold_type
from pipeline.job.table import Table
from pipeline.job.units import duration_ms

_NEEDS_TYPE = "needs actions that have a type. Set type under [actions], or remove this."
# Keeps the weight 1 / negative_rate far below the largest float32.
_LEAST_RATE = 1e-9


def read_join(table: Table, actions: Actions) -> Join:
    window_ms = table.positive("window", duration_ms) or table.missing("window", '"15m"')
    emit: Emit = table.choice("emit", get_args(Emit))
    if emit == "on_action":
        table.forbid(
            ["negative_rate", "correct_until"],
            'cannot be used with emit = "on_action", which writes no negatives. Remove one of the two.',
        )
    if not actions.have_types:
        table.forbid(["exposure"], _NEEDS_TYPE)
    correct_until_ms = table.parsed("correct_until", duration_ms)
    if correct_until_ms is not None and correct_until_ms < window_ms:
        table.refuse("correct_until", "It counts from the request, so make it longer than the window.")
    rate = table.parsed("negative_rate", _rate)
    start = table.parsed("start", _start)
    return Join(
        window_ms=window_ms,
        early_ms=table.duration_ms("early", 30_000),
        grace_ms=table.duration_ms("grace", 30_000),
        emit=emit,
        negative_rate=1.0 if rate is None else rate,
        exposure=_action_type(table, "exposure", table.values["exposure"]) if "exposure" in table else None,
        correct_until_ms=correct_until_ms,
        silence_limit_ms=table.duration_ms("silence_limit", 3_600_000),
        start="earliest" if start is None else start,
    )


def read_labels(table: Table, actions: Actions, join: Join) -> tuple[tuple[Label, ...], tuple[str, ...]]:
    """The labels, and the action types that they and the exposure name."""
    tables = {name: table.table(name).check_keys("labels.NAME") for name in table.values}
    if any(not name.strip() for name in tables):
        table.fail('""', "is an empty name. Name the label, as in [labels.click].")
    named = {name: _types_of(label, actions) for name, label in tables.items()}
    exposure = [] if join.exposure is None else [join.exposure]
    action_types = tuple(sorted(set(exposure).union(*named.values())))
    labels = tuple(
        _read_label(name, label, frozenset(map(action_types.index, named[name])), actions)
        for name, label in tables.items()
    )
    return labels, action_types


def _read_label(name: str, table: Table, types: frozenset[int], actions: Actions) -> Label:
    aggregate: Aggregate = table.choice("aggregate", get_args(Aggregate))
    if aggregate in ("any", "count"):
        table.forbid(["field"], 'needs aggregate = "sum", "max" or "min". Set one, or remove this.')
    elif "field" not in table:
        table.missing("field", f'"seconds", to say which number of an action to {aggregate}')
    if actions.format == "raw":
        table.forbid(
            ["field"], 'names a field, but actions of format = "raw" have none. Change their format.'
        )
    return Label(name, aggregate, field_name(table, "field"), types)


def _types_of(table: Table, actions: Actions) -> set[str]:
    if not actions.have_types:
        table.forbid(["on"], _NEEDS_TYPE)
        return {""}
    if "on" not in table:
        table.missing("on", '"click", or a list of action types')
    on = table.values["on"]
    if on == []:
        table.refuse("on", "Name at least one action type.")
    return {_action_type(table, "on", value) for value in (on if isinstance(on, list) else [on])}


def _action_type(table: Table, key: str, value: object) -> str:
    folded = fold_type(table.expand(key, str(value))) if isinstance(value, str | int) else ""
    return folded or table.refuse(key, 'Write an action type in quotes, such as "click".')


def _rate(text: str) -> float:
    try:
        if (rate := float(text)) == 0 or _LEAST_RATE <= rate <= 1:
            return rate
    except ValueError:
        pass
    raise ValueError("Write the share of negatives to keep, from 0 to 1, such as 0.1.")


def _start(text: str) -> Literal["earliest", "latest"] | int:
    if text.lower() in ("earliest", "latest"):
        return "latest" if text.lower() == "latest" else "earliest"
    try:
        moment = datetime.fromisoformat(text)
        if moment.year >= 1970:
            return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
    except ValueError:
        pass
    raise ValueError('Write "earliest", "latest" or a date and time such as 2026-01-31T08:00:00Z.')
