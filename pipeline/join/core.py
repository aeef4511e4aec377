"""One partition's join. It reads no clock, no Kafka and no output, so everything can drive it.

Between any two calls, every example and reject that the position calls for has gone to the results,
and no other. That is what lets a commit be taken at any such moment.
"""

import time
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

from pipeline.job import Job
from pipeline.join.actions import Actions
from pipeline.join.clock import NEVER
from pipeline.join.position import Position
from pipeline.join.requests import Requests
from pipeline.join.rows import Stamp
from pipeline.join.windows import Context, Results, Window
from pipeline.model import Action, Formats, Record, Side, Unusable
from pipeline.routing.envelope import Heartbeat, open_envelope

_MAX_AHEAD_MS = 600_000
_STEP_ROWS = 256  # bounds the time and the output of one `advance`


def _ahead(time_ms: int) -> Unusable:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(min(time_ms // 1000, 253_402_300_799)))
    return Unusable(f"its time, {when} UTC, is more than 10 minutes ahead of the wall clock")


def clock_reading(time_ms: int, record: Record, now_ms: int) -> int:
    """The least of the three times. It runs for every record, and `min` takes twice as long."""
    if (stamp_ms := record.timestamp_ms) and stamp_ms < time_ms:
        time_ms = stamp_ms
    return time_ms if time_ms < now_ms else now_ms


def witness_of(action: Action | int | None, record: Record, now_ms: int) -> tuple[bytes, int] | None:
    """The key and time with which an action moves the clock, if it does."""
    if action is None:
        return None
    key, time_ms = (
        (action.key, action.time_ms)
        if isinstance(action, Action)
        else (record.key or b"%d" % record.offset, action)
    )
    return (key, time_ms) if time_ms <= now_ms + _MAX_AHEAD_MS else None


class Join:
    def __init__(
        self,
        job: Job,
        formats: Formats,
        requests: Requests,
        actions: Actions,
        position: Position,
        results: Results,
    ) -> None:
        self._job, self._formats, self._requests, self._actions = job, formats, requests, actions
        self._context = Context(job, formats, requests, actions, position, results)
        self._on_close = job.join.emit == "on_close"
        self.position = position

    def add(self, side: Side, records: Sequence[Record], now_ms: int) -> None:
        """Takes the next records of a log. Windows close and state goes only in `advance`."""
        position, is_routed = self.position, side == "actions" and self._job.actions.source_topic
        if new := (self._first_copies(records) if is_routed else records):
            position.counts[f"{side}.read"] += len(new)
            (self._add_features if side == "features" else self._add_actions)(new, now_ms)
        if is_routed and records:
            position.actions.offset = records[-1].offset + 1
            position.sources.move(position.actions.clock)

    def replay(self, side: Side, records: Sequence[Record]) -> None:
        """Stores again what the position has already passed. It decides nothing and writes nothing."""
        position = self.position
        records = [record for record in records if position.of(side).counts(record.offset)]
        requests, actions = [], []
        for record in records:
            with suppress(Unusable):
                if side == "features":
                    key, time_ms = self._formats.identify(record)
                    if time_ms >= position.horizon_ms:
                        requests.append((key, (time_ms, record.offset), record.value or b""))
                elif isinstance(action := self._formats.action(record), Action) and not self._is_gone(action):
                    actions.append((action, record))
        if requests:
            self._requests.add(position, requests, self._requests.holders([key for key, _, _ in requests]))
        if actions:
            self._actions.add(position, actions)

    def advance(self) -> bool:
        """Does a bounded share of what the clocks call for. False while more remains."""
        position, rules = self.position, self._job.join
        actions_ms = position.actions.clock.now_ms
        both_ms = min(position.features.clock.now_ms, actions_ms)
        if not self._close_before(actions_ms - rules.window_ms - rules.grace_ms):
            return False
        horizon_ms = both_ms - self._job.kept_ms
        if horizon_ms <= position.horizon_ms:
            return True
        reached_ms = self._give_up_before(horizon_ms - rules.early_ms) + rules.early_ms
        position.horizon_ms = max(position.horizon_ms, reached_ms)
        return reached_ms == horizon_ms

    def finish(self) -> bool:
        """As `advance`, for input that is complete: all windows close and no action waits."""
        end_ms = self.position.actions.newest_ms + 1
        return (
            self._close_before(self.position.features.newest_ms + 1)
            and self._give_up_before(end_ms) == end_ms
        )

    def _add_features(self, records: Sequence[Record], now_ms: int) -> None:
        position, identify, latest_ms = self.position, self._formats.identify, now_ms + _MAX_AHEAD_MS
        keys, times_ms, readings_ms, usable = [], [], [], []
        for record in records:
            try:
                key, time_ms = identify(record)
                if time_ms > latest_ms:
                    raise _ahead(time_ms)
            except Unusable as error:
                self._refuse("features", record, error)
                continue
            keys.append(key)
            times_ms.append(time_ms)
            readings_ms.append(clock_reading(time_ms, record, now_ms))
            usable.append(record)
        holders = self._requests.holders(keys)
        known = self._requests.find(position, keys, times_ms, holders)
        new = []
        for key, time_ms, record in zip(keys, times_ms, usable, strict=True):
            stamp = (time_ms, record.offset)
            if time_ms < position.horizon_ms:
                self._refuse(
                    "features", record, Unusable("it came after the state for its time had gone", "late")
                )
            elif key not in known or self._is_new(stamp, known[key]):
                known.setdefault(key, []).append(stamp)
                new.append((key, stamp, record.value or b""))
        self._requests.add(position, new, holders)
        position.features.offset = records[-1].offset + 1
        position.features.clock.observe(readings_ms, keys, self._job.join.grace_ms)
        if new:
            self._open(new)

    def _is_new(self, stamp: Stamp, others: Sequence[Stamp]) -> bool:
        """Whether a record with a known key is a new request rather than a duplicate."""
        position = self.position
        if any(abs(stamp[0] - other[0]) <= self._job.store.ttl_ms for other in others):
            position.features.skipped.add(stamp[1])
            position.counts["features.duplicate"] += 1
            return False
        for other in others:
            (first_ms, _), (second_ms, second) = sorted((stamp, other))
            start_ms = first_ms + self._context.span_ms + 1
            if start_ms > position.overlaps.get(second, second_ms - self._job.join.early_ms):
                position.overlaps[second] = start_ms
        return True

    def _open(self, requests: Sequence[tuple[bytes, Stamp, bytes]]) -> None:
        position = self.position
        stamps = [stamp for _, stamp, _ in requests]
        if position.first_ms == NEVER:
            position.first_ms = stamps[0][0]
        position.features.newest_ms = max(position.features.newest_ms, max(stamps)[0])
        if self._on_close:
            position.counts["windows.opened"] += len(requests)
        if not position.waiting and min(stamps) >= position.closed:
            return
        acted_on = self._keys_with_actions(requests, self._job.kept_ms)
        closed = position.closed
        self._close([request for request in requests if request[1] < closed], acted_on)
        for key, stamp, value in requests:
            if key in acted_on and stamp >= closed:
                Window(self._context, key, stamp, value).meet_waiting()

    def _close(
        self, requests: Sequence[tuple[bytes, Stamp, bytes | None]], acted_on: Container[bytes]
    ) -> None:
        """Closes windows, given as (key, stamp, the record if it is at hand)."""
        if not requests:
            return
        context, counts = self._context, self.position.counts
        counts["windows.closed"] += len(requests)
        whole_from_ms = self.position.actions_from_ms + self._job.join.early_ms
        whole = [request for request in requests if request[1][0] >= whole_from_ms]
        counts["features.skipped"] += len(requests) - len(whole)
        due = [
            request
            for request in whole
            if request[0] in acted_on or context.writes_without_actions(request[0])
        ]
        if context.no_actions.exposed:
            counts["subjects.sampled_out"] += len(whole) - len(due)
        with self._requests.expecting({stamp[1]: key for key, stamp, value in due if value is None}):
            for key, stamp, value in due:
                Window(context, key, stamp, value).close(key in acted_on)

    def _first_copies(self, records: Sequence[Record]) -> list[Record]:
        """The actions among routed messages, less those that a router has sent before."""
        position, actions = self.position, []
        for record in records:
            envelope = open_envelope(record)
            if isinstance(envelope, Heartbeat):
                position.actions_from_ms = max(position.actions_from_ms, position.sources.hear(envelope))
            elif envelope and not position.sources.is_new(envelope):
                position.actions.skipped.add(record.offset)
                position.counts["actions.resent"] += 1
            elif envelope and envelope.dropped_bytes:
                position.counts["actions.read"] += 1
                error = f"it has {envelope.dropped_bytes:,} bytes, which is more than the routed topic takes"
                self._refuse("actions", record, Unusable(error, "too_large"))
            else:
                actions.append(record)
        return actions

    def _add_actions(self, records: Sequence[Record], now_ms: int) -> None:
        position, context = self.position, self._context
        actions = self._read_actions(records, now_ms)
        if repeats := self._actions.repeats(position, actions, context.span_ms + self._job.join.early_ms):
            position.actions.skipped.update(repeats)
            position.counts["actions.repeat"] += len(repeats)
            actions = [(action, record) for action, record in actions if record.offset not in repeats]
        position.actions.offset = records[-1].offset + 1
        if not actions:
            return
        keys, times_ms = [action.key for action, _ in actions], [action.time_ms for action, _ in actions]
        position.actions.newest_ms = max(position.actions.newest_ms, max(times_ms))
        known = self._requests.find(position, keys, times_ms, self._requests.holders(keys))
        # By key, so that a request with many actions in the batch is read and parsed once.
        by_key = sorted(actions, key=lambda pair: pair[0].key)
        with self._requests.expecting({} if self._on_close else self._asked_for(by_key, known)):
            after_close = self._match(by_key, known)
        self._actions.add(position, actions)
        while after_close:  # Emptied as it goes, since a window keeps the record that it has read.
            self._come_after_close(*after_close.pop(0))

    def _asked_for(
        self, actions: Sequence[tuple[Action, Record]], known: Mapping[bytes, Sequence[Stamp]]
    ) -> dict[int, bytes]:
        """The keys, by offset, of the requests whose windows these actions are in."""
        rules = self._job.join
        return {
            offset: action.key
            for action, _ in actions
            for time_ms, offset in known.get(action.key, ())
            if -rules.early_ms <= action.time_ms - time_ms <= rules.window_ms
        }

    def _match(
        self, actions: Sequence[tuple[Action, Record]], known: Mapping[bytes, Sequence[Stamp]]
    ) -> list[tuple[Window, Action, Record]]:
        """Joins each action or lets it wait. Returns those whose window has closed."""
        context = self._context
        after_close = []
        windows: list[Window] = []
        windows_key = None
        for action, record in actions:
            if action.key != windows_key:
                windows, windows_key = (
                    [Window(context, action.key, s) for s in known.get(action.key, ())],
                    action.key,
                )
            window = next((window for window in windows if window.fits(action)), None)
            if window and window.is_closed:
                after_close.append((window, action, record))
            elif window and window.take(action, record.offset):
                window.count_joined(action, record.offset)
            else:
                self._wait(action, record, () if window else windows)
        return after_close

    def _read_actions(self, records: Sequence[Record], now_ms: int) -> list[tuple[Action, Record]]:
        actions, keys, readings_ms = [], [], []
        for record in records:
            try:
                action = self._formats.action(record)
                if isinstance(action, Action) and action.time_ms > now_ms + _MAX_AHEAD_MS:
                    raise _ahead(action.time_ms)
            except Unusable as error:
                self._refuse("actions", record, error)
                continue
            if isinstance(action, Action):
                actions.append((action, record))
            else:
                self.position.counts["actions.ignored"] += 1
            if witness := witness_of(action, record, now_ms):
                keys.append(witness[0])
                readings_ms.append(clock_reading(witness[1], record, now_ms))
        if not self._job.actions.source_topic:  # Routing mixes its sources, so only heartbeats tell the time.
            self.position.actions.clock.observe(readings_ms, keys, self._job.join.grace_ms)
        return actions

    def _wait(self, action: Action, record: Record, missed: Sequence[Window]) -> None:
        self.position.waiting.add(record.offset)
        if missed:
            missed[0].pass_by(action, record.offset)
        if self._is_gone(action) and record.offset in self.position.waiting:
            self._give_up(record.offset, record.value, key_seen=False)

    def _come_after_close(self, window: Window, action: Action, record: Record) -> None:
        corrects = self._job.join.correct_until_ms is not None
        in_window = action.time_ms <= window.time_ms + self._job.join.window_ms
        if corrects and in_window:
            self.position.late.add(record.offset)
        if (corrects and window.correct(action, record.offset)) or not in_window:
            window.count_joined(action, record.offset)
        else:
            self._context.reject(
                "actions", record.offset, record.value, "late", "its window had already closed"
            )

    def _close_before(self, time_ms: int) -> bool:
        position, end = self.position, (time_ms, 0)
        if not self._on_close or end <= position.closed:
            return True
        rows, position.closed = self._requests.windows.take(position.closed, end, _STEP_ROWS)
        due = [(key, stamp, None) for stamp, key in rows if position.features.counts(stamp[1])]
        self._close(due, self._keys_with_actions(due, self._context.span_ms))
        return position.closed == end

    def _give_up_before(self, time_ms: int) -> int:
        """Ends the wait of the actions before this time. Returns how far it came."""
        due, reached_ms = self._actions.take_waiting(self.position, time_ms, _STEP_ROWS)
        if due:
            keys, times_ms = [key for _, key, _ in due], [stamp[0] for stamp, _, _ in due]
            known = self._requests.find(self.position, keys, times_ms, self._requests.holders(keys))
            for (action_ms, offset), key, value in due:
                # A request that fits the action's time did not take it, so it has failed or lacks the item.
                windows = [Window(self._context, key, stamp) for stamp in known.get(key, ())]
                missed = bool(windows) and not any(w.start_ms <= action_ms <= w.end_ms for w in windows)
                self._give_up(offset, value, key_seen=missed)
        return reached_ms

    def _give_up(self, offset: int, value: bytes | None, key_seen: bool) -> None:
        if key_seen or offset in self.position.strays:
            self._context.settle(offset, "actions.outside")
        else:
            self._context.settle(offset, None)
            what = "key and item" if self._job.features.items else "key"
            self._context.reject("actions", offset, value, "no_features", f"no request has its {what}")

    def _keys_with_actions(
        self, requests: Sequence[tuple[bytes, Stamp, bytes | None]], within_ms: int
    ) -> Container[bytes]:
        newest_ms = self.position.actions.newest_ms
        if not requests or newest_ms == NEVER:
            return ()
        keys, times_ms = [request[0] for request in requests], [request[1][0] for request in requests]
        after_ms = min(within_ms, newest_ms - min(times_ms))
        return self._actions.keys_with_actions(keys, times_ms, self._job.join.early_ms, after_ms)

    def _is_gone(self, action: Action) -> bool:
        return action.time_ms < self.position.horizon_ms - self._job.join.early_ms

    def _refuse(self, side: Side, record: Record, error: Unusable) -> None:
        self.position.of(side).skipped.add(record.offset)
        self._context.reject(side, record.offset, record.value, error.reason, str(error))
