"""What routing and the metrics add to `fifojoin run`."""

import threading
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchmarks.features.contest import Contest, run_peer
from benchmarks.features.service import REQUESTS, Topics
from benchmarks.features.traffic import Traffic
from devtools.server import HOST, free_ports

_SCRAPE_S = 1.0


def routing(scale: int, folder: Path) -> Iterator[Contest]:
    """Every request has an action, so that the router has as much to do as the join."""
    topics = Topics(Traffic(REQUESTS * scale, items=1), "json", folder)
    routed = topics.joined(lambda _: {"actions": {"topic": topics.names[1], "route": True}})
    yield Contest(topics.traffic.count, "run, with no routing", topics.joined(), {"routing": routed})


def metrics(scale: int, folder: Path) -> Iterator[Contest]:
    topics = Topics(Traffic(REQUESTS * scale, items=1), "json", folder)
    listen = f"{HOST}:{free_ports(1)[0]}"
    joined = topics.joined(lambda _: {"metrics": {"listen": listen}})
    arguments = ("run", "job.toml", "--stop-at-end", "--close-windows")

    def scraped(at: Path) -> None:
        done = threading.Event()
        threading.Thread(target=_scrape, args=(f"http://{listen}/metrics", done)).start()
        try:
            joined.run(at)
        finally:
            done.set()

    unmetered = replace(joined, run=lambda at: run_peer(at, "unmetered", *arguments))
    features = {"metrics, scraped each second": replace(joined, run=scraped)}
    yield Contest(topics.traffic.count, "run, with the measuring taken out", unmetered, features)


def _scrape(url: str, done: threading.Event) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while not done.wait(_SCRAPE_S):
        with suppress(OSError), opener.open(url, timeout=5) as reply:
            reply.read()


SUITES = {"routing": routing, "metrics": metrics}
