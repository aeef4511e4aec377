"""Finds the actions' type and id, and proposes the labels and the exposure."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from jobs.init.columns import Column, Columns, id_text, words_of
from jobs.init.fields import typed
from jobs.init.items import Items
from jobs.init.keys import Link, Pair
from jobs.init.wishes import Wishes
from jobs.sampling.wording import listed, quoted
from pipeline.errors import Failure, UsageError
from pipeline.job import fold_type

_MOST_TYPES = 200
_MOST_LABELS = 8
# Positives are written with or without an exposure, so one that is often lost would inflate the rates.
_LEAST_COVERED = 0.8
_TYPE_WORDS = {
    "event",
    "action",
    "type",
    "name",
    "kind",
    "behavior",
    "behaviour",
    "interaction",
    "activity",
    "evt",
}
_ID_WORDS = {
    "event",
    "evt",
    "action",
    "message",
    "msg",
    "log",
    "insert",
    "dedupe",
    "id",
    "uuid",
    "guid",
    "click",
}
_AMOUNT_WORDS = {
    "seconds",
    "secs",
    "duration",
    "dwell",
    "watch",
    "watched",
    "revenue",
    "amount",
    "value",
    "gmv",
}
_SHOWN = re.compile(
    r"imp|impr|impressions?|expos(e|ed|ures?)|show|shown|display(ed)?|render(ed)?|seen|viewable"
)
_VIEWED = re.compile(r"view(s|ed)?|pv|pageview")
_RESPONSE = re.compile(
    r"(click|tap|like|share|play|purchase|buy|order|cart|addtocart|conver(t|sion)|install|follow|comment|save"
    r"|fav|favou?rite|book|subscribe|watch|checkout|transaction|download|forward|label)(s|d|ed)?"
)
_TRUTH = {"1": True, "true": True, "0": False, "false": False}

Subject = tuple[int, str | None]  # a request's row and an item


@dataclass
class ProposedLabel:
    name: str
    on: list[str]  # empty where actions have no type
    pairs: list[Pair]
    aggregate: str = "any"
    field: str | None = None
    left_out: str = ""  # the reason


@dataclass
class Outcomes:
    type: Column | None
    exposure: str | None = None
    exposed: list[Pair] = field(default_factory=list)
    labels: list[ProposedLabel] = field(default_factory=list)


def type_text(value: Any) -> str | None:
    text = str(value) if type(value) is bool else id_text(value)
    return (fold_type(text) or None) if text and not re.search("[\0\ud800-\udfff]", text) else None


def subject_of(pair: Pair, items: Items | None) -> Subject:
    return pair[0], items.acted_on.ids.get(pair[1]) if items else None


def is_response(name: str) -> bool:
    return any(map(_RESPONSE.fullmatch, words_of(name)))


def is_outcome_flag(column: Column) -> bool:
    """Such as clicked or is_like, holding yes or no."""
    words = [word for word in words_of(column.name) if word not in ("is", "has", "was", "did")]
    is_named = len(words) == 1 and is_response(words[0])
    return is_named and all(type_text(value) in _TRUTH for value in column.values.values())


def find_outcomes(
    actions: Columns, link: Link, items: Items | None, wishes: Wishes, log_name: str
) -> Outcomes:
    taken = [link.key("actions"), link.timings["actions"].column, *([items.acted_on] if items else [])]
    free = [column for column in actions.common(0) if column not in taken]
    pairs = link.meeting.pairs
    if wishes.type:
        column: Column | None = actions.named(wishes.type, "--type")
    else:
        column = (
            _find_type(free, actions.count, {pair[1]: subject_of(pair, items) for pair in pairs})
            if wishes.type is None
            else None
        )
    if column:
        outcomes = _by_type(column, pairs, items, wishes)
    elif wishes.labels or wishes.exposure:
        raise UsageError(
            "--label and --exposure name action types. Name the field that holds them with --type."
        )
    elif flags := [column for column in free if column.kind == "field" and is_outcome_flag(column)]:
        return _by_flags(flags, pairs)
    else:
        name = next((word for word in words_of(log_name) if is_response(word)), "action")
        outcomes = Outcomes(None, labels=[ProposedLabel(name.removesuffix("s"), [], pairs)])
    outcomes.labels += [total for label in outcomes.labels for total in _totals(label, free)]
    return outcomes


def find_id(actions: Columns, link: Link, outcomes: Outcomes, items: Items | None) -> Column | None:
    """A wrong one would drop real actions as repeats, so both its name and its values must fit."""
    parts = [link.key("actions"), outcomes.type, items.acted_on if items else None]
    for column in actions.common(0.5):
        words = set(words_of(column.name.rpartition(".")[2]))
        if column.kind != "field" or column in parts or not (column.is_named_id and words <= _ID_WORDS):
            continue
        ids = {row: column.ids[row] for _, row in link.meeting.pairs if row in column.ids}
        meanings = {(text, *(part.ids.get(row) for part in parts if part)) for row, text in ids.items()}
        is_usable = len(column.ids) == len(column.values) and column.distinct != link.key("actions").distinct
        if ids and is_usable and len(set(ids.values())) >= max(0.99 * len(meanings), 0.5 * len(ids)):
            return column
    return None


def _find_type(columns: list[Column], rows: int, subjects: dict[int, Subject]) -> Column | None:
    def score(column: Column) -> float:
        if len(column.ids) < 0.6 * rows or len(column.distinct) > _MOST_TYPES:
            return 0
        known = sum(
            is_response(text) or _means(_SHOWN, text) or _means(_VIEWED, text) for text in column.distinct
        )
        is_named = column.words and column.words <= _TYPE_WORDS and column.words != {"name"}
        return (
            bool(is_named or _tells_apart(column, subjects))
            + min(known, 2)
            + known / len(column.distinct) / 2
        )

    best = max(columns, key=score, default=None)
    return best if best and score(best) >= 1 else None


def _tells_apart(column: Column, subjects: dict[int, Subject]) -> bool:
    """Whether it is a word that differs between the actions on one subject, as a type does."""
    if len(column.distinct) > 2 * _MOST_LABELS or any(text.isdigit() for text in column.distinct):
        return False
    repeats = len(subjects) - len(set(subjects.values()))
    alike = len(subjects) - len({(subject, column.ids.get(row)) for row, subject in subjects.items()})
    return repeats >= 20 and alike < 0.2 * repeats


def _means(pattern: re.Pattern[str], text: str) -> bool:
    return any(map(pattern.fullmatch, words_of(text))) and not is_response(text)


def _by_type(column: Column, pairs: list[Pair], items: Items | None, wishes: Wishes) -> Outcomes:
    types = {row: type_text(value) for row, value in column.values.items()}
    counts = Counter(filter(None, types.values()))
    by_type: dict[str, list[Pair]] = {name: [] for name, _ in counts.most_common()}
    for pair in pairs:
        if name := types.get(pair[1]):
            by_type[name].append(pair)
    wanted = [fold_type(name) for name in wishes.labels]
    for flag, name in [
        *(("--label", name) for name in wanted),
        ("--exposure", fold_type(wishes.exposure or "")),
    ]:
        if name and name not in by_type:
            raise UsageError(
                f"{flag}: no sampled action has the type {quoted(name)}. They have {listed(by_type)}."
            )
    if wishes.exposure is None:
        exposure = _find_exposure(by_type, wanted, items)
    else:
        exposure = fold_type(wishes.exposure) or None
    names = dict.fromkeys(wanted) or [name for name in by_type if name != exposure]
    labels = [ProposedLabel(_label_name(name, column), [name], by_type[name]) for name in names]
    for at, label in enumerate(() if wanted else labels):
        label.left_out = _reason_against(label, items) or (
            "rarer than the rest" if at >= _MOST_LABELS else ""
        )
    if all(label.left_out for label in labels):
        raise Failure(
            f"None of the action types in {column.title} looks like something to learn: {listed(by_type)}.\n"
            "Choose with --label TYPE, or name another field with --type."
        )
    return Outcomes(column, exposure, by_type.get(exposure or "", []), labels)


def _label_name(action_type: str, column: Column) -> str:
    name = re.sub(r"\W+", "_", action_type).strip("_")
    return name if name[:1].isalpha() else "_".join([*words_of(column.name), name or "other"])


def _reason_against(label: ProposedLabel, items: Items | None) -> str:
    if not label.pairs:
        return "none of these actions met a sampled request"
    if items and items.share_found(label.pairs[:300]) == 0:
        return "these actions name none of the items"
    return (
        "it means seen, but many responses lack it; else give --exposure"
        if _means(_SHOWN, label.on[0])
        else ""
    )


def _find_exposure(by_type: dict[str, list[Pair]], wanted: list[str], items: Items | None) -> str | None:
    """A type that is named so, or that nearly every subject with another action has too."""
    subjects = {name: {subject_of(pair, items) for pair in pairs} for name, pairs in by_type.items()}
    for name in [name for name in subjects if name not in wanted][:_MOST_LABELS]:
        own = subjects[name]
        others = {s for other, some in subjects.items() if other != name for s in some if s[1] or not items}
        covered = len(own & others) / len(others) if others else 1
        if own and _means(_SHOWN, name) and covered >= _LEAST_COVERED:
            return name
        if others and not is_response(name) and covered >= 0.9 and len(own) >= 1.5 * len(others):
            return name
    return None


def _by_flags(flags: list[Column], pairs: list[Pair]) -> Outcomes:
    """For a log with a row for each thing shown, and a column for each response."""
    labels = []
    for column in flags:
        yes = {row: text for row, value in column.values.items() if _TRUTH[text := type_text(value) or ""]}
        own = [pair for pair in pairs if pair[1] in yes]
        if len(flags) == 1:
            return Outcomes(
                column, labels=[ProposedLabel(column.name, sorted(set(yes.values())) or ["1"], own)]
            )
        labels.append(ProposedLabel(column.name, [], own, "max", column.name))
    return Outcomes(None, labels=labels)


def _totals(label: ProposedLabel, columns: Collection[Column]) -> list[ProposedLabel]:
    """A sum for each amount that the label's actions carry, such as the seconds watched."""
    totals = []
    for column in columns if label.pairs and not label.left_out else ():
        if column.kind != "field" or not column.words & _AMOUNT_WORDS:
            continue
        own = Column(
            column.name, values={row: column.values[row] for _, row in label.pairs if row in column.values}
        )
        is_single = all(type(value) is not list for value in own.values.values())
        if len(own.values) * 2 > len(label.pairs) and is_single and len(set(map(str, own.head(50)))) > 1:
            proposed = typed(own)
            if proposed.type in ("int", "float") and not proposed.note:
                name = f"{label.name}_{column.name.rpartition('.')[2]}"
                totals.append(ProposedLabel(name, label.on, label.pairs, "sum", column.name))
    return totals
