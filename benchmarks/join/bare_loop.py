"""The limit: reads both topics and appends the features to a file with direct I/O. It joins nothing."""

import json
import mmap
import os
import struct
import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

HEADER = struct.Struct("<32sI")  # key, value size
_BLOCK = 4096


class DirectFile:
    """Fills one buffer while a thread writes the others."""

    def __init__(self, path: Path, expected_bytes: int, buffer_bytes: int, buffers: int) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        os.posix_fallocate(self._descriptor, 0, expected_bytes)
        self._writer = ThreadPoolExecutor(1)
        self._buffers = deque(mmap.mmap(-1, buffer_bytes, flags=mmap.MAP_PRIVATE) for _ in range(buffers))
        for buffer in self._buffers:
            buffer.madvise(mmap.MADV_HUGEPAGE)  # Fewer pages to pin for each write.
        self._writes: deque[Future[None]] = deque()
        self._buffer = self._buffers[0]

    def append(self, data: bytes) -> None:
        try:
            self._buffer.write(data)
        except ValueError:
            rest = memoryview(data)
            while rest := rest[self._buffer.write(rest[: len(self._buffer) - self._buffer.tell()]) :]:
                self._hand_over()

    def close(self) -> None:
        self.append(bytes(HEADER.size))
        self.append(bytes(-self._buffer.tell() % _BLOCK))
        self._hand_over()
        for write in self._writes:
            write.result()
        os.fsync(self._descriptor)
        os.close(self._descriptor)

    def _hand_over(self) -> None:
        self._writes.append(self._writer.submit(self._write, memoryview(self._buffer)[: self._buffer.tell()]))
        if len(self._writes) == len(self._buffers):
            self._writes.popleft().result()
        self._buffers.rotate()
        self._buffer = self._buffers[0]
        self._buffer.seek(0)

    def _write(self, data: memoryview) -> None:
        while data:
            data = data[os.write(self._descriptor, data) :]


def copy(task: dict[str, Any], partitions: range) -> None:
    settings = task["settings"]
    staged = Path(task["output"]) / f"{partitions.start}.staged"
    share = task["bytes"] * len(partitions) // len(task["records"])
    file = DirectFile(staged, share, settings["buffer_bytes"], settings["buffers"])
    consumer = Consumer({"bootstrap.servers": task["broker"], "group.id": task["name"], **settings["kafka"]})
    features = task["features_topic"]
    topics = (features, task["actions_topic"])
    consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for topic in topics for n in partitions])
    left = sum(task["records"][partition] for partition in partitions)
    batch = max(1, settings["batch_bytes"] // task["record_bytes"])
    while left:
        messages = consumer.consume(min(left, batch), 0.1)
        left -= len(messages)
        for message in messages:
            if error := message.error():
                raise RuntimeError(error)
            if message.topic() == features and (value := message.value()):
                file.append(HEADER.pack(message.key(), len(value)))
                file.append(value)
    file.close()
    staged.rename(staged.with_suffix(".copy"))
    consumer.close()


def main() -> None:
    task = json.loads(Path(sys.argv[1]).read_text())
    partitions = range(len(task["records"]))
    count = min(len(partitions), max(task["workers"], task["settings"]["consumers"]))
    with ThreadPoolExecutor(count) as threads:
        for done in [threads.submit(copy, task, partitions[n::count]) for n in range(count)]:
            done.result()


if __name__ == "__main__":
    main()
