"""One request's window: which actions are its own, and which examples come of them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Protocol

from msgspec.structs import replace

from pipeline.job import Job
from pipeline.join.actions import Actions
from pipeline.join.labels import Tally, is_sampled, sampled
from pipeline.join.position import Position
from pipeline.join.requests import Requests
from pipeline.join.rows import Stamp
from pipeline.metrics.tallies import ACTION_DELAY
from pipeline.model import Action, Formats, Pieces, Reason, Request, Side, Subject, Unusable


class Results(Protocol):
    """Where the join's results go."""

    def examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        """Takes all of them, or raises Unusable and takes none."""

    def reject(self, side: Side, offset: int, payload: bytes | None, reason: Reason, error: str) -> None: ...


class Context:
    """What all the windows of one partition share."""

    def __init__(
        self,
        job: Job,
        formats: Formats,
        requests: Requests,
        actions: Actions,
        position: Position,
        results: Results,
    ) -> None:
        self.job, self.formats, self.requests, self.actions = job, formats, requests, actions
        self.position, self.results = position, results
        self.span_ms = job.join.correct_until_ms or job.join.window_ms
        self.no_actions = Tally(job)
        self._label_counts = [f"labels.{label.name}" for label in job.labels]

    def writes_without_actions(self, key: bytes) -> bool:
        """Whether closing this key's window needs its record even if it has no action."""
        job = self.job
        return self.no_actions.exposed and bool(
            job.features.items or is_sampled(key, b"", job.join.negative_rate)
        )

    def reject(self, side: Side, offset: int, payload: bytes | None, reason: Reason, error: str) -> None:
        self.results.reject(side, offset, payload, reason, error)
        self.position.counts[f"{side}.{reason}"] += 1

    def count(self, examples: Sequence[Pieces | None], subjects: Sequence[Subject]) -> None:
        counts, subjects_each = self.position.counts, 1
        if self.job.output.listwise:  # One example, with each label that any of its subjects has.
            labels = list(map(any, zip(*(subject.labels for subject in subjects), strict=True)))
            subjects, subjects_each = [replace(subjects[0], labels=labels)], len(subjects)
        for example, subject in zip(examples, subjects, strict=True):
            if example is None:
                counts["subjects.dropped"] += subjects_each
            elif subject.correction:
                counts["examples.correction"] += 1
            elif any(subject.labels):
                counts["examples.positive"] += 1
                for name in compress(self._label_counts, subject.labels):
                    counts[name] += 1
            else:
                counts["examples.negative"] += 1

    def settle(self, offset: int, outcome: str | None) -> None:
        """Ends an action's wait, if it was waiting."""
        if offset in self.position.waiting:
            self.position.waiting.remove(offset)
            self.position.strays.discard(offset)
            if outcome:
                self.position.counts[outcome] += 1


