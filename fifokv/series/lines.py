"""Reads InfluxDB's line protocol and OpenTSDB's `put` lines.

metric[,tag=value...] field=value[,field=value...] [time]
[put] metric time value [tag=value...]
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import IO

from fifokv.series.batch import FieldValue, checked_number, exact_float, now_ms, series_key, to_ms
from fifokv.series.index import Key
from fifokv.series.schema import Refused, shown

MAX_LINE_BYTES = 2**20

# Takes a line and the number of its time's units in a second, if that is known.
Parser = Callable[[str, int | None], tuple[Key, int, dict[str, FieldValue]]]

_CACHED_SERIES = 2**17
NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_NAME = r"(?:[^ ,=\\]++|\\.)++"
_HEAD = re.compile(r"((?:[^ \\]++|\\.)++) ++")
# A field, then a comma or the rest of the line.
_FIELD = re.compile(
    rf"({_NAME})=(?:({NUMBER})|([-+]?[0-9]{{1,20}}+)[iu]|({_QUOTED})|(t|T|true|True|TRUE)|f|F|false|False|FALSE)"
    r"(?:(,)| ++(\S++)\Z|\Z)"
)
_METRIC = re.compile(r"(?:[^,\\]++|\\.)*+")
_TAG = re.compile(rf",({_NAME})=((?:[^,\\]++|\\.)++)")
_ESCAPE_IN_NAME = re.compile(r"\\([ ,=])")
_ESCAPE_IN_TEXT = re.compile(r'\\(["\\])')
_PUT_VALUE = re.compile(rf"([-+]?[0-9]{{1,20}})|{NUMBER}")
_PUT_SECONDS = re.compile(r"([0-9]{1,11})\.([0-9]{1,9})")


def read_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Of a line that is over the limit, only enough to tell that."""
    read = partial(file.readline, MAX_LINE_BYTES + 1)
    for line in iter(read, b""):
        rest = line
        while len(rest) > MAX_LINE_BYTES and not rest.endswith(b"\n"):
            rest = read()
        yield line


def parse_line_protocol(line: str, per_second: int | None) -> tuple[Key, int, dict[str, FieldValue]]:
    if not (head := _HEAD.match(line)):
        raise Refused("it has no fields. A line reads: metric,tag=value field=1.5 time")
    fields: dict[str, FieldValue] = {}
    at, more = head.end(), ","
    while more:
        if not (field := _FIELD.match(line, at)):
            if head[1] == "put":
                raise Refused("it is one of OpenTSDB's. Give --format opentsdb.")
            raise Refused(
                f"cannot read {shown(line[at:])}. "
                'Fields read a=1.5,b=2i,c="text",d=true, and then comes the time.'
            )
        name, decimal, whole, quoted, true, more, when = field.groups()
        if "\\" in name:
            name = _unescaped(name)
        if decimal or whole:
            fields[name] = checked_number(name, float(decimal) if decimal else int(whole))
        else:
            fields[name] = _ESCAPE_IN_TEXT.sub(r"\1", quoted[1:-1]) if quoted else bool(true)
        at = field.end()
    return line_series(head[1]), read_time_ms(when, per_second) if when else now_ms(), fields


def parse_put(line: str, per_second: int | None) -> tuple[Key, int, dict[str, FieldValue]]:
    words = line.split()
    if words[0] == "put":  # `tsdb import` reads the same lines without it.
        del words[0]
    if len(words) < 3:
        raise Refused("it is too short. A line reads: put metric time value tag=value")
    metric, when, text, *tags = words
    time_ms = read_time_ms(when, per_second)
    if not (number := _PUT_VALUE.fullmatch(text)):
        raise Refused(f"its value, {shown(text)}, is not a number.")
    value = exact_float("value", int(text)) if number[1] else checked_number("value", float(text))
    return put_series(metric, *tags), time_ms, {"value": value}


@lru_cache(1024)  # Neighbouring lines mostly share their time.
def read_time_ms(text: str, per_second: int | None) -> int:
    if re.fullmatch("-?[0-9]{1,20}", text):
        return to_ms(int(text), per_second)
    if per_second in (None, 1) and (seconds := _PUT_SECONDS.fullmatch(text)):
        return int(seconds[1] + seconds[2].ljust(3, "0")[:3])
    raise Refused(f"its time, {shown(text)}, is not a count from the epoch, such as 1767225600.")


@lru_cache(_CACHED_SERIES)
def line_series(head: str) -> Key:
    metric = _METRIC.match(head)
    assert metric, "it matches the empty text too"
    at, tags = metric.end(), []
    while at < len(head):
        if not (tag := _TAG.match(head, at)):
            raise Refused(f"cannot read the tags at {shown(head[at:])}. Each reads ,name=value.")
        tags.append((_unescaped(tag[1]), _unescaped(tag[2])))
        at = tag.end()
    return series_key(_unescaped(metric[0]), tags)


@lru_cache(_CACHED_SERIES)
def put_series(metric: str, *words: str) -> Key:
    tags = [word.partition("=")[::2] for word in words]
    for word, tag in zip(words, tags, strict=True):
        if not all(tag):
            raise Refused(f"cannot read the tag {shown(word)}. Each reads name=value.")
    return series_key(metric, tags)


def _unescaped(name: str) -> str:
    return _ESCAPE_IN_NAME.sub(r"\1", name)
