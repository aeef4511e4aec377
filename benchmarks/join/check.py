"""Compares a contestant's output with what the workload implies, record by record."""

import math
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fastcrc import crc32

from benchmarks.join.bare_loop import HEADER
from benchmarks.join.records import ITEMS_PER_REQUEST, item_id
from benchmarks.join.tf_example import Example
from benchmarks.join.workload import Job, Workload

_PLACES = {item_id(place).encode(): place for place in range(ITEMS_PER_REQUEST)}


class WrongOutput(Exception):
    pass


def _expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongOutput(f"{what} is {str(found)[:200]}, and should be {str(expected)[:200]}")


def _checksum(data: bytes) -> bytes:
    crc = crc32.iscsi(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def read_examples(files: Iterable[Path]) -> Iterator[Any]:
    for path in files:
        with path.open("rb") as file:
            while length := file.read(8):
                _expect("a length's checksum", file.read(4), _checksum(length))
                data = file.read(int.from_bytes(length, "little"))
                _expect("a record's checksum", file.read(4), _checksum(data))
                yield Example.FromString(data)


def _take(example: Any, name: str, kind: str) -> Any:
    """Removes a feature that must have exactly one value, and returns that."""
    features = example.features.feature
    values = list(getattr(features[name], kind).value)
    _expect(f"the number of {kind} values in {name}", len(values), 1)
    del features[name]
    return values[0]


def check_examples(examples: Iterable[Any], workload: Workload, job: Job) -> int:
    """Returns the number of examples."""
    seen: set[tuple[int, int]] = set()
    positives = 0
    for example in examples:
        serial, place, clicked = _check_example(example, workload, job)
        if (serial, place) in seen:
            raise WrongOutput(f"request {serial} was written twice")
        seen.add((serial, place))
        positives += clicked
    _expect("the number of positives", positives, len(workload.clicks))

    # Each contestant samples by a hash of its own, so the kept negatives can only be counted.
    rate = job.negative_rate if job.emit == "on_close" else 0
    candidates = workload.count * workload.subjects_per_request - positives
    negatives = len(seen) - positives
    if abs(negatives - candidates * rate) > 5 * math.sqrt(candidates * rate * (1 - rate)):
        raise WrongOutput(f"{negatives} of {candidates} negatives were written, at a rate of {rate}")
    return len(seen)


def _check_example(example: Any, workload: Workload, job: Job) -> tuple[int, int, bool]:
    serial = _take(example, "serial", "int")
    _expect("join_key", _take(example, "join_key", "string"), workload.key(serial))
    _expect("join_time_ms", _take(example, "join_time_ms", "int"), workload.time_ms(serial))
    place = _PLACES[_take(example, "join_item", "string")] if workload.records.item_types else 0
    clicked = serial in workload.clicks and workload.clicks[serial].place == place
    _expect("click", _take(example, "click", "int"), int(clicked))
    _expect(
        "sample_weight", _take(example, "sample_weight", "float"), 1 if clicked else 1 / job.negative_rate
    )
    if job.emit == "on_action":
        action_time_ms = workload.click_time_ms(serial) if clicked else None
        _expect("join_action_time_ms", _take(example, "join_action_time_ms", "int"), action_time_ms)
    if example != workload.records.expected(serial, place):
        raise WrongOutput(f"the features of request {serial} differ from its record")
    return serial, place, clicked


def check_copy(files: Iterable[Path], workload: Workload) -> int:
    """Checks the bare loop's files, and returns the number of records in them."""
    missing = {workload.key(serial): serial for serial in range(workload.count)}
    for path in files:
        with path.open("rb") as file:
            while header := file.read(HEADER.size):
                key, size = HEADER.unpack(header)
                if not size:  # The padding that direct I/O needs.
                    break
                if key not in missing or file.read(size) != workload.records.value(missing.pop(key)):
                    raise WrongOutput(f"the copy of {key!r} is wrong or repeated")
    _expect("the number of records left out", len(missing), 0)
    return workload.count
