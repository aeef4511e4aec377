"""A run: the points that one write has for one time slice, in series and time order, cut into blocks.

    "r" | slice u64 | sequence u64                           ->  MessagePack of _Run
    "b" | slice u64 | sequence u64 | column u16 | block u32  ->  the keys (column 0) or a field of a block

Numbers are big-endian, and 2**63 is added to a slice. Of two runs, that with the higher sequence wins.
A run's records have the time of its newest point, so it expires whole.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from fifokv.series.codec import decode_field, decode_keys, encode_field, encode_keys
from fifokv.series.points import Array, Points, merged
from fifokv.table import Table

_BLOCK_POINTS = 4096
_COLUMNS_AT_ONCE = 128
_RUN_KEY = struct.Struct(">cQQ")
_IN_RUN = struct.Struct(">HI")

_Spans = tuple[Array, Array, Array]  # a block's series, and the first and the last time of each


class _Run(msgspec.Struct, array_like=True, dict=True):
    oldest_ms: int
    newest_ms: int
    fields: list[str]
    firsts: list[int]  # each block's first series
    lasts: list[int]

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        return np.array(self.firsts), np.array(self.lasts)

    def blocks_with(self, series: Array) -> list[int]:
        firsts, lasts = self._bounds
        return np.flatnonzero(series.searchsorted(firsts) < series.searchsorted(lasts, "right")).tolist()


_decode_run = msgspec.msgpack.Decoder(_Run).decode


class Wanted(NamedTuple):
    series: Array  # in order
    start_ms: int
    stop_ms: int
    fields: Sequence[str]

    def has(self, series: Array) -> Array:
        return self.series.take(self.series.searchsorted(series), mode="clip") == series  # type: ignore[no-any-return]

    def in_time(self, points: Points) -> Points:
        return points.where((points.times_ms >= self.start_ms) & (points.times_ms < self.stop_ms))

    def among(self, points: Points) -> Points:
        return self.in_time(points.only(self.fields).where(self.has(points.series)))


def write_runs(table: Table, points: Points, slice_ms: int, sequence: int) -> None:
    records: list[tuple[bytes, bytes]] = []
    times_ms: list[int] = []
    for number, part in points.by_slice(slice_ms).items():
        key, names = _run_key(number, sequence), list(part.fields)
        blocks = list(_blocks(part))
        records += [(_block_key(key, 0, at), encode_keys(block)) for at, block in enumerate(blocks)]
        records += [  # Column by column, so that reading one field is one long read.
            (_block_key(key, column, at), encode_field(block.fields[name], len(block)))
            for column, name in enumerate(names, 1)
            for at, block in enumerate(blocks)
            if name in block.fields
        ]
        firsts, lasts = ([int(block.series[end]) for block in blocks] for end in (0, -1))
        run = _Run(int(part.times_ms.min()), int(part.times_ms.max()), names, firsts, lasts)
        records.append((key, msgspec.msgpack.encode(run)))
        times_ms += [run.newest_ms] * (len(records) - len(times_ms))
    table.put_many(records, times_ms=times_ms)


def _blocks(points: Points) -> Iterator[Points]:
    """Each goes on to a series' end, up to twice its size, as whole series tend to share their times."""
    start = 0
    while start < len(points):
        last = points.series[min(start + _BLOCK_POINTS, len(points)) - 1]
        stop = min(int(points.series.searchsorted(last, "right")), start + 2 * _BLOCK_POINTS)
        yield points.cut(start, stop)
        start = stop


def delete_runs_after(table: Table, sequence: int) -> None:
    table.delete_many([key for key, _ in table.scan_stamps(b"r") if _RUN_KEY.unpack(key)[2] > sequence])


