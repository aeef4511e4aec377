"""Every Prometheus metric of a node."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from fifokv.serve.tables import ServedTable

_BUCKETS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 1.0, 10.0)
_DROP_REASONS = ("limit", "malformed", "too_large", "slow_reader", "no_password", "tls")
# By the name in a table's stats or its binlog's status.
_TABLE_FAMILIES: dict[str, tuple[type[GaugeMetricFamily | CounterMetricFamily], str, str]] = {
    "disk_bytes": (GaugeMetricFamily, "fifokv_table_disk_bytes", "Size of the table's files."),
    "files": (GaugeMetricFamily, "fifokv_table_files", "Files of the table."),
    "expired_files": (CounterMetricFamily, "fifokv_table_expired_files_total", "Files deleted at the TTL."),
    "ready": (GaugeMetricFamily, "fifokv_replica_ready", "Whether it has caught up since its start."),
    "lag": (GaugeMetricFamily, "fifokv_replica_lag_records", "Offsets of the topic not yet applied."),
    "problems": (GaugeMetricFamily, "fifokv_replica_problems", "Causes that hold it up. The log names them."),
    "applied": (CounterMetricFamily, "fifokv_replica_applied_total", "Records applied to the table."),
    "skipped": (CounterMetricFamily, "fifokv_replica_skipped_total", "Records with no usable key."),
}


class _Tally:
    def __init__(self) -> None:
        self.count, self.seconds, self.buckets = 0, 0.0, [0] * (len(_BUCKETS_S) + 1)


class Metrics:
    """What each request touches is a plain number, as the library's locks would cost a tenth of a read.

    The GIL does not change hands within a `+=` that calls nothing.
    """

    def __init__(self, tables: Sequence[ServedTable]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry(auto_describe=True)
        self._tables = tables
        self.connections = Gauge("fifokv_connections", "Open connections.", registry=registry)
        self.dropped = Counter(
            "fifokv_dropped_connections", "Connections refused or cut off.", ["reason"], registry=registry
        )
        self.errors = Counter("fifokv_errors", "Error replies.", ["code"], registry=registry)
        self.hits = self.misses = 0
        self._tallies: dict[bytes, _Tally] = {}
        for reason in _DROP_REASONS:
            self.dropped.labels(reason)
        registry.register(self)
        ProcessCollector(registry=registry)

    def ran(self, command: bytes, count: int, seconds: float) -> None:
        tally = self._tallies.get(command) or self._tallies.setdefault(command, _Tally())
        tally.count += count
        tally.seconds += seconds
        tally.buckets[bisect_left(_BUCKETS_S, seconds)] += 1

    def read(self, name: str, **labels: str) -> int:
        """The sum of a metric's series."""
        samples = (
            sample
            for family in self.registry.restricted_registry([name]).collect()
            for sample in family.samples
        )
        return int(sum(sample.value for sample in samples if labels.items() <= sample.labels.items()))

    def collect(self) -> Iterator[Metric]:
        lookups = CounterMetricFamily("fifokv_lookups", "Keys of GET and MGET.", labels=["result"])
        lookups.add_metric(["hit"], self.hits)
        lookups.add_metric(["miss"], self.misses)
        commands = CounterMetricFamily("fifokv_commands", "Commands that succeeded.", labels=["command"])
        text = "Time to run a command, or a pipeline's batch of like ones."
        seconds = HistogramMetricFamily("fifokv_command_seconds", text, labels=["command"])
        bounds = [*map(str, _BUCKETS_S), "+Inf"]
        for command, tally in self._tallies.copy().items():
            labels = [command.decode().lower()]
            commands.add_metric(labels, tally.count)
            seconds.add_metric(
                labels, list(zip(bounds, accumulate(tally.buckets), strict=True)), tally.seconds
            )
        yield from (lookups, commands, seconds)
        readings = {
            served.table.name: {
                **served.table.stats()._asdict(),
                **(served.binlog.status() if served.binlog else {}),
            }
            for served in self._tables
        }
        for field, (kind, name, text) in _TABLE_FAMILIES.items():
            family = kind(name, text, labels=["table"])
            for table, fields in readings.items():
                if field in fields:
                    family.add_metric([table], float(fields[field]))
            yield family
