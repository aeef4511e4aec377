"""The record formats as a backfill uses them."""

from collections.abc import Mapping

from jobs.backfill.inputs import FileLog
from pipeline.errors import Failure
from pipeline.files import Unreadable
from pipeline.model import Action, Formats, Record, Side, Unusable
from pipeline.records.times import AmbiguousTime


class FileFormats:
    """Stops at a time like 01/02/2026. Rejecting it would silently lose twelve days of each month."""

    def __init__(self, formats: Formats, logs: Mapping[Side, FileLog]) -> None:
        self._identify, self._action, self._logs = formats.identify, formats.action, logs
        self.request = formats.request
        self.first_ignored: int | None = None  # the offset of an action whose type nothing names

    def identify(self, record: Record) -> tuple[bytes, int]:
        try:
            if type(record.value) is Unreadable:
                raise Unusable(record.value.error)
            return self._identify(record)
        except AmbiguousTime as error:
            raise self._stop("features", record, error) from None

    def action(self, record: Record) -> Action | int | None:
        try:
            if type(record.value) is Unreadable:
                raise Unusable(record.value.error)
            action = self._action(record)
        except AmbiguousTime as error:
            raise self._stop("actions", record, error) from None
        if self.first_ignored is None and type(action) is not Action:
            self.first_ignored = record.offset
        return action

    def _stop(self, side: Side, record: Record, error: AmbiguousTime) -> Failure:
        return Failure(
            f"{self._logs[side].place(record.offset)}: {error}.\n"
            f'Under [{side}], write for example time_format = "%d/%m/%Y %H:%M:%S". Nothing was published.'
        )