class Runs:
    """Those up to a sequence. They never change, so each one's record is read once."""

    def __init__(self, table: Table, slice_ms: int, last_sequence: int) -> None:
        self._table, self._slice_ms, self.last_sequence = table, slice_ms, last_sequence
        self._known: dict[bytes, _Run] = {}

    def read(self, wanted: Wanted, newer: Points) -> Iterator[Points]:
        """The wanted points of the runs and of `newer`, each once, in parts of bounded size."""
        slices = self._find(wanted)
        newer_slices = wanted.among(newer).by_slice(self._slice_ms) if len(newer) else {}
        for number in sorted(slices.keys() | newer_slices.keys()):
            runs = slices.get(number, {})
            for share in _shares(runs, wanted):
                parts, spans = _read_blocks(self._table, runs, share)
                if number in newer_slices:
                    parts.append(share.among(newer_slices[number]))
                may_repeat = number in newer_slices or (len(runs) > 1 and _any_overlap(spans))
                yield from filter(len, [merged(parts)] if may_repeat else parts)

    def _find(self, wanted: Wanted) -> dict[int, dict[bytes, _Run]]:
        start, stop = (
            _run_key(wanted.start_ms // self._slice_ms, 0),
            _run_key(wanted.stop_ms // self._slice_ms + 1, 0),
        )
        stamps = self._table.scan_stamps(start=start, stop=stop)
        keys = [key for key, (newest_ms, _) in stamps if newest_ms >= wanted.start_ms]
        if unknown := [key for key in keys if key not in self._known]:
            found = zip(unknown, self._table.get_many(unknown), strict=True)
            self._known.update({key: _decode_run(data) for key, data in found if data})
        slices: dict[int, dict[bytes, _Run]] = {}
        for key in keys:
            (_, number, sequence), run = _RUN_KEY.unpack(key), self._known.get(key)
            if run and sequence <= self.last_sequence and run.oldest_ms < wanted.stop_ms:
                slices.setdefault(number - 2**63, {})[key] = run
        return slices


def _run_key(number: int, sequence: int) -> bytes:
    return _RUN_KEY.pack(b"r", number + 2**63, sequence)


def _block_key(run_key: bytes, column: int, block: int) -> bytes:
    return b"b" + run_key[1:] + _IN_RUN.pack(column, block)


def _shares(runs: dict[bytes, _Run], wanted: Wanted) -> list[Wanted]:
    """Divides the series so that each share's blocks fit in memory. A block at a border is read twice."""
    firsts = sorted(run.firsts[block] for run in runs.values() for block in run.blocks_with(wanted.series))
    step = max(_COLUMNS_AT_ONCE // (1 + len(wanted.fields)), 8 * len(runs), 1)
    if len(firsts) <= step:
        return [wanted]
    shares = np.split(wanted.series, wanted.series.searchsorted(firsts[step::step]))
    return [wanted._replace(series=series) for series in shares if len(series)]


def _read_blocks(table: Table, runs: dict[bytes, _Run], wanted: Wanted) -> tuple[list[Points], list[_Spans]]:
    blocks: list[tuple[_Run, list[str]]] = []
    keys: list[bytes] = []
    for key, run in runs.items():
        columns = {name: at for at, name in enumerate(run.fields, 1) if name in wanted.fields}
        for block in run.blocks_with(wanted.series):
            blocks.append((run, list(columns)))
            keys += [_block_key(key, column, block) for column in (0, *columns.values())]
    stored, parts, spans = iter(table.get_many(keys)), [], []
    for run, names in blocks:
        key_data, field_data = next(stored), {name: next(stored) for name in names}
        if key_data is None:  # It has just expired.
            continue
        series, counts, times_ms = decode_keys(key_data)
        fields = {name: decode_field(data) for name, data in field_data.items() if data}
        points, ends = Points(series.repeat(counts), times_ms, fields), counts.cumsum()
        spans.append((series, times_ms[ends - counts], times_ms[ends - 1]))
        if not (is_wanted := wanted.has(series)).all():
            points = points.where(is_wanted.repeat(counts))
        is_within = wanted.start_ms <= run.oldest_ms and run.newest_ms < wanted.stop_ms
        parts.append(points if is_within else wanted.in_time(points))
    return parts, spans


def _any_overlap(spans: list[_Spans]) -> bool:
    """Mostly each series goes on where it left off, and then no point can be there twice."""
    if not spans:
        return False
    series, firsts_ms, lasts_ms = map(np.concatenate, zip(*spans, strict=True))
    order = np.lexsort((firsts_ms, series))
    earlier, later = order[:-1], order[1:]
    return bool(((series[earlier] == series[later]) & (lasts_ms[earlier] >= firsts_ms[later])).any())
