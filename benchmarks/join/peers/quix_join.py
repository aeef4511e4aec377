"""The join on Quix Streams: RocksDB state with a changelog, and files published at each checkpoint.

Quix has no timers and no transaction that spans files. So a heap closes the windows, and the output
is at least once. Its own joins keep values as JSON, which costs far more than `set_bytes`.
"""

import heapq
import json
import multiprocessing
import os
import struct
import sys
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import sleep
from typing import Any, BinaryIO

import msgspec
import xxhash
from fastcrc import crc32
from quixstreams import Application, message_context
from quixstreams.sinks import BaseSink
from quixstreams.state.rocksdb import RocksDBOptions

from benchmarks.join import tf_example

Clicks = list[tuple[int, str]]  # time and item
_LABEL_TYPES = {
    "join_key": "string",
    "join_time_ms": "int",
    "click": "int",
    "sample_weight": "float",
    "join_item": "string",
    "join_action_time_ms": "int",
}


def _checksum(*pieces: bytes) -> bytes:
    crc = 0
    for piece in pieces:
        crc = crc32.iscsi(piece, crc)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class Files(BaseSink):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        super().__init__(on_client_connect_success=lambda: None)
        self._folder = folder
        self._file: BinaryIO | None = None

    def add(self, value: list[bytes], *_: object, **__: object) -> None:
        self._file = self._file or (self._folder / uuid.uuid4().hex).open("wb")
        length = struct.pack("<Q", sum(map(len, value)))
        self._file.writelines((length, _checksum(length), *value, _checksum(*value)))

    def flush(self) -> None:
        if self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
            Path(self._file.name).rename(f"{self._file.name}.tfrecord")
            self._file = None


class Join:
    """A key's state is its features and a note: the request's time, and the clicks."""

    def __init__(self, task: dict[str, Any], frame: Any, files: Files, finish: Callable[[], None]) -> None:
        self._task = task
        self._frame = frame
        self._files = files
        self._finish = finish
        self._left = list(task["records"])
        self._on_action = task["emit"] == "on_action"
        self._timers: dict[int, list[tuple[int, bytes]]] = defaultdict(list)

    def process(self, value: bytes, key: bytes, time: int, _: object) -> None:
        context = message_context()
        partition = context.partition
        checkpoint = self._frame.processing_context.checkpoint
        self._state = checkpoint.get_store_transaction(stream_id=self._frame.stream_id, partition=partition)
        self._due = self._timers[partition]
        # Quix hands over the two logs in order of time, so one clock serves for both.
        self._fire_timers(time - self._task["grace_ms"])
        receive = self._on_features if context.topic == self._task["features_topic"] else self._on_click
        receive(key, time, value)
        self._left[partition] -= 1
        if not self._left[partition]:
            self._fire_timers(sys.maxsize)
            self._finish()

    def _on_features(self, key: bytes, time: int, features: bytes) -> None:
        known_time, clicks = self._state.get("note", key, (None, []))
        if known_time is not None:  # A duplicate.
            return
        self._state.set("note", (time, clicks), key)
        self._state.set_bytes("features", features, key)
        heapq.heappush(self._due, (self._due_at(time, clicks), key))
        if self._on_action:
            self._write_clicks(key, time, clicks)

    def _on_click(self, key: bytes, click_time: int, value: bytes) -> None:
        action = msgspec.json.decode(value)
        if action["event"] != "click":
            return
        click = (click_time, action.get("item", ""))
        time, clicks = self._state.get("note", key, (None, []))
        if self._on_action and time is not None:
            self._write_clicks(key, time, [click])
            return
        clicks.append(click)
        self._state.set("note", (time, clicks), key)
        if time is None:
            heapq.heappush(self._due, (self._due_at(time, clicks), key))

    def _due_at(self, time: int | None, clicks: Clicks) -> int:
        """When the window closes or, with no request yet, when none can come for the clicks."""
        if time is None:
            return int(max(clicks)[0] + self._task["early_ms"])
        return int(time + self._task["window_ms"])

    def _fire_timers(self, clock: int) -> None:
        while self._due and self._due[0][0] < clock:
            now, key = heapq.heappop(self._due)
            note = self._state.get("note", key)
            if note and now >= self._due_at(*note):
                if not self._on_action and note[0] is not None:
                    self._close(key, *note)
                self._state.delete("note", key)
                self._state.delete("features", key)

    def _in_window(self, time: int, clicks: Clicks) -> Clicks:
        return [c for c in clicks if -self._task["early_ms"] <= c[0] - time <= self._task["window_ms"]]

    def _write_clicks(self, key: bytes, time: int, clicks: Clicks) -> None:
        for click_time, clicked in self._in_window(time, clicks):
            for item, pieces in self._subjects(key, clicked.__eq__):
                self._write(pieces, key, time, item, click=1, sample_weight=1, join_action_time_ms=click_time)

    def _close(self, key: bytes, time: int, clicks: Clicks) -> None:
        clicked = {item for _, item in self._in_window(time, clicks)}
        rate = self._task["negative_rate"]

        def wanted(item: str) -> bool:
            return item in clicked or xxhash.xxh3_64_intdigest(key + item.encode()) < rate * 2**64

        for item, pieces in self._subjects(key, wanted):
            positive = item in clicked
            self._write(
                pieces, key, time, item, click=int(positive), sample_weight=1 if positive else 1 / rate
            )

    def _subjects(self, key: bytes, wanted: Callable[[str], bool]) -> list[tuple[str, list[bytes]]]:
        item_types = self._task["item_fields"]
        if not item_types and not wanted(""):
            return []
        features = self._state.get_bytes("features", key)
        if self._task["format"] == "example":
            return [("", [features])]
        fields = msgspec.json.decode(features)
        shared = tf_example.build(fields, self._task["fields"]).SerializeToString()
        if not item_types:
            return [("", [shared])]
        items = (item for item in fields["items"] if wanted(item["id"]))
        return [(i["id"], [shared, tf_example.build(i, item_types).SerializeToString()]) for i in items]

    def _write(self, pieces: list[bytes], key: bytes, time: int, item: str, **labels: object) -> None:
        labels |= {"join_key": key, "join_time_ms": time, **({"join_item": item} if item else {})}
        types = {name: _LABEL_TYPES[name] for name in labels}
        # Straight to the sink: passing them down the frame would hold a whole window's in memory at the end.
        self._files.add([*pieces, tf_example.build(labels, types).SerializeToString()])


