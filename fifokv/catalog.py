"""The folder of a store, and store.json in it, which lists the tables."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest as checksum

from fifokv.disk import Disk
from fifokv.errors import Damaged, unknown_version
from fifokv.kinds import Compression
from fifokv.sst import FileId

VERSION = 1


class Folder:
    """Where the parts of a store are."""

    def __init__(self, root: Path, disk: Disk) -> None:
        self.disk = disk
        self.root = root
        self.catalog = root / "store.json"
        self.lock = root / "lock"
        self.buffers = root / "buffers"
        self.index = root / "index"
        self.data = root / "data"

    def path(self, file: FileId) -> Path:
        return self.data / file.name

    def files(self) -> dict[int, list[FileId]]:
        """The SST files by table id, oldest first."""
        try:
            names = self.disk.names(self.data)
        except FileNotFoundError:
            return {}
        tables: dict[int, list[FileId]] = {}
        for file in filter(None, map(FileId.parse, sorted(names))):
            tables.setdefault(file.table, []).append(file)
        return tables


@dataclass(frozen=True)
class Settings:
    id: int
    ttl_ms: int
    own_clock: bool = False
    compression: Compression | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Catalog:
    tables: dict[str, Settings] = field(default_factory=dict)
    next_id: int = 1
    """Ids are never used twice, so the files of a lower id with no table are those of a dropped one."""

    @classmethod
    def load(cls, folder: Folder) -> Catalog | None:
        try:
            handle = folder.disk.open(folder.catalog, "read")
        except FileNotFoundError:
            return None
        try:
            stored = json.loads(handle.read(0, handle.size()).tobytes())
            if stored["version"] != VERSION:
                raise unknown_version(folder.catalog, stored["version"], VERSION)
            if stored.pop("checksum") != _checksum(stored):
                raise Damaged(folder.catalog, "it fails its checksum")
            tables = {name: Settings(**settings) for name, settings in stored["tables"].items()}
            return cls(tables, stored["next_id"])
        except (ValueError, KeyError, TypeError) as error:
            raise Damaged(folder.catalog, "it is not a list of tables") from error

    def save(self, folder: Folder) -> None:
        stored = {"version": VERSION, **asdict(self)}
        text = json.dumps({**stored, "checksum": _checksum(stored)}).encode() + b"\n"
        draft = folder.catalog.with_suffix(".new")
        handle = folder.disk.open(draft, "create")
        handle.write(0, [memoryview(text)])
        handle.sync()
        folder.disk.rename(draft, folder.catalog)
        folder.disk.sync_folder(folder.root)


def _checksum(stored: dict[str, Any]) -> str:
    return f"{checksum(json.dumps(stored).encode()):016x}"
