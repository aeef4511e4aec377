"""Counts, shares, durations and users' own text, as a report shows them."""

import time
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text

_UNITS_MS = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)]
_ROUND_MS = [
    count * dict(_UNITS_MS)[unit]
    for unit, counts in [("m", (1, 2, 5, 10, 15, 30)), ("h", (1, 2, 3, 6, 12)), ("d", (1, 2, 3, 7, 14, 30))]
    for count in counts
]


def display(*parts: RenderableType, wrap: bool = True) -> None:
    """Nothing in a user's text is taken for markup. Without `wrap`, lines stay whole, to be copied."""
    console = Console(markup=False, emoji=False, highlight=False)
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=not wrap and isinstance(part, str | Text))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def plain(text: str, longest: int = 1000) -> str:
    """On one line, with nothing that a terminal would obey."""
    cut = text if len(text) <= longest else text[: longest - 1] + "…"
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in cut)


def quoted(text: str) -> str:
    return f'"{plain(text, 60)}"'


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(part: float, whole: float) -> str:
    """Only none is 0%, and only all is 100%."""
    percent = 100 * part / whole if whole else 0
    if 99.9 < percent < 100:
        return ">99.9%"
    return "<0.001%" if 0 < percent < 0.001 else f"{percent:.3g}%"


def duration(ms: float) -> str:
    unit, size_ms = next((unit for unit in _UNITS_MS if abs(ms) >= unit[1]), _UNITS_MS[-2 if not ms else -1])
    return f"{round(ms / size_ms, 1):g}{unit}"


def rounded_up(ms: int) -> int:
    """The next duration that a person would write."""
    day_ms = _UNITS_MS[0][1]
    return next((round_ms for round_ms in _ROUND_MS if round_ms >= ms), -(-ms // day_ms) * day_ms)


def moment(time_ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time_ms // 1000))
