"""Opens the ports, the store and its replicas, and serves until a signal or a failure."""

import ipaddress
import logging
import resource
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import fifokv
from fifokv.serve.connection import Connection
from fifokv.serve.listeners import Handle, Listeners
from fifokv.serve.node import Limits, Node
from fifokv.serve.tables import ServedTable
from jobs.run.supervisor import StopSignal
from jobs.sampling.sources import reaching_kafka
from jobs.serve.flags import PutWish, TableWish
from pipeline.errors import Failure, UsageError
from pipeline.extras import needs_extra
from pipeline.metrics.server import Health, serve_registry
from pipeline.replica.checkpoint import METADATA_KEY
from pipeline.replica.replica import Replica
from pipeline.worker.tuning import tune_process

log = logging.getLogger(__name__)

_BUFFER_BYTES = 32 * 2**20
_SWITCH_S = 0.0002
_STORE_DESCRIPTORS = 8192


@dataclass(frozen=True)
class Plan:
    path: Path
    max_bytes: int | None
    tables: list[TableWish]
    is_read_only: bool
    new_partitions: int
    host: str
    port: int
    password: bytes | None
    tls: ssl.SSLContext | None
    metrics: tuple[str, int] | None
    put: PutWish | None
    limits: Limits


def run(plan: Plan) -> None:
    stop = StopSignal()
    _allow_descriptors(plan.limits)
    with ExitStack() as cleanup:
        listening = cleanup.enter_context(_bind(plan))
        store = cleanup.enter_context(_open_store(plan))
        put_port = _open_put_port(plan.put, store, cleanup) if plan.put else None
        tables = [_served(plan, store, wish, cleanup) for wish in _wishes(plan, store)]
        node = Node(tables, plan.limits, plan.password)
        if plan.metrics:
            _serve_metrics(node, *plan.metrics)
        listeners = Listeners(plan.limits.connections, node.metrics.dropped.labels("limit").inc)
        cleanup.callback(listeners.close)
        refusal = b"" if plan.tls else b"-ERR max number of clients reached\r\n"
        listeners.add(listening, lambda sock: Connection(node, sock, plan.tls).serve(), refusal)
        if put_port:
            listeners.add(*put_port)
        _tune()
        _describe(tables)
        log.info("Listening on %s://%s", "rediss" if plan.tls else "redis", _address(listening))
        replicas = [served.binlog for served in tables if isinstance(served.binlog, Replica)]

        def has_ended() -> bool:
            for replica in replicas:
                if replica.failure:
                    raise replica.failure
            return stop()

        listeners.run(lambda: has_ended() or node.is_ready)
        if node.is_ready:
            log.info("Ready.")
        listeners.run(has_ended)


def _serve_metrics(node: Node, host: str, port: int) -> None:
    def health() -> Health:
        return Health(alive=[], ready=[] if node.is_ready else ["The replica is catching up with its topic."])

    with _explained_port("--metrics", host, port):
        log.info("Metrics: %s", serve_registry(node.metrics.registry, host, port, health))


def _open_put_port(wish: PutWish, store: fifokv.Store, cleanup: ExitStack) -> tuple[socket.socket, Handle]:
    with needs_extra("series", "--put"):
        from fifokv.series.listener import PutListener
    with _explained_port("--put", wish.host, wish.port):
        family, *_, address = min(socket.getaddrinfo(wish.host, wish.port, type=socket.SOCK_STREAM))
        listening = cleanup.enter_context(socket.create_server(address, family=family))
    if not ipaddress.ip_address(address[0]).is_loopback:
        log.warning("The put protocol has no password, so whoever reaches %s can write points.", wish.host)
    listener = cleanup.enter_context(closing(PutListener(store, wish.table, wish.ttl)))
    log.info("Taking put lines for table %r on %s", wish.table, _address(listening))
    return listening, listener.handle


def _bind(plan: Plan) -> socket.socket:
    with _explained_port("--host or --port", plan.host, plan.port):
        family, *_, address = min(socket.getaddrinfo(plan.host, plan.port, type=socket.SOCK_STREAM))
        if not ipaddress.ip_address(address[0]).is_loopback:
            if not plan.password:
                raise UsageError(
                    f"Other machines can reach {plan.host}, so it needs a password.\n"
                    "Set FIFOKV_PASSWORD, or name a file with --password-file."
                )
            if not plan.tls:
                log.warning(
                    "The password and the values cross the network in clear. --tls-cert turns TLS on."
                )
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)


@contextmanager
def _explained_port(flag: str, host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Failure(f"Cannot listen on {host}:{port}: {cause}.\nChoose another {flag}.") from None


def _open_store(plan: Plan) -> fifokv.Store:
    if not plan.path.exists() and not plan.put and not any(wish.ttl for wish in plan.tables):
        raise UsageError(
            f"There is no store at {plan.path}. To create one, give --table NAME --ttl DURATION."
        )
    return fifokv.open(plan.path, max_bytes=plan.max_bytes, buffer_bytes=_BUFFER_BYTES)


def _wishes(plan: Plan, store: fifokv.Store) -> list[TableWish]:
    names = store.table_names()
    wishes = plan.tables or [TableWish(name) for name in names]
    if not wishes:
        raise UsageError(f"{plan.path} has no tables. To create one, give --table NAME --ttl DURATION.")
    for wish in wishes:
        if wish.ttl is None and wish.name not in names:
            known = ", ".join(map(repr, names)) or "none"
            raise UsageError(f"{plan.path} has no table {wish.name!r} (it has {known}). --ttl creates it.")
    return wishes


def _served(plan: Plan, store: fifokv.Store, wish: TableWish, cleanup: ExitStack) -> ServedTable:
    why_read_only = "the node was started with --read-only" if plan.is_read_only else None
    if wish.name in store.table_names():
        table = store.table(wish.name)
        if table.own_clock or table.metadata.keys() & {"kind", "part_of"}:
            if wish.source or wish.ttl not in (None, table.ttl):
                raise UsageError(
                    f"Table {wish.name!r} is kept by a job or has a schema, so it takes no --ttl or --topic."
                )
            why_read_only = "it is kept by a job or has a schema"
        elif METADATA_KEY in table.metadata and not wish.source:
            why_read_only = "it is a replica, and the node was started without its --topic"
    table = store.table(wish.name, wish.ttl)
    if wish.source is None:
        return ServedTable(table, None, why_read_only)
    with reaching_kafka("Check the cluster's address and settings."):
        replica = Replica(table, wish.source, plan.new_partitions, plan.limits.request_bytes)
    cleanup.enter_context(closing(replica))
    if wish.source.is_read_only:
        why_read_only = f'it only follows topic "{wish.source.topic}"'
    return ServedTable(table, replica, why_read_only)


def _describe(tables: list[ServedTable]) -> None:
    for number, served in enumerate(tables):
        notes = [f"TTL {served.table.ttl}"]
        if served.binlog:
            notes.append('topic "{topic}", {lag:,} offsets to catch up'.format_map(served.binlog.status()))
        if served.why_read_only:
            notes.append(f"read-only, as {served.why_read_only}")
        log.info("Table %d is %r: %s.", number, served.table.name, "; ".join(notes))


def _tune() -> None:
    tune_process()
    sys.setswitchinterval(_SWITCH_S)  # By default, a read would wait 5 ms for a thread that is writing.


def _allow_descriptors(limits: Limits) -> None:
    """Before the store opens, as it takes its share of them then."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * limits.connections + _STORE_DESCRIPTORS
    if 0 <= soft < wanted:
        with suppress(ValueError):  # The system allows fewer. Accepting says so, if it comes to that.
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


def _address(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