class Window:
    """The record is read and parsed at most once, and only if an example or an item id is needed."""

    __slots__ = ("_context", "_key", "_offset", "_request", "_value", "end_ms", "start_ms", "time_ms")

    def __init__(self, context: Context, key: bytes, stamp: Stamp, value: bytes | None = None) -> None:
        self._context, self._key, self._value = context, key, value
        self._request: Request | None = None
        self.time_ms, self._offset = stamp
        self.start_ms = context.position.overlaps.get(self._offset, self.time_ms - context.job.join.early_ms)
        self.end_ms = self.time_ms + context.span_ms  # corrections included

    @property
    def is_closed(self) -> bool:
        return (self.time_ms, self._offset) < self._context.position.closed

    def fits(self, action: Action) -> bool:
        return self.start_ms <= action.time_ms <= self.end_ms

    def count_joined(self, action: Action, offset: int) -> None:
        self._context.settle(offset, None)
        self._context.position.counts["actions.joined"] += 1
        ACTION_DELAY.observe((action.time_ms - self.time_ms) / 1000)

    def pass_by(self, action: Action, offset: int) -> None:
        """Notes a waiting action that has this key and lies outside this window."""
        context = self._context
        ttl_ms, since_ms = context.job.store.ttl_ms, action.time_ms - self.time_ms
        # Another request with this key is more than the TTL away. If none can fit, the wait is over.
        if context.span_ms - ttl_ms <= since_ms <= ttl_ms - context.job.join.early_ms:
            context.settle(offset, "actions.outside")
        else:
            context.position.strays.add(offset)

    def meet_waiting(self) -> None:
        """Takes up the actions that came before the request."""
        context = self._context
        for action, offset in self._actions_of_key():
            if offset not in context.position.waiting:
                continue
            if not self.fits(action):
                self.pass_by(action, offset)
            elif self.take(action, offset):
                self.count_joined(action, offset)

    def take(self, action: Action, offset: int) -> bool:
        """Joins an action that fits the open window. False if it has to wait."""
        job = self._context.job
        if job.join.emit == "on_close":
            return not job.features.items  # Only the close shows whether the request has the item.
        tally = Tally(job)
        tally.add(action, offset)
        subject = tally.subject(action.item, action_time_ms=action.time_ms)
        return self._write(action.time_ms, lambda: [subject] if action.item in self._items() else [])

    def close(self, has_actions: bool) -> None:
        tallies: dict[bytes, Tally] = {}
        corrected_ms: dict[bytes, int] = {}

        def subjects() -> list[Subject]:
            if has_actions:
                self._tally(self._own_actions(), tallies, corrected_ms)
            return self._choose(tallies)

        self._write(self.time_ms, subjects)
        for item, time_ms in corrected_ms.items():
            self._write_corrections(time_ms, item, tallies[item])

    def correct(self, action: Action, offset: int) -> bool:
        """Writes the corrections that an action after the close calls for. False if there are none."""
        context = self._context

        def earlier(types: Sequence[int]) -> Iterator[tuple[Action, int]]:
            bounds = (self.start_ms, self.end_ms)
            found = context.actions.of_subject(context.position, self._key, action.item, types, *bounds)
            return (seen for seen in found if seen[1] < offset)

        # Any earlier action of a label has set it or corrected it, so the first one found ends the search.
        names = {
            label.name
            for label in context.job.labels
            if label.aggregate == "any"
            and action.type in label.types
            and not any(earlier(sorted(label.types)))
        }
        if not names or self.time_ms - context.job.join.early_ms < context.position.actions_from_ms:
            return False
        tallies = {action.item: Tally(context.job)}
        self._tally(earlier(range(len(context.job.action_types))), tallies, {})
        tallies[action.item].after_close.add(action.type)
        return self._write_corrections(action.time_ms, action.item, tallies[action.item], names)

    def _actions_of_key(self) -> Iterator[tuple[Action, int]]:
        """Past the window too: an action there must not end as `no_features` because it came first."""
        context = self._context
        return context.actions.of_key(
            context.position, self._key, self.start_ms, self.time_ms + context.job.kept_ms
        )

    def _own_actions(self) -> Iterator[tuple[Action, int]]:
        context = self._context
        items = set(self._items())
        for action, offset in self._actions_of_key():
            if not self.fits(action):
                if offset in context.position.waiting:
                    self.pass_by(action, offset)
            elif action.item in items:
                if offset in context.position.waiting:
                    self.count_joined(action, offset)
                yield action, offset

    def _tally(
        self,
        actions: Iterator[tuple[Action, int]],
        tallies: dict[bytes, Tally],
        corrected_ms: dict[bytes, int],
    ) -> None:
        job, late = self._context.job, self._context.position.late
        for action, offset in actions:
            tally = tallies.get(action.item) or tallies.setdefault(action.item, Tally(job))
            if action.time_ms <= self.time_ms + job.join.window_ms and offset not in late:
                tally.add(action, offset)
            else:
                tally.after_close.add(action.type)
                corrected_ms[action.item] = min(action.time_ms, corrected_ms.get(action.item, action.time_ms))

    def _choose(self, tallies: dict[bytes, Tally]) -> list[Subject]:
        """The subjects to write at the close, after exposure and sampling."""
        job, counts, nothing = self._context.job, self._context.position.counts, self._context.no_actions
        rate = job.join.negative_rate
        shown = self._items()
        if not nothing.exposed:
            shown = [item for item in shown if (t := tallies.get(item)) and (t.positive or t.exposed)]
        positives = {item for item, tally in tallies.items() if tally.positive} if tallies else ()
        if job.output.listwise:  # A list is kept or left out whole.
            kept = shown if positives or is_sampled(self._key, b"", rate) else ()
            positives = set(kept) if positives else ()
        else:
            kept = shown if rate == 1 else sampled(self._key, shown, rate)
            if positives:
                kept = list(filter({*kept, *positives}.__contains__, shown))
        chosen = [
            tallies.get(item, nothing).subject(item, 1.0 if item in positives else 1 / rate) for item in kept
        ]
        counts["subjects.sampled_out"] += len(shown) - len(chosen)
        return chosen

    def _write_corrections(
        self, time_ms: int, item: bytes, tally: Tally, names: set[str] | None = None
    ) -> bool:
        due = [s for s in tally.corrections(item) if names is None or s.correction in names]
        if not (due and (tally.positive or tally.exposed)):
            return False
        return self._write(time_ms, lambda: due if item in self._items() else [])

    def _write(self, time_ms: int, choose: Callable[[], list[Subject]]) -> bool:
        """Writes the chosen subjects' examples. The first failure rejects the record, and is its last."""
        context = self._context
        if self._offset in context.position.failed:
            return False
        try:
            if not (subjects := choose()):
                return False
            built = self._parsed().examples(self._key, self.time_ms, subjects)
            context.results.examples(time_ms, [example for example in built if example is not None])
        except Unusable as error:
            context.position.failed.add(self._offset)
            context.reject("features", self._offset, self._value, error.reason, str(error))
            return False
        context.count(built, subjects)
        return True

    def _items(self) -> Sequence[bytes]:
        return self._parsed().items if self._context.job.features.items else (b"",)

    def _parsed(self) -> Request:
        if self._request is None:
            if self._value is None:
                self._value = self._context.requests.read(self._key, self._offset)
            self._request = self._context.formats.request(self._value)
        return self._request
