"""Every Prometheus metric, and how it is read off the workers' status."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.model import SIDES
from pipeline.worker.status import Status

_OUTCOMES = {
    "features": ("duplicate", "skipped"),
    "actions": ("joined", "outside", "repeat", "ignored"),
}
_REASONS = {
    "features": ("invalid", "too_large", "late"),
    "actions": ("invalid", "too_large", "late", "no_features"),
}


class Family(NamedTuple):
    name: str
    kind: Literal["counter", "gauge"]
    help: str
    labels: tuple[str, ...]
    series: Mapping[tuple[str, ...], str]  # the labels' values -> the name in a Status


def _each(template: str, *values: str) -> dict[tuple[str, ...], str]:
    return {(value,): template.format(value) for value in values}


def _pairs(table: Mapping[str, tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    return {(side, name): f"{side}.{name}" for side, names in table.items() for name in names}


def catalogue(job: Job) -> list[Family]:
    def counter(name: str, text: str, labels: str, series: Mapping[tuple[str, ...], str]) -> Family:
        return Family(name, "counter", text, tuple(labels.split()), series)

    def gauge(name: str, text: str, labels: str, series: Mapping[tuple[str, ...], str]) -> Family:
        return Family(name, "gauge", text, tuple(labels.split()), series)

    kinds, labels = ("positive", "negative", "correction"), [label.name for label in job.labels]
    return [
        counter("fifojoin_records_total", "Records read.", "side", _each("{}.read", *SIDES)),
        counter(
            "fifojoin_outcomes_total", "Records by what became of them.", "side outcome", _pairs(_OUTCOMES)
        ),
        counter("fifojoin_rejects_total", "Records rejected.", "side reason", _pairs(_REASONS)),
        counter("fifojoin_examples_total", "Examples written.", "kind", _each("examples.{}", *kinds)),
        counter(
            "fifojoin_positives_total", "Examples whose label is not 0.", "label", _each("labels.{}", *labels)
        ),
        counter(
            "fifojoin_subjects_left_out_total",
            "Subjects left out by negative sampling, or dropped by the hook.",
            "reason",
            _each("subjects.{}", "sampled_out", "dropped"),
        ),
        gauge("fifojoin_open_windows", "Requests whose window is open.", "", {(): "windows.open"}),
        gauge("fifojoin_waiting_actions", "Actions that have no outcome yet.", "", {(): "actions.waiting"}),
        gauge("fifojoin_lag_records", "Offsets not yet read.", "side", _each("lag.{}", *SIDES)),
        gauge(
            "fifojoin_partitions",
            "Partitions held.",
            "role",
            _each("partitions.{}", "live", "restoring", "standby"),
        ),
        gauge(
            "fifojoin_restore_records", "Offsets still to replay into the store.", "", {(): "restore.records"}
        ),
        gauge(
            "fifojoin_silent_log",
            "Workers that hold a clock for a silent log.",
            "side",
            _each("silent.{}", *SIDES),
        ),
        gauge(
            "fifojoin_problems",
            "Causes for which workers are waiting. The log names them.",
            "",
            {(): "problems"},
        ),
        gauge("fifokv_disk_bytes", "Size of the feature stores' files.", "", {(): "store.bytes"}),
        gauge("fifokv_files", "Files in the feature stores.", "", {(): "store.files"}),
    ]


class _Collector:
    def __init__(self, job: Job, status: Callable[[], Status]) -> None:
        self._name, self._status, self._families = job.name, status, catalogue(job)

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for family in self._families:
            is_counter = family.kind == "counter"
            # Prometheus sets the label `job` itself.
            labels = ("name", *family.labels)
            metric = (CounterMetricFamily if is_counter else GaugeMetricFamily)(
                family.name, family.help, labels=labels
            )
            for values, name in family.series.items():
                metric.add_metric(
                    (self._name, *values), (status.counts if is_counter else status.gauges)[name]
                )
            yield metric


def serve_metrics(job: Job, status: Callable[[], Status]) -> str:
    """Serves them from a background thread. Returns their URL."""
    registry, host, port = CollectorRegistry(), job.metrics.host, job.metrics.port
    registry.register(_Collector(job, status))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise Failure(
            f"{job.path.name}: cannot serve metrics on {host}:{port}: {error.strerror}.\n"
            'Set another `listen` under [metrics]. "127.0.0.1:0" takes a free port.'
        ) from None
    return f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
