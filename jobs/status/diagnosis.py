"""From a job's figures to what is wrong with it, and what to do."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.filesize import decimal

from jobs.evidence.commits import NEW_FIX
from jobs.evidence.outcomes import REASONS
from jobs.sampling.wording import counted, duration, share
from jobs.status.report import Lag, Partition, Problem, Report
from pipeline.job import Job
from pipeline.model import SIDES, Side

_MINUTE_MS = 60_000
_ENOUGH = 100  # actions, to judge a rate by
_CHECK = "`fifojoin check` compares the two logs' keys, and `fifojoin explain` follows one of them."


def diagnose(job: Job, report: Report) -> Iterator[Problem]:
    if report.state == "new":
        yield Problem("warning", "new", f"{report.output} has no commits.", NEW_FIX)
        return
    if not report.is_backfill:
        for rule in (_owners, _deletions, _lags, _router, _silence, _disk):
            yield from rule(job, report)
    elif report.state != "complete":
        yield Problem(
            "warning", "unfinished", "The backfill has not committed.", "Let it finish, or run it again."
        )
    yield from _joins(report)
    yield from _rejects(report)


def _named(numbers: Sequence[int]) -> str:
    rest = f" and {len(numbers) - 8} more" if len(numbers) > 8 else ""
    return f"partition{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:8]))}{rest}"


def _owners(job: Job, report: Report) -> Iterator[Problem]:
    def having(state: str) -> list[int]:
        return [partition.partition for partition in report.partitions if partition.state == state]

    if numbers := having("abandoned"):
        text = f"No worker has {_named(numbers)}: the last one died, or lost touch with Kafka."
        yield Problem("error", "abandoned", text, "Read that worker's log, and start `fifojoin run` again.")
    if numbers := having("moving"):
        fix = "It goes on once the new worker has refilled its store from Kafka."
        yield Problem("warning", "moving", f"Another worker is taking over {_named(numbers)}.", fix)
    if report.state == "running" and (numbers := having("stopped") + report.unclaimed):
        fix = "If that lasts, read the workers' logs: one may be refilling its store, or waiting."
        yield Problem("warning", "unowned", f"No worker is committing {_named(sorted(numbers))}.", fix)
    elif report.state != "running" and (records := sum(lag.records for lag in report.lag.values())):
        text = f"The job is not running, and has {counted(records, 'offset')} to read."
        yield Problem("warning", "stopped", text, "Start `fifojoin run`.")


def _deletions(job: Job, report: Report) -> Iterator[Problem]:
    for side in SIDES:
        kept = [(p.partition, p.of(side), p.of(side).oldest_offset or 0) for p in report.partitions]
        if lost := [number for number, its, low in kept if low > its.offset and its.read]:
            text = f"Kafka has deleted {side} of {_named(lost)} that the job has not read."
            fix = "To go on without them, run once with --accept-data-loss. Raise the topic's retention."
            yield Problem("error", "data_lost", text, fix)
        elif bare := [number for number, its, low in kept if its.offset >= low > its.replay_offset]:
            text = f"Kafka has deleted {side} of {_named(bare)} that a lost store would be refilled from."
            fix = "Make the topic's retention longer than ttl + early + grace, plus your longest outage."
            yield Problem("warning", "no_refill", text, fix)


def _patience_ms(job: Job) -> int:
    """Up to `roll` of records is always read and not yet committed."""
    return 3 * job.output.roll_ms + _MINUTE_MS


def _lags(job: Job, report: Report) -> Iterator[Problem]:
    since_ms = report.time_ms - _patience_ms(job)

    # Kafka may have stopped answering after the partitions' lags were read, and before their times were.
    overdue = [
        side for side in SIDES if (report.lag.get(side, Lag(0)).unread_since_ms or since_ms) < since_ms
    ]

    def is_stalled(partition: Partition) -> bool:
        waits = any(partition.of(side).lag for side in overdue)
        return partition.state == "running" and partition.commit_ms < since_ms and waits

    if stalled := list(filter(is_stalled, report.partitions)):
        age = duration(report.time_ms - min(partition.commit_ms for partition in stalled))
        text = f"No commit for {age} in {_named([p.partition for p in stalled])}, though records are waiting."
        fix = f"The log of worker {stalled[0].owner} says what it waits for: disk, output, Kafka or a refill."
        yield Problem("error", "stalled", text, fix)
    for name, lag in report.lag.items():
        if (behind_ms := lag.behind_ms or 0) <= _patience_ms(job):
            continue
        text = f"The {name} {'is' if name == 'router' else 'are'} {duration(behind_ms)} behind."
        if lag.margin_ms is not None and lag.margin_ms < behind_ms:
            text += f" Kafka keeps only {duration(lag.margin_ms)} before the first unread record."
            yield Problem("error", "near_retention", text, "Raise the topic's retention now, then catch up.")
        elif report.state == "running":
            yield Problem("warning", "behind", text, "If it does not shrink, add workers or machines.")


def _router(job: Job, report: Report) -> Iterator[Problem]:
    if report.state == "running" and report.routers == 0 and report.lag["router"].records:
        text = f"No router is running, so {report.lag['router'].records:,} actions and all windows wait."
        yield Problem("error", "no_router", text, "Read the router's log, and start `fifojoin route`.")


def _silence(job: Job, report: Report) -> Iterator[Problem]:
    rules, partitions, patience_ms = job.join, report.partitions, _patience_ms(job)
    # A device whose clock is fast must not make the other log look old.
    newest_ms = {s: min(max(p.of(s).newest_ms or 0 for p in partitions), report.time_ms) for s in SIDES}
    first_ms = min((p.first_ms for p in partitions if p.first_ms), default=newest_ms["features"])
    # Actions go on for a while after the last request, whatever the reason that it was the last.
    allowed_ms: dict[Side, int] = {"actions": 0, "features": rules.correct_until_ms or rules.window_ms}
    for side, twin in (SIDES, SIDES[::-1]):
        # The routed topic always has heartbeats to read.
        lag = report.lag.get("router" if side == "actions" and "router" in report.lag else side)
        if (
            report.state != "running"
            or not lag
            or lag.records
            or (report.lag[side].behind_ms or 0) > patience_ms
        ):
            continue
        limit_ms = allowed_ms[side] + 2 * rules.grace_ms + patience_ms
        if report.counts.get(f"{side}.read"):
            gap_ms = newest_ms[twin] - (newest_ms[side] or newest_ms[twin])
            is_quiet = gap_ms > limit_ms
            text = f"The newest of the {side} is {duration(gap_ms)} older than the newest of the {twin}."
        else:
            read = report.counts.get(f"{twin}.read", 0)
            is_quiet = read >= _ENOUGH and (side == "features" or newest_ms[twin] - first_ms > limit_ms)
            text = f"The job has read {read:,} {twin}, and no {side} at all."
        if side == "actions" and rules.emit == "on_close":
            limit = duration(rules.silence_limit_ms)
            text += f" Windows are held for up to {limit} of silence, and then close as negatives."
        if is_quiet:
            fix = f"Check the program that logs the {side}, and `topic` under [{side}]."
            yield Problem("error", f"silent_{side}", text, fix)


def _disk(job: Job, report: Report) -> Iterator[Problem]:
    try:
        disk = shutil.disk_usage(job.store.path)
    except OSError:  # No worker has run on this machine.
        return
    if report.state != "complete" and disk.free < min(disk.total // 8, 2**30):
        text = f"The disk of {job.store.path} has only {decimal(disk.free)} free."
        yield Problem("error", "disk", text, "Free some. Workers stop reading features before it is full.")


def _joins(report: Report) -> Iterator[Problem]:
    total = Counter(report.counts)
    recent = Counter(report.recent.counts if report.recent else {})
    counts = recent if recent["actions.read"] >= _ENOUGH else total
    missed = {
        "no_features": ("found no request", _CHECK),
        "outside": (
            "were outside their request's window",
            "Check `window`, and both logs' time zones and units.",
        ),
        "ignored": (
            "had a type that the job does not name",
            "`fifojoin check` lists the types. Compare `on`.",
        ),
    }
    before, joined = total - recent, counts["actions.joined"]
    readable = counts["actions.read"] - counts["actions.invalid"] - counts["actions.too_large"]
    for outcome, (what, fix) in missed.items():
        count = counts[f"actions.{outcome}"]
        # Ignored types are often most of a log.
        is_many = count > joined if outcome != "ignored" else count == readable
        if is_many and (count >= _ENOUGH or (count and not total["actions.joined"])):
            text = f"{counted(count, 'action')} {what}, against {joined:,} joined."
            yield Problem("warning" if joined or count < _ENOUGH else "error", f"mostly_{outcome}", text, fix)
    if before["actions.joined"] >= _ENOUGH and before["features.read"] and recent["features.read"]:
        usual, now = (some["actions.joined"] / some["features.read"] for some in (before, recent))
        if usual * recent["features.read"] >= _ENOUGH and now < usual / 2:
            text = f"Joined actions have fallen from {share(usual, 1)} to {share(now, 1)} of the requests."
            yield Problem("warning", "join_rate", text, _CHECK)


def _rejects(report: Report) -> Iterator[Problem]:
    counts = report.recent.counts if report.recent and report.state == "running" else report.counts
    kinds = [(side, reason) for side in SIDES for reason in REASONS if counts.get(f"{side}.{reason}")]
    if kinds:
        parts = ", ".join(
            f"{counts[f'{side}.{reason}']:,} of the {side} as {reason}" for side, reason in kinds
        )
        text = f"Rejected{'' if counts is report.counts else ' lately'}: {parts}."
        yield Problem("warning", "rejects", text, "`fifojoin rejects` lists them by their cause.")
