"""A record's key and time: from its fields, from its headers, or from the Kafka message itself."""

from pipeline.job import Log
from pipeline.model import Record, Unusable
from pipeline.records.fields import Decoded, lookup
from pipeline.records.limits import MAX_RECORD_BYTES
from pipeline.records.times import YEAR_2000_MS, TimeReader
from pipeline.records.values import as_id

MAX_AHEAD_MS = 10 * 60_000


def payload(record: Record) -> bytes:
    value = record.value
    if value is None:
        raise Unusable("the message has no value: it is a tombstone")
    if len(value) > MAX_RECORD_BYTES:
        raise Unusable(
            f"the record has {len(value):,} bytes, and the limit is {MAX_RECORD_BYTES:,}", "too_large"
        )
    return value


def header(record: Record, name: str) -> bytes | None:
    """The last of several with one name counts, as in Kafka's own clients."""
    for header_name, value in reversed(record.headers or ()):
        if header_name == name:
            return value
    return None


class Identity:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._read_time = TimeReader(log.time_unit, log.time_format, log.timezone).read
        self._key_source = _source("key", log.key, log.key_header) or "the Kafka message's key"
        self._time_source = _source("time", log.time, log.time_header)

    def key(self, record: Record, fields: Decoded) -> bytes:
        log = self._log
        if log.key:
            return as_id(lookup(fields, log.key), self._key_source)
        return as_id(header(record, log.key_header) if log.key_header else record.key, self._key_source)

    def time_ms(self, record: Record, fields: Decoded) -> int:
        if self._time_source:
            return self._logged_time_ms(record, fields)
        stamp_ms = record.timestamp_ms
        if stamp_ms is None or stamp_ms < YEAR_2000_MS:
            problem = "is missing" if stamp_ms is None else f"is {stamp_ms}, which is before the year 2000"
            raise Unusable(f"the Kafka timestamp {problem}; set time to the field that holds the time")
        return stamp_ms

    def _logged_time_ms(self, record: Record, fields: Decoded) -> int:
        log = self._log
        value = lookup(fields, log.time) if log.time else _time_header(record, log.time_header or "")
        try:
            time_ms = self._read_time(value)
        except Unusable as error:
            problem = " is missing" if value is None else f": {error}"
            raise type(error)(f"{self._time_source}{problem}") from None
        # Producers that set no timestamp send -1 or 0.
        stamp_ms = record.timestamp_ms
        if stamp_ms is not None and 0 < stamp_ms < time_ms - MAX_AHEAD_MS:
            ahead = f"{(time_ms - stamp_ms) // 1000:,} s ahead of the Kafka timestamp"
            raise Unusable(f"{self._time_source} is {ahead}, and the limit is {MAX_AHEAD_MS // 1000} s")
        return time_ms


def _time_header(record: Record, name: str) -> bytes | int | None:
    value = header(record, name)
    # Java's LongSerializer. Its first byte is never that of a digit or a letter.
    is_long = value is not None and len(value) == 8 and value[0] < ord(" ")
    return int.from_bytes(value) if value and is_long else value


def _source(what: str, field: str | None, header_name: str | None) -> str | None:
    return f'{what} field "{field}"' if field else f'{what} header "{header_name}"' if header_name else None
