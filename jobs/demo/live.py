"""`fifojoin simulate`: the demo's users, in real time, on a job's own topics.

The traffic depends on the wall clock and the rate alone, so two processes can play the two loggers.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import count
from pathlib import Path

from jobs.demo.logs import MARK, Sender, create_topics
from jobs.demo.traffic import Event, Scenario, Traffic
from jobs.run.logs import configure_logging
from jobs.run.supervisor import StopSignal
from pipeline.errors import Failure, UsageError
from pipeline.job import Job, load_job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.sampler import Sampler
from pipeline.model import SIDES, Action, Record, Side, Unusable
from pipeline.records import formats_for

log = logging.getLogger(__name__)

_TICK_MS = 100
_MAX_BATCH = 2000
_MAX_BACKLOG_MS = 15 * 60_000  # what a logger that was down still delivers


def run_simulation(path: Path, rate: int, only: Side | None, duration_ms: int | None) -> None:
    stop = StopSignal()
    configure_logging()
    job = load_job(path).unrouted
    max_delay_s = min(0.8 * job.join.window_ms / 1000, 240) or 1
    traffic = Traffic(Scenario(rate, span_s=1, mean_delay_s=max_delay_s / 6, max_delay_s=max_delay_s))
    _check_readable(job, traffic)
    topics: dict[Side, str] = {"features": job.features.topic, "actions": job.actions.topic}
    try:
        cluster = Cluster(job.kafka)
        newest_ms = {side: _newest_ms(job, cluster, topic) for side, topic in topics.items()}
        create_topics(cluster, topics)
    except OSError as error:
        raise Failure(f'Cannot reach {error}\nCheck "bootstrap.servers" and the rest of [kafka].') from None
    if duration_ms == 0:
        log.info('The topics "%s" and "%s" are ready.', *topics.values())
        return
    sides = [only] if only else SIDES
    names = " and ".join(f'"{topics[side]}"' for side in sides)
    log.info("Simulating %d requests a second, to %s.", rate, names)
    sender, start_ms, sent = Sender(traffic, job.kafka, topics), _now_ms(), 0
    due: list[Event] = []
    for due_ms, events in schedule(traffic, {side: newest_ms[side] for side in sides}, start_ms):
        if stop() or (duration_ms and due_ms > start_ms + duration_ms):
            break
        time.sleep(max(0, due_ms - _now_ms()) / 1000)
        due += events
        # Ticks that are behind go together, or a broker that takes over a tick to answer is never caught up.
        if due_ms + _TICK_MS > _now_ms() or len(due) >= _MAX_BATCH:
            sender.send(due)
            sent, due = sent + len(due), []
    sender.send(due)
    log.info("Sent %s records.", f"{sent + len(due):,}")


def schedule(
    traffic: Traffic, newest_ms: Mapping[Side, int | None], start_ms: int
) -> Iterator[tuple[int, list[Event]]]:
    """For ever, a time and the events that are due by then. A log goes on after its newest record."""
    sent_ms = {side: max(ms, start_ms - _MAX_BACKLOG_MS) if ms else 0 for side, ms in newest_ms.items()}
    delay_ms = round(traffic.scenario.max_delay_s * 1000)  # Older requests can still get clicks.
    first_ms = min(ms - delay_ms if ms else start_ms for ms in sent_ms.values())
    waiting: dict[int, list[Event]] = defaultdict(list)
    for second in count(first_ms // 1000):
        for event in traffic.span(second):
            if event.side in sent_ms and event.time_ms > sent_ms[event.side]:
                waiting[event.time_ms // _TICK_MS].append(event)
        for tick in range(second * 1000 // _TICK_MS, (second + 1) * 1000 // _TICK_MS):
            yield (tick + 1) * _TICK_MS, sorted(waiting.pop(tick, ()), key=lambda event: event.time_ms)


def _check_readable(job: Job, traffic: Traffic) -> None:
    formats, visit = formats_for(job), traffic.visits[0]._replace(click_ms=_now_ms())
    key, features = visit.key.encode(), traffic.features(visit)
    click = traffic.value(Event(visit.time_ms, "actions", visit))
    try:
        formats.identify(Record(0, _now_ms(), key, features))
        formats.request(features)
        if not isinstance(formats.action(Record(0, _now_ms(), key, click)), Action):
            raise Unusable('no label is on "click"')
    except Unusable as error:
        raise UsageError(
            f"{job.path.name} cannot read the simulated records: {error}\n"
            "Start from deploy/job.toml, or from the job file that `fifojoin demo` leaves."
        ) from None


def _newest_ms(job: Job, cluster: Cluster, topic: str) -> int | None:
    """The time of the topic's last record. Raises Failure if a partition ends with a real one."""
    found = cluster.topic(topic)
    bounds = cluster.bounds(topic, range(found.partitions)) if found else {}
    times_ms = []
    with closing(Sampler(job.kafka)) as sampler:
        for partition, (low, end) in bounds.items():
            if low == end:
                continue
            last = list(sampler.read(topic, partition, end - 1, end))
            if not last or MARK not in (last[0].headers or ()):
                raise Failure(
                    f'{job.path.name}: topic "{topic}" holds records that were not simulated.\n'
                    "Simulated ones would spoil them, so name other topics in the job file."
                )
            times_ms.append(last[0].timestamp_ms or 0)
    return max(times_ms, default=None)


def _now_ms() -> int:
    return time.time_ns() // 10**6
