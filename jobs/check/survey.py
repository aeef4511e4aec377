"""Samples both logs through the job's own readers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobs.sampling.contents import flatten, full_decoder
from jobs.sampling.sample import Limit, Sample, take, take_both
from jobs.sampling.sources import FileSource, Source, is_table
from jobs.sampling.trial import Result, Trial
from pipeline.files.columns import fold
from pipeline.job import Job, Log, fold_type
from pipeline.model import SIDES, Record, Side, Unusable
from pipeline.records.fields import Decoded, lookup
from pipeline.records.identity import header

_BYTES_PER_RECORD = 4096
_ACTIONS_PER_REQUEST = 3
_FIRST_OPENED, _THEN_EVERY = 2000, 16  # Opening a record in full costs more than the job's own reading.
_MOST_NAMES = 10_000


class Census:
    """The names that one log's records have, whether or not the job reads them."""

    def __init__(self, job: Job, log: Log) -> None:
        self._job, self._log, self._decode = job, log, full_decoder(job, log)
        self._passed = self.opened = 0
        self.fields: dict[str, None] = {}
        self.item_fields: dict[str, None] = {}

    def see(self, record: Record) -> None:
        self._passed += 1
        if self._passed > _FIRST_OPENED and self._passed % _THEN_EVERY:
            return
        fields = self._open(record)
        self.opened += 1
        _add_names(self.fields, fields)
        if self._log is self._job.features and self._job.features.items:
            items = lookup(fields, self._job.features.items)
            for item in items[:50] if type(items) is list else ():
                _add_names(self.item_fields, item if type(item) is dict else {})

    def see_columns(self, files: Sequence[Path]) -> None:
        """The job is given only those columns of a table that it names, and under its own spelling."""
        known = set(map(fold, self.fields))
        tables = [file for file in files if is_table(file)][:1]
        for row in take(
            FileSource(tables), lambda record: (None, self._open(record)), Limit.of(200, 4096)
        ).rows:
            _add_names(
                self.fields, {name: value for name, value in row.value.items() if fold(name) not in known}
            )

    def type_of(self, record: Record) -> str:
        """The empty string where an action has none."""
        log = self._job.actions
        value = (
            header(record, log.type_header) if log.type_header else lookup(self._open(record), log.type or "")
        )
        if type(value) is bytes:
            value = value.decode(errors="replace")
        return "" if value is None else fold_type(str(value)[:100])

    def _open(self, record: Record) -> Decoded:
        with suppress(Unusable):
            return self._decode(record.value or b"")
        return {}


def _add_names(names: dict[str, None], record: Decoded) -> None:
    if len(names) < _MOST_NAMES:
        names.update({name: None for name, value in flatten(record).items() if type(value) is not dict})


@dataclass
class Survey:
    job: Job
    samples: dict[Side, Sample[Result | str]]  # Text is the type of an action that nothing names.
    censuses: dict[Side, Census]

    def ignored_types(self) -> Counter[str]:
        return Counter(row.value for row in self.samples["actions"].rows if isinstance(row.value, str))


def take_survey(job: Job, sources: Mapping[Side, Source], records: int, from_ms: int | None = None) -> Survey:
    trial = Trial(job)
    censuses = {side: Census(job, getattr(job, side)) for side in SIDES}

    def read_features(record: Record) -> tuple[int | None, Result | str]:
        censuses["features"].see(record)
        return trial.read("features", record)

    def read_action(record: Record) -> tuple[int | None, Result | str]:
        censuses["actions"].see(record)
        time_ms, result = trial.read("actions", record)
        return time_ms, censuses["actions"].type_of(record) if result is None else result

    limits: dict[Side, Limit] = {
        "features": Limit.of(records, _BYTES_PER_RECORD),
        "actions": Limit.of(records * _ACTIONS_PER_REQUEST, _BYTES_PER_RECORD),
    }
    return Survey(
        job,
        take_both(sources, {"features": read_features, "actions": read_action}, limits, from_ms),
        censuses,
    )
