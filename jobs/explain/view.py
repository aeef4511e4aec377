"""A key's story, for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from jobs.evidence.tables import table
from jobs.evidence.times import exact_delay, exact_moment
from jobs.explain.story import Action, Example, Logged, Story
from jobs.sampling.wording import plain

_MOST_ROWS = 40
_OUTCOMES = {
    "request": "the request",
    "skipped": "the request, skipped",
    "before_start": "before the job's start",
    "joined": "in the window",
    "after_close": "after the close",
    "outside": "outside the window",
    "ignored": "ignored type",
    "waiting": "waits for its request",
    "unknown": "its request was not found",
}
_STATES = {"written": "not found in the output", "forecast": "not written yet"}


def render(story: Story) -> Iterator[RenderableType]:
    yield Text(f'Key "{plain(story.key, 200)}" in job {story.job}. Times are UTC.', "bold")
    yield from (plain(sentence) for sentence in story.verdict)
    if story.requests:
        yield ""
        rows = [[_time(r), _place(r), decimal(r.size_bytes), _outcome(r)] for r in story.requests]
        yield from _some(["feature record", "offset", "size", "outcome"], rows)
    for window in (request.window for request in story.requests[:_MOST_ROWS] if request.window):
        until = f", corrections until {exact_moment(ms)}" if (ms := window.correct_until_ms) else ""
        state = "closed" if window.is_closed else "open"
        yield f"window {exact_moment(window.start_ms)} to {exact_moment(window.end_ms)}, {state}{until}"
    if story.actions:
        yield ""
        rows = [_action(action) for action in sorted(story.actions, key=lambda action: action.time_ms or 0)]
        yield from _some(["action", "delay", "type", "item", "offset", "outcome"], rows)
    if story.examples:
        yield ""
        examples = sorted(
            story.examples, key=lambda e: (e.time_ms, not any(e.labels.values()) and bool(e.item))
        )
        yield from _some(["example", "item", "labels", "weight", "state"], [_example(e) for e in examples])
        places = dict.fromkeys(example.place for example in examples[:_MOST_ROWS] if example.place)
        yield from (f"in {plain(place)}" for place in places)
    if story.coverage:
        parts = (
            f"{c.searched:,} of {c.offsets:,} offsets of the {side}" for side, c in story.coverage.items()
        )
        yield Text(f"\nSearched {' and '.join(parts)}.", "dim")
    yield from (Text(plain(note), "yellow") for note in story.notes)


def _some(headers: list[str], rows: list[list[str]]) -> Iterator[RenderableType]:
    yield table(headers, rows[:_MOST_ROWS], right=("delay", "size", "weight"))
    if len(rows) > _MOST_ROWS:
        yield f"and {len(rows) - _MOST_ROWS:,} more, which --json lists"


def _time(logged: Logged) -> str:
    return "unreadable" if logged.time_ms is None else exact_moment(logged.time_ms)


def _place(logged: Logged) -> str:
    return f"[{logged.partition}] {logged.offset}"


def _outcome(logged: Logged) -> str:
    text = (
        f"{logged.outcome}: {logged.error}" if logged.error else _OUTCOMES.get(logged.outcome, logged.outcome)
    )
    return text + " (not committed yet)" * (not logged.is_committed) + " (replayed)" * logged.is_replayed


def _action(action: Action) -> list[str]:
    delay = "" if action.delay_ms is None else exact_delay(action.delay_ms)
    return [_time(action), delay, action.type or "", action.item or "", _place(action), _outcome(action)]


def _example(example: Example) -> list[str]:
    kind = "positive" if any(example.labels.values()) else "negative"
    if example.correction:
        kind = f"correction of {example.correction}"
    if example.action_time_ms is not None:
        kind += f" at {exact_delay(example.action_time_ms - example.time_ms)}"
    labels = " ".join(f"{name}={value:g}" for name, value in example.labels.items())
    return [
        kind,
        example.item or "",
        labels,
        f"{example.weight:g}",
        _STATES.get(example.state, example.state),
    ]
