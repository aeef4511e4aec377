"""The examples that exist already, so that a replay writes none of them again."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from jobs.evidence.outcomes import key_of, outcomes_of
from pipeline.errors import Failure
from pipeline.job import Job

# Names an example of a key: the request's time, the item, the corrected label and its one action.
_Mark = tuple[int, bytes, str, tuple[float, ...] | None]


class Written:
    def __init__(self, job: Job, keys: Container[bytes]) -> None:
        self._job, self._keys = job, keys
        self._marks: dict[bytes, Counter[_Mark]] = defaultdict(Counter)

    def learn(self, examples: Iterable[tuple[str, bytes]]) -> None:
        for _, example in examples:
            if key_of(example) in self._keys:
                key, marks = self._read(example)
                self._marks[key].update(marks)

    def take(self, key: bytes, time_ms: int, example: bytes) -> bool:
        """Whether one that exists stands for this example. With on_action, it stands for only one."""
        its_key, marks = self._read(example)
        if not marks or (its_key, marks[0][0]) != (key, time_ms):
            raise Failure(
                f"The hook {self._job.output.transform} changes join_key or join_time_ms, or sets the weight "
                "to 0, so a replay cannot tell which examples exist.\nHave it leave those as they are."
            )
        known = self._marks.get(key, Counter())
        if any(0 < abs(other_ms - time_ms) <= self._job.store.ttl_ms for other_ms, *_ in known):
            return True  # Its request is a duplicate of one that was joined.
        if known[marks[0]] <= 0:
            return False
        if self._job.join.emit == "on_action":  # Two actions of one millisecond give two equal examples.
            known[marks[0]] -= 1
        return True

    def _read(self, example: bytes) -> tuple[bytes, list[_Mark]]:
        """Its own mark comes first. A label that it has set needs no correction."""
        job = self._job
        if not (outcomes := outcomes_of(job, example)):
            return b"", []
        first = outcomes[0]
        item = b"" if job.output.listwise and not first.correction else first.item
        action = None if first.action_time_ms is None else (first.action_time_ms, *map(bool, first.labels))
        marks: list[_Mark] = [(first.time_ms, item, first.correction, action)]
        if job.join.correct_until_ms is not None and not first.correction:
            for outcome in outcomes:
                labels = zip(job.labels, outcome.labels, strict=True)
                marks += [(first.time_ms, outcome.item, label.name, None) for label, value in labels if value]
        return first.key, marks
