"""JSON files: an object a line, an array of objects, or indented objects one after another.

Records are cut out, not parsed, so a bad one is rejected alone and a file of any size streams.
"""

import codecs
import re
from collections.abc import Iterator
from functools import cache, partial
from io import BufferedReader
from pathlib import Path

from pipeline.errors import Failure
from pipeline.files.rows import Row, Rows
from pipeline.records.limits import MAX_RECORD_BYTES

MAX_DEPTH = 64

_BLOCK_BYTES = 2**20
# Searching for a quote alone is several times faster, and right unless a backslash is before it.
_STRING = rb'"(?>[^"]*+(?<!\\)"|[^"\\]*+(?:\\.[^"\\]*+)*+")'
_ARRAY_START = re.compile(rb"\s*\[\s*(?:[{\]]|\Z)")
# A first line that opens an object and leaves it open, or lines that end as on an old Mac.
_NOT_BY_LINES = re.compile(rb"\s*\{(?:[ \t]*\r?\n|[^\n]*\}\r\{)")
_BETWEEN = re.compile(rb"[\s,]*+")


def read_json(path: Path, file: BufferedReader, one_a_line: bool) -> Rows:
    """Many tools write JSON Lines as .json, and some an array as .jsonl, so the first bytes decide."""
    if file.peek(3).startswith(codecs.BOM_UTF8):
        file.read(3)
    head = file.peek(_BLOCK_BYTES)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Failure(f"{path} is not UTF-8 text. Save it as UTF-8.")
    first, newline, _ = head.lstrip().partition(b"\n")
    is_by_lines = one_a_line or (first.startswith(b"{") and (not newline or _is_one_value(first)))
    if is_by_lines and not _ARRAY_START.match(head) and not _NOT_BY_LINES.match(head):
        return Rows(_lines(file), "line")
    return Rows(_Values(path, file).rows(), "row")


def _is_one_value(line: bytes) -> bool:
    return _value().fullmatch(line.rstrip()) is not None


def _lines(file: BufferedReader) -> Iterator[Row]:
    read_line = partial(file.readline, MAX_RECORD_BYTES + 3)
    for number, line in enumerate(iter(read_line, b""), 1):
        if record := line.strip():
            yield number, record
        # What has been read of an endless line is enough to have it rejected for its size.
        while len(line) > MAX_RECORD_BYTES and not line.endswith(b"\n"):
            line = read_line()


@cache
def _value() -> re.Pattern[bytes]:
    """One value, by its brackets and quotes alone, with the commas and spaces after it."""
    nested = b"(?!)"
    for _ in range(MAX_DEPTH):
        nested = rb'[\[{][^"\[\]{}]*+(?:(?:%s|%s)[^"\[\]{}]*+)*+[\]}]' % (_STRING, nested)
    return re.compile(rb"(%s|%s|[-+.\w]++)[\s,]*+" % (nested, _STRING), re.DOTALL)


class _Values:
    """The elements of arrays, and the objects outside any."""

    def __init__(self, path: Path, file: BufferedReader) -> None:
        self._path, self._file = path, file
        self._block, self._at, self._lines_before = b"", 0, 0

    def rows(self) -> Iterator[Row]:
        match_value, number, in_array, has_more = _value().match, 0, False, True
        while True:
            block = self._block
            at = _BETWEEN.match(block, self._at).end()  # type: ignore[union-attr]
            while (in_array or block.startswith(b"{", at)) and (value := match_value(block, at)):
                if has_more and value.end() == len(block):  # It may go on in the next block.
                    break
                number += 1
                yield number, value[1]
                at = value.end()
            self._at = at
            if block.startswith(b"]" if in_array else b"[", at):
                in_array, self._at = not in_array, at + 1
            elif has_more:
                has_more = self._read_more()
            elif in_array or at < len(block):
                raise self._failure()
            else:
                return

    def _read_more(self) -> bool:
        rest = self._block[self._at :]
        if len(rest) > MAX_RECORD_BYTES:
            raise self._failure()
        if not (more := self._file.read(max(_BLOCK_BYTES, len(rest)))):
            return False
        self._lines_before += self._block.count(b"\n", 0, self._at)
        self._block, self._at = rest + more, 0
        return True

    def _failure(self) -> Failure:
        line = self._lines_before + self._block.count(b"\n", 0, self._at) + 1
        text = self._block[self._at : self._at + 40].decode(errors="replace")
        problem = f"{text!r} does not start a whole JSON object" if text else "the array is not closed"
        return Failure(
            f"{self._path}, line {line}: {problem}. The file may be cut short, or have other text in it.\n"
            f"It must hold objects, in an array or one a line, each within {MAX_RECORD_BYTES // 2**20} MiB "
            f"and {MAX_DEPTH} levels."
        )
