"""Puts together what one partition did with a key: the rerun's account, checked against the output."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from jobs.evidence.outcomes import Outcome
from jobs.evidence.times import known
from jobs.explain.matching import Found
from jobs.explain.rerun import Rejects, Rerun
from jobs.explain.story import Action, Example, LeftOut, Request, Span, Story
from jobs.explain.traces import Sighting, Traces
from pipeline.job import Job
from pipeline.model import Formats, Unusable
from pipeline.output.entry import Entry
from pipeline.worker.local import LocalStore

_MOST_GUESSES = 8
_DIFFERS = (
    "The output has other examples than these records give under today's job file, and they are the ones "
    "shown. negative_rate or the hook has changed since, or some of the key's records were not found."
)


def shown(job: Job, outcome: Outcome, place: str | None, is_forecast: bool = False) -> Example:
    return Example(
        outcome.time_ms,
        outcome.item.decode(errors="replace") or None,
        outcome.correction or None,
        outcome.action_time_ms,
        {label.name: value for label, value in zip(job.labels, outcome.labels, strict=True)},
        outcome.weight,
        "published" if place else "forecast" if is_forecast else "written",
        place,
    )


class Inquiry:
    def __init__(
        self,
        job: Job,
        formats: Formats,
        store: LocalStore,
        entry: Entry,
        records: Sequence[Found],
        rejects: Rejects,
    ) -> None:
        self._job, self._formats, self._store = job, formats, store
        self._entry, self._rejects = entry, rejects
        own = [found for found in records if found.partition == entry.partition]
        self._features, self._actions = (
            [f for f in own if f.side == side] for side in ("features", "actions")
        )
        self._times_ms = [f.time_ms for f in records if f.side == "features" and f.time_ms is not None]

    def tell(self, story: Story, traces: Traces) -> None:
        rerun = self._run(self._job)
        sightings = self._sightings(rerun, traces)
        if not _accounts_for(rerun, sightings):
            # The commit log forgets which actions came after the close, but the examples show it.
            joined = [f for f in self._actions if rerun.fates[f.side, f.record.offset].outcome == "joined"]
            guesses = (self._run(self._job, f.record.offset) for f in joined[::-1][:_MOST_GUESSES])
            rerun = next((guess for guess in guesses if _accounts_for(guess, sightings)), rerun)
        story.requests += [self._request(rerun, found) for found in self._features]
        story.actions += [self._action(rerun, found) for found in self._actions]
        story.examples += [shown(self._job, outcome, place) for outcome, place in sightings]
        if _accounts_for(rerun, sightings):
            unseen = Counter(outcome for outcome, _ in rerun.outcomes)
            unseen -= Counter(outcome for outcome, _ in sightings)
            is_forecast = dict(rerun.outcomes)
            story.examples += [shown(self._job, o, None, is_forecast[o]) for o in unseen.elements()]
        elif rerun.requests:
            story.notes.append(_DIFFERS)

    def _run(self, job: Job, late_from: int | None = None) -> Rerun:
        rerun = Rerun(job, self._formats, self._store, self._entry, self._rejects, late_from)
        return rerun.run(self._features, self._actions)

    def _sightings(self, rerun: Rerun, traces: Traces) -> list[Sighting]:
        if not self._features:
            return []
        due = [outcome for outcome, is_forecast in rerun.outcomes if not is_forecast]
        are_by_action = any(outcome.correction or outcome.action_time_ms for outcome in due)
        records = self._features + (self._actions if are_by_action else [])
        near_ms = [found.time_ms for found in records if found.time_ms is not None]
        return traces.examples(self._entry.partition, near_ms, due) if near_ms else []

    def _request(self, rerun: Rerun, found: Found) -> Request:
        request, rules = Request(*_logged(rerun, found)), self._job.join
        if found in rerun.requests and found.time_ms is not None:
            window, is_on_close = rerun.window(found), rules.emit == "on_close"
            end_ms, clock_ms = found.time_ms + rules.window_ms, self._entry.position.actions.clock.now_ms
            request.window = Span(
                window.start_ms,
                end_ms,
                window.end_ms if rules.correct_until_ms else None,
                rerun.has_closed(found) if is_on_close else clock_ms > end_ms + rules.grace_ms,
                end_ms + rules.grace_ms if is_on_close else None,
                known(clock_ms),
            )
            if found.time_ms in rerun.skipped:
                request.outcome = "skipped"
            elif request.outcome == "request":
                with suppress(Unusable):  # The join reads a record only if an example of it is due.
                    self._note_left_out(request, rerun.chosen[found.time_ms], found)
        return request

    def _note_left_out(self, request: Request, chosen: dict[bytes, bool], found: Found) -> None:
        job = self._job
        items = self._formats.request(found.record.value or b"").items if job.features.items else [b""]
        left: dict[bytes, LeftOut] = {item: "dropped_by_hook" for item, kept in chosen.items() if not kept}
        if job.join.emit == "on_close" and (rest := [item for item in items if item not in chosen]):
            # What would be written if every negative were kept is what sampling left out.
            unsampled = self._run(replace(job, join=replace(job.join, negative_rate=1.0)))
            shown_items = unsampled.chosen[found.time_ms or 0] if job.join.exposure else items
            left |= {item: "sampled_out" if item in shown_items else "not_exposed" for item in rest}
        for item, why in left.items():
            request.left_out.setdefault(why, []).append(item.decode(errors="replace"))

    def _action(self, rerun: Rerun, found: Found) -> Action:
        action = Action(*_logged(rerun, found), type=found.type, item=found.item)
        if found.time_ms is not None and self._times_ms:
            request = rerun.request_of(found)
            times_ms = [request.time_ms or 0] if request else self._times_ms
            action.delay_ms = min((found.time_ms - ms for ms in times_ms), key=abs)
            rules = self._job.join
            is_late = found.record.offset in rerun.after_close or action.delay_ms > rules.window_ms
            if action.outcome == "joined" and rules.emit == "on_close" and is_late:
                action.outcome = "after_close"
        return action


def _logged(rerun: Rerun, found: Found) -> tuple[int, int, int | None, int, str, str | None, bool]:
    record = found.record
    outcome, error = rerun.fates[found.side, record.offset]
    size_bytes, is_committed = len(record.value or b""), rerun.is_committed(found)
    return found.partition, record.offset, found.time_ms, size_bytes, outcome, error, is_committed


def _accounts_for(rerun: Rerun, sightings: Sequence[Sighting]) -> bool:
    return {outcome for outcome, _ in sightings} <= {outcome for outcome, _ in rerun.outcomes}
