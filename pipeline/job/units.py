"""Durations, sizes, zones and addresses as a job file spells them. Each raises ValueError with the fix."""

import re
from datetime import datetime, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from pipeline.job.settings import Metrics

_DAY_MS = 86_400_000
MAX_DURATION_MS = 36_500 * _DAY_MS

_MS_PER_UNIT = {
    spelling: ms
    for spellings, ms in [
        ("ms millisecond milliseconds", 1),
        ("s sec secs second seconds", 1_000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", _DAY_MS),
        ("w week weeks", 7 * _DAY_MS),
    ]
    for spelling in spellings.split()
}
_BYTES_PER_UNIT = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in [("b", 1000), ("ib", 1024)]
}
_AMOUNT = r"([0-9]+(?:\.[0-9]+)?)\s*([A-Za-z]+)\s*"


def _total(text: str, units: dict[str, int], fix: str) -> int:
    amounts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT})+", text) else []
    # A capital M could be minutes or months.
    if not amounts or any(unit == "M" or unit.lower() not in units for _, unit in amounts):
        raise ValueError(fix)
    return int(sum(Decimal(count) * units[unit.lower()] for count, unit in amounts))


def duration_ms(text: str) -> int:
    total = _total(text, _MS_PER_UNIT, 'Write a duration such as "500ms", "30s", "15m", "2h" or "7d".')
    if total > MAX_DURATION_MS:
        raise ValueError("Write a duration of at most 100 years.")
    return total


def size_bytes(text: str) -> int:
    return _total(text, _BYTES_PER_UNIT, 'Write a size such as "800MB", "500GiB" or "2TiB".')


def time_zone(text: str) -> tzinfo:
    try:
        fixed = datetime.strptime("Z" if text.upper() == "UTC" else text, "%z").tzinfo
    except ValueError:
        fixed = None
    try:
        return fixed or ZoneInfo(text)
    except KeyError, ValueError, OSError:
        raise ValueError('Write a zone such as "Europe/Paris", "UTC" or "+08:00".') from None


def listen_address(text: str) -> Metrics:
    host, _, port = text.rpartition(":")
    if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65_535 or "/" in host:
        raise ValueError('Write a host and a port, such as "127.0.0.1:9464". Port 0 takes a free one.')
    return Metrics(host.strip("[]") or Metrics().host, int(port))


def kafka_name(text: str, longest: int = 249) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]+", text) or not text.strip(".") or len(text) > longest:
        raise ValueError(f'Kafka takes up to {longest} letters, digits, ".", "_" and "-".')
    return text
