"""What all connections share, and what each has to itself."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from fifokv.serve.lane import Lane
from fifokv.serve.metrics import Metrics
from fifokv.serve.requests import Request
from fifokv.serve.scanning import Cursors
from fifokv.serve.tables import ServedTable, View


@dataclass(frozen=True)
class Limits:
    connections: int
    request_bytes: int
    buffer_bytes: int
    """For one connection's unsent replies and waiting requests, and again for what MULTI has queued."""
    stall_s: float
    """How long a client may leave replies unread, or take to give the password."""


class Node:
    def __init__(self, tables: Sequence[ServedTable], limits: Limits, password: bytes | None) -> None:
        self.tables = tables
        self.limits = limits
        self.password = password
        self.lane = Lane()
        self.cursors = Cursors()
        self.metrics = Metrics(tables)
        self.client_ids = itertools.count(1)
        self.started_s = time.monotonic()
        self._loading = [served.binlog for served in tables if served.binlog]

    @property
    def is_ready(self) -> bool:
        if self._loading and all(binlog.is_ready for binlog in self._loading):
            self._loading = []
        return not self._loading


@dataclass
class Queue:
    """The requests between MULTI and EXEC."""

    requests: list[Request] = field(default_factory=list)
    size_bytes: int = 0
    is_spoiled: bool = False


class Client:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.id = next(node.client_ids)
        self.name: bytes | None = None
        self.protocol = 2
        self.is_trusted = node.password is None
        self.is_leaving = False
        self.views = [View(served) for served in node.tables]
        self.view = self.views[0]
        self.queue: Queue | None = None
