"""Numbers in a table's cells, as spreadsheets write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5."""

import re
import unicodedata

from pipeline.files.columns import DecimalMark

_SPACES = " '\u2019"
_SPELLING = (
    rf"[-+]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[%s{_SPACES}][0-9]{{3}})+)"
    r"(?:[%s][0-9]+)?(?<=[0-9])(?:[eE][-+]?[0-9]+)?"
)
_SPELLINGS = {".": re.compile(_SPELLING % (",", ".")), ",": re.compile(_SPELLING % (".", ","))}
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")  # as accountants write it
_AS_PLAIN: dict[DecimalMark, dict[int, int | None]] = {
    ".": str.maketrans("", "", "," + _SPACES),
    ",": str.maketrans(",", ".", "." + _SPACES),
}


class AmbiguousNumber(Exception):
    """The text is one number with a decimal point, and another with a decimal comma."""


class NumberReader:
    """Reads one file's numbers. Those that can be read only one way show how to read the others."""

    def __init__(self, given: DecimalMark | None, expects_point: bool) -> None:
        self._marks: tuple[DecimalMark, ...] = (given,) if given else (".", ",")
        self._expects_point = expects_point
        self._seen: set[DecimalMark] = set()
        self._inferred: tuple[str, DecimalMark] | None = None  # the first text that took the file's mark

    def observe(self, text: str) -> None:
        """Looks ahead at a cell, for its decimal mark alone."""
        if len(readings := self._readings(text)) == 1:
            self._seen.update(readings)

    def read(self, text: str) -> str:
        """The plain spelling, or the text as it is if it is no number. Raises AmbiguousNumber."""
        if text.isdigit():
            return text
        whole, _, fraction = text.removeprefix("-").partition(".")
        if len(fraction) != 3 and "." in self._seen and fraction.isdigit() and whole.isdigit():
            return text
        readings = self._readings(text)
        if len(set(readings.values())) < 2:
            if len(readings) == 1:
                self._note(text, *readings)
            return next(iter(readings.values()), text)
        marks = self._seen or ({"."} if self._expects_point and "," not in text else set())
        if len(marks) == 1:
            (mark,) = marks
            self._inferred = self._inferred or (text, mark)
            return readings[mark]
        raise AmbiguousNumber(f"{text!r} could be {readings['.']} or {readings[',']}")

    def _readings(self, text: str) -> dict[DecimalMark, str]:
        text = text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")
        if negative := _NEGATIVE.fullmatch(text):
            text = f"-{negative[1] or negative[2]}"
        return {m: text.translate(_AS_PLAIN[m]) for m in self._marks if _SPELLINGS[m].fullmatch(text)}

    def _note(self, text: str, mark: DecimalMark) -> None:
        self._seen.add(mark)
        if self._inferred and self._inferred[1] != mark:
            raise AmbiguousNumber(f"{text!r} has another decimal mark than the earlier {self._inferred[0]!r}")
