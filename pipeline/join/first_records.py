"""Stops a new job that can read none of an input, as then the job file is wrong and not the records."""

from collections.abc import Callable, Iterable

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.model import Formats, Record, Side, Unusable

FIRST_RECORDS = 1000


class FirstRecords:
    def __init__(
        self, job: Job, formats: Formats, side: Side, place: Callable[[int], str] | None = None
    ) -> None:
        """`place` says where an offset is, for the message."""
        self._job, self._formats, self._side, self._place = job, formats, side, place
        self._invalid = 0
        self._error = ""
        self.passed = False

    def see(self, records: Iterable[Record], are_all: bool = False) -> None:
        """Reads until one record is valid. Raises Failure once it is clear that none of the first is."""
        for record in records:
            try:
                self._read(record)
            except Unusable as error:
                self._invalid += 1
                if not self._error:
                    self._error = f"{self._place(record.offset)}: {error}" if self._place else str(error)
                if self._invalid == FIRST_RECORDS:
                    raise self._failure() from None
            else:
                self.passed = True
                return
        if are_all and self._invalid:
            raise self._failure()

    def _read(self, record: Record) -> None:
        if self._side == "features":
            self._formats.identify(record)
            self._formats.request(record.value or b"")
        else:
            self._formats.action(record)

    def _failure(self) -> Failure:
        which = "the only record" if self._invalid == 1 else f"each of the first {self._invalid} records"
        return Failure(
            f"{self._job.path.name}: {which} of the {self._side} is invalid. The first: {self._error}\n"
            f"Check the format, key, time and fields under [{self._side}]."
        )