def rocksdb_options(settings: dict[str, Any], partitions: int) -> Any:
    class Tuned(RocksDBOptions):  # type: ignore[misc]
        def to_options(self) -> Any:
            options = super().to_options()
            options.set_enable_blob_files(settings["blob_files"])
            options.set_min_blob_size(1024)
            options.set_use_direct_io_for_flush_and_compaction(settings["direct_io"])
            return options

    return Tuned(
        write_buffer_size=max(settings["memtables_bytes"] // partitions, 8 * 2**20),
        block_cache_size=settings["cache_bytes"],
        compression_type="none",
        use_fsync=False,
    )


def work(task: dict[str, Any], worker: int, unfinished: Any) -> None:
    settings = task["settings"]
    partitions = len(task["records"])
    buffered_bytes = max(settings["buffered_bytes"] // partitions, settings["partition_buffered_bytes"])
    app = Application(
        task["broker"],
        consumer_group=task["name"],
        auto_offset_reset="earliest",
        # Quix holds all changes in memory until a checkpoint, so size has to set the interval.
        commit_interval=60,
        commit_every=max(1, settings["checkpoint_bytes"] // task["record_bytes"]),
        max_partition_buffer_size=max(16, buffered_bytes // task["record_bytes"]),
        consumer_poll_timeout=settings["poll_timeout_s"],
        consumer_extra_config=settings["consumer"],
        producer_extra_config=settings["producer"],
        state_dir=f"{task['state']}-{worker}",
        rocksdb_options=rocksdb_options(settings, partitions),
        loglevel="WARNING",
    )

    def finish() -> None:
        with unfinished.get_lock():
            unfinished.value -= 1

    def stop_at_end() -> None:
        while unfinished.value:
            sleep(0.01)
        app.stop()

    features, actions = (
        app.dataframe(app.topic(task[topic], value_deserializer="bytes"))
        for topic in ("features_topic", "actions_topic")
    )
    frame = features.concat(actions)
    frame.register_store()
    files = Files(Path(task["output"]) / "examples")
    frame.filter(Join(task, frame, files, finish).process, metadata=True).sink(files)
    threading.Thread(target=stop_at_end, daemon=True).start()
    app.run()


def main() -> None:
    multiprocessing.set_start_method("fork")  # A fork server would hide its children's CPU time.
    task = json.loads(Path(sys.argv[1]).read_text())
    unfinished = multiprocessing.Value("i", sum(map(bool, task["records"])))
    count = max(task["workers"], task["settings"]["processes"])
    workers = [multiprocessing.Process(target=work, args=(task, n, unfinished)) for n in range(1, count)]
    for worker in workers:
        worker.start()
    work(task, 0, unfinished)
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
