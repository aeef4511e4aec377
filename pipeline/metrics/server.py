"""One port for all of a machine's processes: /metrics, /healthz and /readyz."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.utils import floatToGoString

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.metrics.catalogue import HISTOGRAMS, catalogue
from pipeline.metrics.status import Status


class Health(NamedTuple):
    """Each is a list of what is wrong."""

    alive: list[str]
    ready: list[str]


class _Collector:
    def __init__(self, job: Job, status: Callable[[], Status]) -> None:
        self._name, self._status, self._families = job.name, status, catalogue(job)

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for family in self._families:
            kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
            # Prometheus sets the label `job` itself.
            metric = kind(family.name, family.help, labels=("name", *family.series.labels))
            for values, key in family.series.names.items():
                if (value := family.read(status, key)) is not None:
                    metric.add_metric((self._name, *values), value)
            yield metric
        for name, (text, histogram) in HISTOGRAMS.items():
            bounds = [*map(floatToGoString, histogram.bounds_s), "+Inf"]
            counts = accumulate(status.counts[bucket] for bucket in histogram.buckets)
            distribution = HistogramMetricFamily(name, text, labels=("name",))
            total_s = status.counts[histogram.sum_us] / 1e6
            distribution.add_metric((self._name,), list(zip(bounds, counts, strict=True)), total_s)
            yield distribution


class _Handler(WSGIRequestHandler):
    timeout = 30  # A client that says nothing must not keep its thread.

    def log_message(self, format: str, *args: Any) -> None:
        """A scrape is no news."""


class _Server(ThreadingWSGIServer):
    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no news either."""


def serve_metrics(job: Job, status: Callable[[], Status], health: Callable[[], Health]) -> str:
    """Serves them from a background thread. Returns their URL."""
    registry, host, port = CollectorRegistry(), job.metrics.host, job.metrics.port
    registry.register(_Collector(job, status))
    ProcessCollector(registry=registry)
    try:
        return serve_registry(registry, host, port, health)
    except OSError as error:
        raise Failure(
            f"{job.path.name}: cannot serve metrics on {host}:{port}: {error.strerror}.\n"
            'Set another `listen` under [metrics]. "127.0.0.1:0" takes a free port.'
        ) from None


def serve_registry(registry: CollectorRegistry, host: str, port: int, health: Callable[[], Health]) -> str:
    """Raises OSError if it cannot listen."""
    metrics = make_wsgi_app(registry)

    def respond(request: dict[str, Any], start: Callable[..., Any]) -> Iterable[bytes]:
        if (path := request["PATH_INFO"]) not in ("/healthz", "/readyz"):
            return list(metrics(request, start))
        wrong = health().alive if path == "/healthz" else health().ready
        start("503 Service Unavailable" if wrong else "200 OK", [("Content-Type", "text/plain")])
        return [f"{line}\n".encode() for line in wrong or ["ok"]]

    server = _Server(host, port)
    server.set_app(respond)
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
