"""Reads the flags of `fifokv serve`. Each function raises UsageError, before anything is changed."""

import os
import re
import ssl
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from fifokv.serve.node import Limits
from jobs.init.wishes import Connection
from pipeline.errors import UsageError
from pipeline.job import load_job, units
from pipeline.replica.source import Source

_MIB = 2**20
_PARTITION_RANGE = re.compile(r"\s*([0-9]{1,5})(?:-([0-9]{1,5}))?\s*")


class PutWish(NamedTuple):
    host: str
    port: int
    table: str
    ttl: timedelta | None


class TableWish(NamedTuple):
    name: str
    ttl: timedelta | None = None  # None keeps the stored one
    source: Source | None = None


class Replication(NamedTuple):
    kafka: Mapping[str, Any]
    topics: list[str]
    job: Path | None
    is_read_only: bool
    partitions: str | None
    partitioner: str


def cluster(address: str | None, file: Path | None, options: list[str]) -> Mapping[str, Any]:
    return Connection(address, file, options, None).kafka


def tables(names: list[str], ttls: list[str], replication: Replication) -> list[TableWish]:
    """Empty where the flags name none."""
    sources, job_ttl_ms = _sources(replication)
    ttls_ms = [_duration_ms("--ttl", ttl) for ttl in ttls] or ([job_ttl_ms] if job_ttl_ms else [])
    names = names or [source.topic for source in sources] or (["default"] if ttls else [])
    if len(set(names)) < len(names) or len(set(replication.topics)) < len(replication.topics):
        raise UsageError("A --table or a --topic is named twice. Each table has a topic of its own.")
    if len(ttls_ms) not in (0, 1, len(names)):
        raise UsageError(f"There are {len(ttls)} --ttl for {len(names)} --table. Give one, or one for each.")
    if len(sources) not in (0, len(names)):
        raise UsageError(f"There are {len(sources)} --topic for {len(names)} --table. Give one for each.")
    return [
        TableWish(
            name,
            timedelta(milliseconds=ttls_ms[at % len(ttls_ms)]) if ttls_ms else None,
            sources[at] if sources else None,
        )
        for at, name in enumerate(names)
    ]


def _sources(replication: Replication) -> tuple[list[Source], int | None]:
    """With a job, also its TTL."""
    kafka, topics, job_file, is_read_only, partitions, partitioner = replication
    chosen = None if partitions is None else _parsed("--partitions", partitions, _partitions)
    if job_file:
        from pipeline.records.formats import formats_for

        if topics or kafka:
            raise UsageError("--job names the cluster and the topic. Leave out --kafka and --topic.")
        job = load_job(job_file)
        identify = formats_for(job).identify
        source = Source(
            job.kafka,
            job.features.topic,
            True,
            chosen,
            partitioner,
            lambda r: identify(r)[0],
            job.reads_headers,
        )
        return [source], job.store.ttl_ms
    if bool(topics) != bool(kafka) or (chosen and not topics):
        raise UsageError("A replica needs both --kafka ADDRESS and --topic NAME.")
    if partitioner != "murmur2" and not is_read_only:
        raise UsageError("Writes are always placed by murmur2, so --partitioner needs --read-only.")
    names = [_parsed("--topic", topic, units.kafka_name) for topic in topics]
    return [Source(kafka, name, is_read_only, chosen, partitioner) for name in names], None


def _partitions(text: str) -> frozenset[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        found = _PARTITION_RANGE.fullmatch(part)
        if not (found and (numbers := range(int(found[1]), int(found[2] or found[1]) + 1))):
            raise ValueError("Write numbers and ranges, such as 0-3,8.")
        chosen.update(numbers)
    return frozenset(chosen)


def limits(connections: int, request: str, buffer: str, stall: str) -> Limits:
    request_bytes = size("--max-request", request)
    if not 1024 <= request_bytes <= 128 * _MIB:
        raise UsageError(f"--max-request is {request!r}. Write a size from 1KiB to 128MiB.")
    stall_s = min(_duration_ms("--stall-timeout", stall) / 1000, 2_000_000)  # The most that poll(2) takes.
    return Limits(connections, request_bytes, size("--max-buffer", buffer), stall_s)


def password(file: Path | None) -> bytes | None:
    if file is None:
        return os.environb.get(b"FIFOKV_PASSWORD") or None
    try:
        text = file.read_text(encoding="utf-8-sig").strip("\n")
    except (OSError, UnicodeDecodeError) as error:
        problem = error.strerror if isinstance(error, OSError) else "this is not UTF-8 text"
        raise UsageError(f"{file}: {problem}. --password-file takes a file of one line.") from None
    if not text or "\n" in text:
        raise UsageError(f"{file} must hold the password, on one line.")
    return text.encode()


def tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        if key:
            raise UsageError("--tls-key needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # Or else OpenSSL asks the terminal for one.
    except OSError as error:
        raise UsageError(
            f"Cannot use {certificate}{f' with {key}' if key else ''}: {error.strerror}.\n"
            "--tls-cert takes a PEM certificate chain, and --tls-key its PEM key, with no passphrase."
        ) from None
    return context


def size(flag: str, text: str) -> int:
    if not (size_bytes := _parsed(flag, text, units.size_bytes)):
        raise UsageError(f"{flag} is {text!r}. It must be more than 0.")
    return size_bytes


def address(flag: str, text: str) -> tuple[str, int]:
    parsed = _parsed(flag, text, units.listen_address)
    return parsed.host, parsed.port


def put(listen: str | None, table: str, ttl: str | None, is_read_only: bool) -> PutWish | None:
    if listen is None:
        return None
    if is_read_only:
        raise UsageError("--put takes writes, and --read-only refuses them. Give one of the two.")
    kept = None if ttl is None else timedelta(milliseconds=_duration_ms("--put-ttl", ttl))
    return PutWish(*address("--put", listen), table, kept)


def _duration_ms(flag: str, text: str) -> int:
    if not (duration_ms := _parsed(flag, text, units.duration_ms)):
        raise UsageError(f"{flag} is {text!r}. It must be at least 1ms.")
    return duration_ms


def _parsed[T](flag: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{flag} is {text!r}. {error}") from None
