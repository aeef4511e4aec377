"""Finds damage by reading everything in a store, and repairs it by giving up only what cannot be read."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from fifokv import opening, record, sst
from fifokv.batch import EARLIEST_MS, Batch, deletes
from fifokv.buffers import read_remains
from fifokv.catalog import Catalog, Folder, Settings
from fifokv.disk import Disk, Handle, whole_pages
from fifokv.errors import Damaged, explained
from fifokv.log import Log
from fifokv.options import Options
from fifokv.record import HEAD_BYTES, Entry, Walk
from fifokv.recovery import Progress, RecoveredFile
from fifokv.sst import FileId

_CENTURY_MS = 100 * 365 * 86_400_000


def verify(path: str | os.PathLike[str], *, progress: Progress | None = None) -> list[Damaged]:
    """The first damage in each file that has any. Changes nothing, and works on a store in use."""
    folder = Folder(Path(path).absolute(), Disk())
    with explained(folder.root), ExitStack() as cleanup:
        problems = list(_damaged_files(folder, progress).values())
        try:
            logs = _load(folder, opening.load_catalog(folder, create=False), cleanup, read_only=True)
            problems += [Damaged(folder.path(file), "it is missing") for file in _missing_files(folder, logs)]
            for log in logs:
                for _ in log.all_entries():  # RocksDB checks each block of the index as it reads it.
                    pass
        except Damaged as problem:
            problems.append(problem)
    return problems


def repair(
    path: str | os.PathLike[str], *, progress: Progress | None = None, disk: Disk | None = None
) -> list[str]:
    """Make a closed store sound again, and say what was done.

    A key whose last record is damaged is deleted, so that no older value takes its place.
    """
    folder = Folder(Path(path).absolute(), disk or Disk())
    with explained(folder.root), ExitStack() as locked:
        if not folder.files() and not folder.catalog.exists():
            opening.load_catalog(folder, create=False)  # Says that there is no store.
        opening.lock(folder, locked)
        catalog, done = _repair_catalog(folder)
        with ExitStack() as cleanup:
            logs = _load(folder, catalog, cleanup, read_only=False)
            bad = [*_damaged_files(folder, progress), *_missing_files(folder, logs)]
            indexed = _indexed_entries(logs, bad)
        # First, because records are about to move.
        shutil.rmtree(folder.index)
        folder.disk.sync_folder(folder.root)
        for file in bad:
            lost = _rewrite(folder, file, indexed[file.table, file.number])
            done.append(f"Rewrote {folder.path(file)}. Keys deleted because their values were lost: {lost}.")
        with ExitStack() as cleanup:
            _load(folder, catalog, cleanup, read_only=False)
    return [*done, "Rebuilt the index."]


def _load(folder: Folder, catalog: Catalog, cleanup: ExitStack, *, read_only: bool) -> list[Log]:
    remains = read_remains(folder.disk, folder.buffers)
    _, logs = opening.Opening(folder, catalog, remains, None, read_only).load(
        Options.index_cache_bytes, cleanup
    )
    return list(logs.values())


def _damaged_files(folder: Folder, progress: Progress | None) -> dict[FileId, Damaged]:
    files = [file for table in folder.files().values() for file in table]
    problems = {}
    for done, file in enumerate(files, 1):
        path = folder.path(file)
        with suppress(FileNotFoundError):  # It has expired.
            handle = folder.disk.open(path, "read", direct=True)
            try:
                _check_file(handle, path, file)
            except Damaged as problem:
                if not handle.is_deleted():
                    problems[file] = problem
        if progress:
            progress(done, len(files))
    return problems


def _check_file(handle: Handle, path: Path, file: FileId) -> None:
    header = sst.read_header(handle, path, file.salt)
    for found in Walk(handle.read, file.number, file.salt).records(sst.RECORDS_START, header.durable_end):
        if not found.intact:
            raise Damaged(path, f"the record at byte {found.start} fails its checksum")
    if header.sealed:
        sst.read_footer(handle, path, file.salt, header)


def _missing_files(folder: Folder, logs: list[Log]) -> Iterator[FileId]:
    files = folder.files()
    for log in logs:
        present = {file.number for file in files.get(log.settings.id, [])}
        oldest = min(present, default=log.last_number)
        for number, summary in log.indexed.items():
            if number > oldest and number not in present:
                yield FileId(log.settings.id, number, summary.salt)


def _indexed_entries(logs: list[Log], files: list[FileId]) -> dict[tuple[int, int], dict[bytes, bytes]]:
    """What the index says that these files hold, which may be the only trace of a lost record's key."""
    entries: dict[tuple[int, int], dict[bytes, bytes]] = {(file.table, file.number): {} for file in files}
    tables = {file.table for file in files}
    for log in logs:
        if log.settings.id in tables:
            with suppress(Damaged):
                for key, entry in log.all_entries():
                    if (held := entries.get((log.settings.id, Entry.unpack(entry).file))) is not None:
                        held[key] = entry
    return entries


def _repair_catalog(folder: Folder) -> tuple[Catalog, list[str]]:
    stored = None
    with suppress(Damaged):
        stored = Catalog.load(folder)
    catalog = stored or Catalog()
    unknown = [table for table in folder.files() if table >= catalog.next_id]
    # With its own clock, which nobody has set, a table of unknown TTL loses nothing.
    found = {f"recovered-{table}": Settings(table, _CENTURY_MS, own_clock=True) for table in unknown}
    catalog = Catalog(catalog.tables | found, max(unknown, default=catalog.next_id - 1) + 1)
    if catalog != stored:
        catalog.save(folder)
    return catalog, [f"A table had lost its name and settings. It is now {name!r}." for name in found]


def _rewrite(folder: Folder, file: FileId, indexed: dict[bytes, bytes]) -> int:
    """Replace a file with one that holds its readable records, and tombstones. Returns how many it lost."""
    old = None
    with suppress(FileNotFoundError):
        old = RecoveredFile(folder, file, {}, read_only=True)
    draft = folder.root / "repair.new"
    handle = folder.disk.open(draft, "create")
    entries, end, newest_ms, lost = {}, sst.RECORDS_START, EARLIEST_MS, 0
    for key, entry in sorted(((old.entries if old else {}) | indexed).items(), key=_offset):
        batch = _salvage(old, key, entry) if old else None
        lost += batch is None and not Entry.unpack(entry).is_tombstone
        batch = batch or deletes([key])
        [entries[key]], pieces = record.encode(batch, file.number, file.salt, end)
        handle.write(end, [memoryview(piece) for piece in pieces])
        end += sum(map(len, pieces))
        newest_ms = max(newest_ms, batch.times_ms[0])
    keys = sorted(entries)
    sst.seal(handle, file.salt, whole_pages(end), keys, [entries[key] for key in keys], newest_ms)
    folder.disk.rename(draft, folder.path(file))
    folder.disk.sync_folder(folder.data)
    return lost


def _offset(item: tuple[bytes, bytes]) -> int:
    return Entry.unpack(item[1]).offset


def _salvage(file: RecoveredFile, key: bytes, entry: bytes) -> Batch | None:
    fields = Entry.unpack(entry)
    data = file.read(fields.offset, HEAD_BYTES + fields.key_size + fields.value_size)
    if (value := record.stored_value(data, entry, key, file.id.salt)) is None:
        return None
    return Batch(
        [key], [value.tobytes()], [fields.kind], [fields.time_ms], [fields.tag], len(key), len(value)
    )
