"""The two logs together: whether actions find their features, where, and how soon."""

from collections.abc import Iterator

from jobs.check.findings import Finding, Level
from jobs.check.matching import Matching
from jobs.route.service import check_router
from jobs.sampling.sample import quantile
from jobs.sampling.wording import counted, duration, quoted, rounded_up, share
from pipeline.errors import Failure
from pipeline.job import Job, Label
from pipeline.kafka.inputs import Topics
from pipeline.records import formats_for
from pipeline.routing.detection import partitioners_that_fit

_MORE = "Sample more with --records."


def findings(matching: Matching, is_live: bool) -> Iterator[Finding]:
    if not matching.requests:
        return
    if matching.met or matching.unmet:
        yield _joined(matching)
    if matching.met and is_live and not matching.job.actions.source_topic:
        yield _partitions(matching)
    # Exposures are many and quick, and would hide the delays that matter.
    if delays_ms := matching.delays_ms(frozenset().union(*(label.types for label in matching.job.labels))):
        yield _delays(matching, delays_ms)
    yield _labels(matching)


def routing(job: Job, topics: Topics) -> Finding:
    try:
        check_router(job)
        names = partitioners_that_fit(job, formats_for(job), topics)
    except Failure as failure:
        return Finding("FAIL", "partitions", str(failure))
    if len(names) > 1:
        return Finding("warn", "partitions", "The features are too few to show how they are partitioned.")
    return Finding("ok", "partitions", f'Actions are routed to "{job.actions.topic}" with {names[0]}.')


def _joined(matching: Matching) -> Finding:
    if (judged := matching.judged()) is None:
        features = matching.samples["features"]
        why = (
            "are in no order of time"
            if features.is_cut and features.end_ms is None
            else "span too short a time"
        )
        text = f"The share of actions that find their features is unknown, as the sampled features {why}."
        return Finding("warn", "joined", f"{text} {counted(len(matching.met), 'action')} met them. {_MORE}")
    met, unmet = judged
    count, found = len(met) + len(unmet), sum(one.has_item for one in met)
    lines = [f"{share(found, count)} of actions find their features ({found:,} of {count:,})."]
    if others := len(matching.met) + len(matching.unmet) - count:
        lines.append(f"Not counted: {others:,} from times that the sampled features do not cover.")
    if unmet:
        lines.append(f"No request has the key of {len(unmet):,}, such as {_shown(unmet[0].key)}.")
    if strangers := [one.action for one in met if not one.has_item]:
        lines.append(
            f"The request lacks the item of {len(strangers):,}, such as {_shown(strangers[0].item)}."
        )
    level: Level = (
        "ok" if found >= 0.9 * count else "warn" if any(m.has_item for m in matching.met) else "FAIL"
    )
    if len(unmet) > 0.1 * count:
        lines.append(f"A request's key is {_shown(next(iter(matching.requests)))}. Check key in both tables.")
    if len(strangers) > 0.1 * count:
        lines.append("Check item under [actions], and items and item_key under [features].")
    return Finding(level, "joined", "\n".join(lines))


def _partitions(matching: Matching) -> Finding:
    apart, count = sum(not met.is_together for met in matching.met), len(matching.met)
    if not apart:
        return Finding("ok", "partitions", "Each action is in its request's partition.")
    text = (
        f"{share(apart, count)} of actions are not in their request's partition, so their requests would "
        "become false negatives. Set route = true under [actions]."
    )
    return Finding("FAIL" if apart >= 0.01 * count else "warn", "partitions", text)


def _delays(matching: Matching, delays_ms: list[int]) -> Finding:
    rules, count = matching.job.join, len(delays_ms)
    half, most, longest = (duration(quantile(delays_ms, fraction)) for fraction in (0.5, 0.99, 1))
    lines = [
        f"Half within {half}, 99% within {most}, all within {longest}; window is {duration(rules.window_ms)}."
    ]
    if corrected := sum(delay_ms > rules.window_ms and matching.counts(delay_ms) for delay_ms in delays_ms):
        lines.append(f"{share(corrected, count)} come after the window, in time for a correction.")
    if late := sum(delay_ms > 0 and not matching.counts(delay_ms) for delay_ms in delays_ms):
        lines.append(f"{share(late, count)} come too late to count.")
    if early := sum(delay_ms < -rules.early_ms for delay_ms in delays_ms):
        soonest = duration(-delays_ms[0])
        lines.append(f"{share(early, count)} come too early to count, up to {soonest} before the request.")
    warnings = [text for label in matching.job.labels if (text := _too_late(matching, label))]
    if early > 0.02 * count:
        warnings.append(
            f"Check time and timezone in both tables, or raise early from {duration(rules.early_ms)}."
        )
    features, actions = matching.samples["features"], matching.samples["actions"]
    span_ms = actions.times_ms[-1] - features.times_ms[0]
    if actions.is_cut and span_ms < (rules.correct_until_ms or rules.window_ms):
        warnings.append(f"The sample spans only {duration(span_ms)}, so it hides longer delays. {_MORE}")
    return Finding("warn" if warnings else "ok", "delays", "\n".join([*lines, *warnings]))


def _too_late(matching: Matching, label: Label) -> str | None:
    """A slow label can lose most of its actions and hardly show among the quick ones."""
    rules, delays_ms = matching.job.join, matching.delays_ms(label.types)
    is_corrected = rules.correct_until_ms is not None and label.aggregate == "any"
    setting, limit_ms = (
        ("correct_until", rules.correct_until_ms or 0) if is_corrected else ("window", rules.window_ms)
    )
    late = sum(delay_ms > limit_ms for delay_ms in delays_ms)
    if late <= 0.05 * len(delays_ms):
        return None
    enough = duration(rounded_up(quantile(delays_ms, 0.99)))
    return (
        f'{quoted(label.name)} misses {share(late, len(delays_ms))}; {setting} = "{enough}" would take 99%.'
    )


def _labels(matching: Matching) -> Finding:
    job = matching.job
    together = [m for m in matching.met if m.is_together or job.actions.source_topic]
    joined = [m.action for m in together if m.has_item and matching.counts(m.delay_ms)]
    joined = list({(a.key, a.item, a.id or at): a for at, a in enumerate(joined)}.values())  # without repeats
    counts = {label.name: sum(action.type in label.types for action in joined) for label in job.labels}
    if any(counts.values()):
        each = ", ".join(f"{quoted(name)} {count:,}" for name, count in counts.items())
        return Finding("ok" if all(counts.values()) else "warn", "labels", f"Actions that count: {each}.")
    if matching.unmet and not matching.met and matching.judged() is None:
        return Finding("warn", "labels", f"The samples do not meet, so they show no positive. {_MORE}")
    written = "only negatives" if job.join.emit == "on_close" else "no positives"
    return Finding("FAIL", "labels", f"No action counts for a label, so the job would write {written}.")


def _shown(key: bytes) -> str:
    return quoted(key.decode(errors="replace"))
