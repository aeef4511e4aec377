"""Reads how a job stands off its commit log and off Kafka, so it works from any machine."""

from collections.abc import Mapping
from contextlib import ExitStack, closing

from jobs.evidence.commits import Entries, is_backfill, read_entries, require_same_job, totals
from jobs.evidence.logs import Logs
from jobs.evidence.times import known, now_ms
from jobs.status.diagnosis import diagnose
from jobs.status.history import History
from jobs.status.report import JobState, Lag, Partition, Problem, Progress, Report, State
from pipeline.errors import Failure
from pipeline.follow.output import output_name
from pipeline.job import Job, load_job
from pipeline.kafka.inputs import Topics
from pipeline.model import SIDES, Side
from pipeline.output.destination import open_destination
from pipeline.output.entry import Entry
from pipeline.records import formats_for
from pipeline.routing.topic import router_group

_STATES: Mapping[str, State] = {"running": "running", "complete": "complete"}
_TAIL_OFFSETS = 4  # The last offsets may be a transaction's markers.


class Survey:
    def __init__(self, job: Job) -> None:
        """The job need not have its [kafka] yet."""
        self._job, self._cleanup = job, ExitStack()
        self._destination = self._cleanup.enter_context(closing(open_destination(job)))
        self._history = History(job, self._destination)
        self._kafka: tuple[Logs, Topics] | None = None

    def take(self) -> Report:
        """Raises OSError if the commit log cannot be read."""
        entries = read_entries(self._job, self._destination)
        report = _from_commits(self._job, entries)
        if entries and not report.is_backfill:
            report.recent = self._history.recent(entries, report.time_ms)
            logs, topics = self._connect()
            try:
                self._ask_kafka(logs, report)
                require_same_job(self._job, topics, entries)
            except OSError as error:
                fix = 'Check the brokers, and "bootstrap.servers" under [kafka]. Workers wait for them.'
                report.problems.append(Problem("error", "kafka", f"Cannot reach {error}", fix))
            except Failure as failure:
                text, _, fix = str(failure).partition("\n")
                report.problems.append(Problem("error", "refused", text, fix))
        report.state = _state_of_job(report)
        report.problems += diagnose(self._job, report)
        report.problems.sort(key=lambda problem: problem.level)
        return report

    def close(self) -> None:
        self._cleanup.close()

    def _connect(self) -> tuple[Logs, Topics]:
        if self._kafka is None:
            job = self._job = load_job(self._job.path)
            self._kafka = self._cleanup.enter_context(closing(Logs(job))), Topics(job, formats_for(job))
        return self._kafka

    def _ask_kafka(self, logs: Logs, report: Report) -> None:
        job = self._job
        members = logs.cluster.members(job.name)
        report.workers = len(members)
        for partition in report.partitions:
            if partition.state == "running" and all(member.id != partition.owner for member in members):
                is_given = any(partition.partition in member.partitions for member in members)
                partition.state = "moving" if is_given else "abandoned"
        for side in SIDES:
            bounds = logs.bounds(topic := getattr(job, side).topic, fresh=True)
            progress = {p.partition: p.of(side) for p in report.partitions if p.partition in bounds}
            for number, its in progress.items():
                its.oldest_offset, its.lag = bounds[number][0], max(0, bounds[number][1] - its.offset)
            slowest_first = sorted(progress, key=lambda number: progress[number].clock_ms or 0)
            report.lag[side] = _lag(
                logs, topic, {number: progress[number].offset for number in slowest_first}
            )
        if (topic := job.actions.source_topic) and (bounds := logs.bounds(topic, fresh=True)):
            committed = logs.cluster.committed(router_group(job), topic, list(bounds))
            offsets = {number: committed.get(number) or bounds[number][0] for number in bounds}
            most_first = sorted(offsets, key=lambda number: offsets[number] - bounds[number][1])
            report.lag["router"] = _lag(logs, topic, {number: offsets[number] for number in most_first})
            report.routers = len(logs.cluster.members(router_group(job)))


def _lag(logs: Logs, topic: str, offsets: Mapping[int, int]) -> Lag:
    """Times are read only in the first partition that has a lag."""
    bounds = logs.bounds(topic)
    lags = {
        number: bounds[number][1] - offset for number, offset in offsets.items() if offset < bounds[number][1]
    }
    lag = Lag(sum(lags.values()))
    if (number := next(iter(lags), None)) is None:
        return lag

    def stamps_ms(start: int, count: int = 1) -> list[int]:
        return [
            record.timestamp_ms for record in logs.first(topic, number, start, count) if record.timestamp_ms
        ]

    low, end = bounds[number]
    for unread_ms in stamps_ms(offsets[number]):
        lag.unread_since_ms = unread_ms
        lag.behind_ms = max([unread_ms, *stamps_ms(end - _TAIL_OFFSETS, _TAIL_OFFSETS)]) - unread_ms
        if low:
            lag.margin_ms = unread_ms - min([unread_ms, *stamps_ms(low)])
    return lag


def _from_commits(job: Job, entries: Entries) -> Report:
    partitions = [_partition(entry) for _, entry in sorted(entries.items())]
    count = max((entry.inputs.partitions for entry in entries.values()), default=0)
    unclaimed = [number for number in range(count) if number not in entries]
    open_ms = [entry.sealed_ms for entry in entries.values() if entry.state != "complete"]
    sealed_ms = min(open_ms) if open_ms else max((entry.sealed_ms for entry in entries.values()), default=0)
    return Report(
        job=job.name,
        output=output_name(job),
        time_ms=now_ms(),
        is_backfill=is_backfill(entries),
        counts=dict(sorted(totals(entries.values()).items())),
        open_windows=sum(partition.open_windows for partition in partitions),
        waiting_actions=sum(partition.waiting_actions for partition in partitions),
        final_before_ms=sealed_ms if sealed_ms > 0 and not unclaimed else None,
        partitions=partitions,
        unclaimed=unclaimed,
    )


def _partition(entry: Entry) -> Partition:
    def progress(side: Side) -> Progress:
        log = entry.position.of(side)
        newest_ms = known(max(log.newest_ms, log.clock.last_ms))
        return Progress(
            counts[f"{side}.read"], log.offset, log.replay_offset, known(log.clock.now_ms), newest_ms
        )

    counts = entry.position.counts
    return Partition(
        entry.partition,
        _STATES.get(entry.state, "stopped"),
        entry.owner,
        entry.number,
        entry.time_ms,
        counts["windows.opened"] - counts["windows.closed"],
        len(entry.position.waiting),
        known(entry.position.first_ms),
        known(entry.position.horizon_ms),
        progress("features"),
        progress("actions"),
    )


def _state_of_job(report: Report) -> JobState:
    states = {partition.state for partition in report.partitions}
    if states & {"running", "moving"}:
        return "running"
    return "new" if not states else "complete" if states == {"complete"} else "stopped"
