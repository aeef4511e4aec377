"""Every Prometheus metric, and how it is read off a status. Each label's values are fixed by the job."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, get_args

from pipeline.job import Job
from pipeline.metrics.status import Cause, Status
from pipeline.metrics.tallies import ACTION_DELAY, COMMIT_DURATION, EXAMPLE_AGE, LOOKUP_DURATION, Histogram
from pipeline.model import SIDES

Reading = Callable[[Status, str], float | None]  # None leaves the series out

_OUTCOMES = {
    "features": ("duplicate", "skipped"),
    "actions": ("joined", "outside", "repeat", "ignored"),
}
_REASONS = {
    "features": ("invalid", "too_large", "late"),
    "actions": ("invalid", "too_large", "late", "no_features"),
}


class Series(NamedTuple):
    labels: tuple[str, ...]
    names: Mapping[tuple[str, ...], str]  # the labels' values -> the name in a Status


class Family(NamedTuple):
    name: str
    kind: Literal["counter", "gauge"]
    help: str
    series: Series
    read: Reading


HISTOGRAMS: Mapping[str, tuple[str, Histogram]] = {
    "fifojoin_action_delay_seconds": ("From a request to each action joined to it.", ACTION_DELAY),
    "fifojoin_example_age_seconds": ("From an example's request or action to its publication.", EXAMPLE_AGE),
    "fifojoin_commit_duration_seconds": ("To make a commit durable and publish it.", COMMIT_DURATION),
    "fifokv_lookup_duration_seconds": ("To read a feature record, averaged over its batch.", LOOKUP_DURATION),
}


def _one(name: str) -> Series:
    return Series((), {(): name})


def _each(label: str, prefix: str, values: Iterable[str]) -> Series:
    return Series((label,), {(value,): f"{prefix}.{value}" for value in values})


def _sides(prefix: str) -> Series:
    return _each("side", prefix, SIDES)


def _pairs(label: str, table: Mapping[str, tuple[str, ...]]) -> Series:
    return Series(("side", label), {(s, name): f"{s}.{name}" for s, names in table.items() for name in names})


def _counter(name: str, text: str, series: Series, scale: float = 1) -> Family:
    return Family(name, "counter", text, series, lambda status, key: status.counts[key] * scale)


def _sum(name: str, text: str, series: Series) -> Family:
    return Family(name, "gauge", text, series, lambda status, key: status.gauges[key])


def _highest(name: str, text: str, series: Series) -> Family:
    return Family(name, "gauge", text, series, lambda status, key: status.highest.get(key, 0))


def _lowest(name: str, text: str, series: Series) -> Family:
    return Family(name, "gauge", text, series, lambda status, key: status.lowest.get(key))


def _setting(name: str, text: str, value: float) -> Family:
    return Family(name, "gauge", text, _one(""), lambda status, key: value)


def catalogue(job: Job) -> list[Family]:
    return [*_results(job), *_progress(job), *_trouble(), *_store(job)]


def _results(job: Job) -> list[Family]:
    read = Series(("side",), {(side,): f"{side}.read" for side in SIDES})
    kinds = _each("kind", "examples", ("positive", "negative", "correction"))
    labels = _each("label", "labels", (label.name for label in job.labels))
    left_out = _each("reason", "subjects", ("sampled_out", "dropped"))
    return [
        _counter("fifojoin_records_total", "Records read.", read),
        _counter("fifojoin_outcomes_total", "Records by what became of them.", _pairs("outcome", _OUTCOMES)),
        _counter("fifojoin_rejects_total", "Records rejected.", _pairs("reason", _REASONS)),
        _counter("fifojoin_examples_total", "Examples written.", kinds),
        _counter("fifojoin_positives_total", "Examples whose label is not 0.", labels),
        _counter("fifojoin_subjects_left_out_total", "Left out by sampling or by the hook.", left_out),
        _counter("fifojoin_routed_total", "Actions that the router has sent on.", _one("routed")),
        _counter("fifojoin_routed_twice_total", "Routed actions dropped as copies.", _one("actions.resent")),
    ]


def _progress(job: Job) -> list[Family]:
    roles = _each("role", "partitions", ("live", "restoring", "standby"))
    return [
        _sum("fifojoin_lag_records", "Offsets not yet read.", _sides("lag")),
        _highest("fifojoin_lag_seconds", "How far the slowest partition is behind.", _sides("lag_s")),
        _highest("fifojoin_router_lag_records", "Actions not yet read from the router.", _one("router_lag")),
        _lowest("fifojoin_clock_timestamp_seconds", "The slowest partition's clock.", _sides("clock_s")),
        _lowest("fifojoin_topic_retention_seconds", "How long Kafka keeps a record.", _sides("retention_s")),
        _highest("fifojoin_needed_retention_seconds", "How far back a refill reads.", _sides("needed_s")),
        _sum("fifojoin_open_windows", "Requests whose window is open.", _one("windows.open")),
        _sum("fifojoin_waiting_actions", "Actions that have no outcome yet.", _one("actions.waiting")),
        _sum("fifojoin_partitions", "Partitions held.", roles),
        _highest("fifojoin_uncommitted_seconds", "Age of work not yet committed.", _one("uncommitted_s")),
        _setting("fifojoin_roll_seconds", "The longest that work should wait.", job.output.roll_ms / 1000),
    ]


def _trouble() -> list[Family]:
    causes = _each("cause", "stalled_ms", get_args(Cause))
    return [
        _counter("fifojoin_restores_total", "Times that a partition's store was behind.", _one("restores")),
        _sum("fifojoin_restore_records", "Offsets still to replay into the store.", _one("restore.records")),
        _sum("fifojoin_silent_log", "Workers that hold a clock for a silent log.", _sides("silent")),
        _sum("fifojoin_problems", "Causes for which workers wait. The log names them.", _one("problems")),
        _counter("fifojoin_stalled_seconds_total", "Time with a cause to wait.", causes, 1e-3),
        _counter("fifojoin_process_restarts_total", "Workers and routers started again.", _one("restarts")),
    ]


def _store(job: Job) -> list[Family]:
    return [
        _sum("fifokv_disk_bytes", "Size of the feature stores' files.", _one("store.bytes")),
        _sum("fifokv_files", "Files in the feature stores.", _one("store.files")),
        _counter("fifokv_expired_files_total", "Files deleted at their TTL.", _one("store.expired_files")),
        _setting("fifokv_limit_bytes", "The stores' max_size.", job.store.max_bytes or math.inf),
        _lowest("fifokv_filesystem_free_bytes", "Room left on the stores' disk.", _one("disk.free")),
        _lowest("fifokv_filesystem_size_bytes", "Size of the stores' disk.", _one("disk.total")),
    ]
