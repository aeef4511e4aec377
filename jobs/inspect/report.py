"""Lays out a tally for 80 columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from jobs.inspect.tally import MOST_DISTINCT, FeatureTally, Tally, Values
from jobs.sampling.wording import moment, plain, quoted, share
from pipeline.records.spec import KnownFeature

_MOST_ROWS = 40
_MOST_SHOWN = 16
_NAME_WIDTH = 28
_TIMES = ("join_time_ms", "join_action_time_ms")
_YEAR_10000_MS = 253_402_300_800_000


def table(*headers: str, right: Sequence[int] = ()) -> Table:
    """The last column is cut where the terminal ends."""
    result = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers), expand=True)
    for at, header in enumerate(headers):
        is_last = at == len(headers) - 1
        justify: Any = "right" if at in right else "left"
        result.add_column(header, justify=justify, no_wrap=True, ratio=1 if is_last else None)
    return result


def labels(tally: Tally, known: Mapping[str, KnownFeature]) -> Iterator[RenderableType]:
    if not tally.labels:
        yield Text("No parse spec lies beside these files. Name their labels with --label.", "dim")
        return
    extra = ["corrections", "corrected"] if tally.corrections else []
    rows = table("label", "positives", "rate", "weighted", *extra, "", right=range(1, 4 + len(extra)))
    for name, label in tally.labels.items():
        is_rate = known[name].aggregate == "any" if name in known else label.total == label.positives

        def mean(total: float, count: float, is_rate: bool = is_rate) -> str:
            return share(total, count) if is_rate else f"mean {_number(total / count if count else 0.0)}"

        cells = [
            f"{label.positives:,}",
            mean(label.total, tally.subjects),
            mean(label.weighted_total, tally.weight),
        ]
        if extra and is_rate:
            cells += [f"{label.corrections:,}", share(label.weighted_total + label.corrections, tally.weight)]
        rows.add_row(_name(name), *cells)
    yield rows


def features(tally: Tally, known: Mapping[str, KnownFeature], show_all: bool) -> Iterator[RenderableType]:
    rows = table("feature", "type", "present", "length", "values", right=[2, 3])
    names = [name for name in _ordered([*known, *tally.features], known, tally) if name not in tally.labels]
    for name in names if show_all else names[:_MOST_ROWS]:
        if (feature := tally.features.get(name)) is None:
            rows.add_row(_name(name), known[name].type, "0%", style="yellow")
            continue
        kind = "+".join(sorted(feature.types)) + (" list" if feature.is_sequence else "")
        length = f"{feature.shortest:,}" + (
            f"-{feature.longest:,}" if feature.longest > feature.shortest else ""
        )
        cells = _name(name), kind, share(feature.examples, tally.examples), length, _range(name, feature)
        rows.add_row(*cells, style="yellow" if len(feature.types) > 1 else None)
    yield rows
    if len(names) > _MOST_ROWS and not show_all:
        yield Text(f"… and {len(names) - _MOST_ROWS:,} more features, which --all shows.", "dim")


def example(title: str, values: Values, known: Mapping[str, KnownFeature], tally: Tally) -> RenderableType:
    rows = table(title, "")
    names = _ordered(list(values), known, tally)
    for name in names[:_MOST_SHOWN]:
        shown = ", ".join(_value(name, value) for value in values[name][:20])
        rows.add_row(
            _name(name), shown if len(values[name]) == 1 else f"[{shown}{', …' * (len(values[name]) > 20)}]"
        )
    if len(names) > _MOST_SHOWN:
        rows.add_row(f"… and {len(names) - _MOST_SHOWN:,} more", style="dim")
    return rows


def _ordered(names: list[str], known: Mapping[str, KnownFeature], tally: Tally) -> list[str]:
    """The labels, what the join adds, the declared fields, and then the rest."""
    places = {name: at for at, name in enumerate(known)}

    def place(name: str) -> tuple[bool, bool, int, str]:
        is_added = name.startswith("join_") or name == "sample_weight"
        return name not in tally.labels, not is_added, places.get(name, len(places)), name

    return sorted(set(names), key=place)


def _name(name: str) -> str:
    return plain(plain(name), _NAME_WIDTH)


def _range(name: str, feature: FeatureTally) -> str:
    if texts := feature.distinct:
        if len(texts) <= 5:
            return ", ".join(_value(name, text) for text in sorted(texts))
        return (
            f"over {MOST_DISTINCT:,} distinct" if len(texts) > MOST_DISTINCT else f"{len(texts):,} distinct"
        )
    if feature.least > feature.most:
        return ""
    ends = [_value(name, value) for value in (feature.least, feature.most)]
    if name in _TIMES:
        ends = [end[:10] if ends[0][:10] != ends[1][:10] else end[11:19] for end in ends]
    return " to ".join(dict.fromkeys(ends))


def _value(name: str, value: Any) -> str:
    if type(value) is not bytes:
        return (
            f"{moment(int(value))} UTC" if name in _TIMES and 0 <= value < _YEAR_10000_MS else _number(value)
        )
    try:
        return quoted(value.decode())
    except UnicodeDecodeError:
        return f"<{len(value):,} bytes>"


def _number(value: float) -> str:
    return str(value) if type(value) is int else f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
