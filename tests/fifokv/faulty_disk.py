"""A disk on real files that knows what was synced, so it can show what a crash would leave at any call."""

import os
import shutil
import threading
from contextlib import contextmanager, suppress

from fifokv.disk import PAGE, Disk, Handle

SECTOR = 512


class _File:
    def __init__(self, path):
        self._handle = Disk().open(path, "read")
        self.synced = b""

    def current(self):
        return os.pread(self._handle.descriptor, self._handle.size(), 0)


class FaultyDisk(Disk):
    """Runs one changing call at a time, and calls `before(name)` first. That may raise, or take an image."""

    def __init__(self, root, before=lambda name: None):
        self.root = root
        self.before = before
        self.lock = threading.RLock()
        self.mapping = None
        self._files = {path: _File(path) for path in self._own_paths()}
        for file in self._files.values():
            file.synced = file.current()
        self._synced_names = dict(self._files)
        self._earlier = [{}]

    @contextmanager
    def call(self, name):
        with self.lock:
            self.before(name)
            yield

    def open(self, path, mode, *, direct=False):
        if mode == "read" or path.is_dir():
            return super().open(path, mode)
        with self.call("open"):
            handle = super().open(path, mode)
            if path not in self._files:
                self._files[path] = _File(path)
            return _FaultyHandle(os.dup(handle.descriptor), self, self._files[path])

    def sync_folder(self, folder):
        with self.call("sync_folder"):
            kept = {path: file for path, file in self._synced_names.items() if path.parent != folder}
            self._synced_names = kept | {p: file for p, file in self._files.items() if p.parent == folder}

    def rename(self, old, new):
        with self.call("rename"):
            super().rename(old, new)
            self._files[new] = self._files.pop(old)

    def remove(self, path):
        with self.call("remove"):
            super().remove(path)
            self._files.pop(path, None)

    def after_kill(self):
        """The files as a kill now would leave them, by their paths within the store."""
        with self.lock:
            image = {path: file.current() for path, file in self._files.items()}
            with suppress(ValueError, TypeError):  # Not mapped. One slice copies all between two puts.
                image[self.root / "buffers"] = self.mapping[:]
            for path in self.root.glob("index/*"):
                with suppress(FileNotFoundError):
                    image[path] = path.read_bytes()
            image = {str(path.relative_to(self.root)): data for path, data in image.items()}
            self._earlier.append(image)
            return image

    def after_power_cut(self, random):
        """Each name, size and sector that was not synced is as it was then or as it is now."""
        with self.lock:
            now, earlier = self.after_kill(), random.choice(self._earlier)
            luck = random.choice([0, 0.5, 0.95])
            image = {name: data for name, data in random.choice([now, earlier]).items() if "index/" in name}
            for path in sorted(self._files.keys() | self._synced_names.keys()):
                if file := (self._files if random.random() < luck else self._synced_names).get(path):
                    image[str(path.relative_to(self.root))] = _mix(file.synced, file.current(), luck, random)
            if "buffers" in now:  # The kernel writes a mapping's pages back whenever it likes.
                image["buffers"] = _mix(earlier.get("buffers", b""), now["buffers"], 0.5, random, PAGE)
            if "store.json" not in image:
                return {}
            return image

    def _own_paths(self):
        return [path for path in self.root.rglob("*") if path.is_file() and path.parent.name != "index"]


class _FaultyHandle(Handle):
    def __init__(self, descriptor, disk, file):
        super().__init__(descriptor)
        self._disk = disk
        self._file = file

    def write(self, offset, pages):
        data = memoryview(b"".join(pages))
        half = len(data) // 2 // SECTOR * SECTOR
        with self._disk.call("write"):
            super().write(offset, [data[:half]])
            if half:
                self._disk.before("torn write")
            super().write(offset + half, [data[half:]])

    def allocate(self, offset, size):
        with self._disk.call("allocate"):
            super().allocate(offset, size)

    def truncate(self, size):
        with self._disk.call("truncate"):
            super().truncate(size)

    def sync(self):
        with self._disk.call("sync"):
            self._file.synced = self._file.current()

    def map(self, size):
        self._disk.mapping = super().map(size)
        return self._disk.mapping


def _mix(old, new, luck, random, unit=SECTOR):
    if old == new:
        return new
    size = len(new if random.random() < luck else old)
    old, new = old.ljust(size, b"\0"), new.ljust(size, b"\0")
    return b"".join((new if random.random() < luck else old)[at : at + unit] for at in range(0, size, unit))[
        :size
    ]


def restore(image, root):
    shutil.rmtree(root, ignore_errors=True)
    for name, data in image.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root
