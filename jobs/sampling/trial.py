"""Reads single records as the job would, and keeps what a report needs of each."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.files import Unreadable
from pipeline.job import Job
from pipeline.model import Action, Record, Side, Subject, Unusable
from pipeline.records import formats_for
from pipeline.records.identity import MAX_AHEAD_MS

_WRITTEN_REQUESTS = 200


class Served(NamedTuple):
    key: bytes
    items: Sequence[bytes]


# None is an action of a type that nothing names.
Result = Served | Action | Unusable | None


class Trial:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.formats = formats_for(job)
        self._latest_ms = time.time_ns() // 10**6 + MAX_AHEAD_MS
        self._written = 0

    def read(self, side: Side, record: Record) -> tuple[int | None, Result]:
        if type(record.value) is Unreadable:
            return None, Unusable(record.value.error)
        try:
            time_ms, result = self._request(record) if side == "features" else self._action(record)
        except Unusable as error:
            return None, error.with_traceback(None)  # A traceback would keep the record.
        if time_ms is not None and time_ms > self._latest_ms:
            return None, result and Unusable("its time is more than 10 minutes ahead of the wall clock")
        return time_ms, result

    def _request(self, record: Record) -> tuple[int | None, Result]:
        key, time_ms = self.formats.identify(record)
        request = self.formats.request(record.value or b"")
        # Writing an example calls the job's hook. That goes on until it has worked often enough.
        if self._job.output.transform and request.items and self._written < _WRITTEN_REQUESTS:
            job = self._job
            subject = Subject(request.items[0], [0] * len(job.labels), [None] * len(job.actions.fields))
            request.examples(key, time_ms, [subject])
            self._written += 1
        return time_ms, Served(key, request.items)

    def _action(self, record: Record) -> tuple[int | None, Result]:
        action = self.formats.action(record)
        return (action.time_ms, action) if isinstance(action, Action) else (action, None)
