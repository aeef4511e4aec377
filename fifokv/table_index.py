"""One table's part of the index.

    "k" | table u32 | generation u32 | key  ->  entry
    "f" | table u32 | file u32              ->  salt u64 | size u64 | newest_ms i64
    "g" | table u32                         ->  the live generations, u32 each, newest first

A generation holds the keys of a run of files and is named after the first. Deleting keys one by one would
cost more than writing them did. So when a file of the only generation expires, a second one starts, and the
first is dropped whole after its last file. The index thus holds at most about twice the live keys.
"""

import struct
from collections.abc import Callable, Sequence
from itertools import compress
from operator import not_

from fifokv.files import RecentFile, Summary
from fifokv.index import Index

_TABLE = struct.Struct(">cI")
_NUMBERED = struct.Struct(">cII")
_SUMMARY = struct.Struct("<QQq")
_CHUNK_KEYS = 256
"""A write holds the GIL, so each stays short."""


def indexed_tables(index: Index) -> list[int]:
    return [int.from_bytes(key) for key in index.items(b"g")]


class TableIndex:
    def __init__(self, index: Index, table: int) -> None:
        self._index = index
        self._table = table
        [stored] = index.get_many([_TABLE.pack(b"g", table)])
        self._use([number for (number,) in struct.iter_unpack(">I", stored or b"")])

    def summaries(self) -> dict[int, Summary]:
        """The files whose keys are all here, by number."""
        stored = self._index.items(_TABLE.pack(b"f", self._table))
        return {int.from_bytes(key): Summary._make(_SUMMARY.unpack(value)) for key, value in stored.items()}

    def fill_in(self, keys: list[bytes], entries: list[bytes | None]) -> None:
        """Look up each key whose entry is still None."""
        for prefix in self._prefixes:
            if all(entries):
                return
            missing = compress(keys, map(not_, entries))
            found = self._index.get_many([prefix + key for key in missing])
            if any(found):
                rest = iter(found)
                entries[:] = [entry or next(rest) for entry in entries]

    def entries_from(self, start: bytes, limit: int) -> list[dict[bytes, bytes]]:
        """The next keys of each generation, newest first."""
        return [self._index.items(prefix, start, limit) for prefix in self._prefixes]

    def add(self, file: RecentFile, oldest_file: int, pause: Callable[[], None]) -> None:
        """Take in the keys of the next sealed file, with a pause before each few."""
        generations = self._generations
        if not generations or (len(generations) == 1 and generations[0] < oldest_file):
            self._store([file.id.number, *generations])
        prefix = self._prefixes[0]
        keys, entries = file.sorted_entries()
        for at in range(0, len(keys), _CHUNK_KEYS):
            if at:
                pause()
            chunk = slice(at, at + _CHUNK_KEYS)
            self._index.write(keys[chunk], entries[chunk], prefix=prefix)
        # Last: RocksDB saves writes in order, so a summary proves that the file's keys were saved.
        self._index.write([self._key(b"f", file.id.number)], [_SUMMARY.pack(*file.summary())])

    def trim(self, oldest_file: int | None) -> None:
        """Drop the generation whose files are all gone, or everything if no indexed file is left."""
        generations = self._generations
        if oldest_file is None:
            if generations:
                self.clear()
        elif len(generations) > 1 and generations[0] <= oldest_file:
            ranges = [(self._key(kind, 0), self._key(kind, generations[0])) for kind in (b"k", b"f")]
            self._store(generations[:1], ranges)

    def clear(self) -> None:
        kinds = (b"k", b"f", b"g")
        ranges = [(_TABLE.pack(kind, self._table), _TABLE.pack(kind, self._table + 1)) for kind in kinds]
        self._index.write(drop_ranges=ranges)
        self._use([])

    def _key(self, kind: bytes, number: int) -> bytes:
        return _NUMBERED.pack(kind, self._table, number)

    def _store(self, generations: list[int], drop_ranges: Sequence[tuple[bytes, bytes]] = ()) -> None:
        packed = struct.pack(f">{len(generations)}I", *generations)
        self._index.write([_TABLE.pack(b"g", self._table)], [packed], drop_ranges)
        self._use(generations)

    def _use(self, generations: list[int]) -> None:
        self._generations = generations
        self._prefixes = [self._key(b"k", number) for number in generations]
