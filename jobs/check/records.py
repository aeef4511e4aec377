"""Each log by itself: invalid records, order, fields and action types."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from jobs.check.findings import Finding, Level
from jobs.check.survey import Survey
from jobs.sampling.sample import Row, quantile
from jobs.sampling.trial import Result
from jobs.sampling.wording import counted, duration, listed, moment, quoted, rounded_up, share
from pipeline.job.settings import PASSED_THROUGH
from pipeline.join.first_records import FIRST_RECORDS
from pipeline.model import SIDES, Action, Side, Unusable
from pipeline.records.times import AmbiguousTime

_MOST_CAUSES = 4
# What differs between two errors of one cause: the record's own value, and numbers.
_PARTICULARS = re.compile(r"""(?<=: )(\[.*\]|\{.*\}|b?".*")(?= )|b?'.*'|[-+.,0-9e]*[0-9]""")


def validity(survey: Survey, side: Side, is_live: bool) -> Finding:
    sample = survey.samples[side]
    rows, times_ms = sample.rows, sample.times_ms
    if not rows:
        return Finding("warn" if is_live else "FAIL", side, "There are no records.")
    lines = [f"{'All' if sample.is_whole else 'A sample of'} {counted(len(rows), 'record')}"]
    lines[0] += f", {moment(times_ms[0])} to {moment(times_ms[-1])} UTC." if times_ms else "."
    invalid = [row for row in rows if isinstance(row.value, Unusable)]
    level: Level = "warn" if invalid else "ok"
    if invalid:
        lines += [f"{len(invalid):,} invalid ({share(len(invalid), len(rows))}):", *_causes(invalid)]
    if all(isinstance(row.value, Unusable) for row in rows[:FIRST_RECORDS]):
        level = "FAIL"
        lines.append(f"A new job stops at this. Check the format, key, time and fields under [{side}].")
    elif not is_live and any(isinstance(row.value, AmbiguousTime) for row in invalid):
        level = "FAIL"
        lines.append(f"A backfill stops at an ambiguous date. Set time_format under [{side}].")
    return Finding(level, side, "\n".join(lines))


def _causes(invalid: list[Row[Result | str]]) -> list[str]:
    by_cause = defaultdict(list)
    for row in invalid:
        by_cause[_PARTICULARS.sub("", str(row.value))].append(row)
    causes = sorted(by_cause.values(), key=len, reverse=True)
    lines = [
        f"- {len(rows):,} like {rows[0].stretch.place}{rows[0].offset}, {rows[0].value}".replace("\n", "\\n")
        for rows in causes[:_MOST_CAUSES]
    ]
    others = sum(map(len, causes[_MOST_CAUSES:]))
    return [*lines, f"- {others:,} for other causes"] if others else lines


def order(survey: Survey) -> Iterator[Finding]:
    """Only for topics: a backfill takes any order."""
    grace_ms = survey.job.join.grace_ms
    for side in SIDES:
        lags_ms = sorted(row.lag_ms for row in survey.samples[side].rows if row.time_ms is not None)
        if behind := sum(lag_ms > grace_ms for lag_ms in lags_ms):
            enough = duration(rounded_up(max(grace_ms + 1, quantile(lags_ms, 0.999))))
            text = (
                f"{share(behind, len(lags_ms))} of the {side} are out of order by more than the grace of "
                f"{duration(grace_ms)}, up to {duration(lags_ms[-1])}, and may be rejected as late. "
                f'Set grace = "{enough}" under [join].'
            )
            yield Finding("warn", "order", text)
        elif lags_ms:
            text = f"The {side} are out of order by at most {duration(lags_ms[-1])}"
            yield Finding("ok", "order", f"{text}; grace is {duration(grace_ms)}.")


def fields(survey: Survey) -> Iterator[Finding]:
    job, features, actions = survey.job, survey.censuses["features"], survey.censuses["actions"]
    summed = [label.field for label in job.labels if label.field]
    items = None if job.features.format == "sequence_example" else job.features.items  # may be a feature list
    unseen = [
        *_unseen("[features.fields]", job.features.fields, features.fields, features.opened),
        *_unseen("[features.item_fields]", job.features.item_fields, features.item_fields, features.opened),
        *_unseen("[features] items", filter(None, [items]), features.fields, features.opened),
        *_unseen("[store] index", job.store.index, features.fields, features.opened),
        *_unseen("[actions.fields]", job.actions.fields, actions.fields, actions.opened),
        *_unseen("[actions] id", filter(None, [job.actions.id]), actions.fields, actions.opened),
        *_unseen("[labels] field", summed, actions.fields, actions.opened),
    ]
    if unseen:
        yield Finding("warn", "fields", "\n".join(unseen))
    if job.features.format in (*PASSED_THROUGH, "raw"):
        return
    used = {job.features.key, job.features.time, job.features.items, *job.features.fields}
    undeclared = [name for name in features.fields if name not in used]
    in_items = [
        n for n in features.item_fields if n != job.features.item_key and n not in job.features.item_fields
    ]
    lines = [f"Not declared, so left out: {listed(undeclared, 12)}."] if undeclared else []
    lines += [f"Not declared for the items: {listed(in_items, 12)}."] if in_items else []
    if not (job.features.fields or job.features.item_fields or job.features.items):
        yield Finding(
            "warn", "fields", "\n".join([*lines, "Examples have no features. Add [features.fields]."])
        )
    elif lines or (features.opened and not unseen):
        yield Finding(
            "ok", "fields", "\n".join(lines) or "The records have the declared fields and no others."
        )


def _unseen(where: str, declared: Iterable[str], seen: Collection[str], opened: int) -> Iterator[str]:
    for name in dict.fromkeys(declared) if opened else ():
        if name not in seen:
            near = get_close_matches(name, seen, 1)
            hint = f" Did you mean {quoted(near[0])}?" if near else ""
            yield f"{where} {quoted(name)} is in none of {counted(opened, 'record')}.{hint}"


def action_types(survey: Survey) -> Iterator[Finding]:
    job, ignored = survey.job, survey.ignored_types()
    named = Counter(row.value.type for row in survey.samples["actions"].rows if isinstance(row.value, Action))
    if not job.actions.have_types or not (named or ignored):
        return
    lines = []
    for index, name in enumerate(job.action_types):
        if not named[index]:
            near = get_close_matches(name, ignored, 1)
            hint = f" Did you mean {quoted(near[0])}?" if near else ""
            lines.append(f"No valid action has the type {quoted(name)}.{hint}")
    level: Level = "warn" if lines else "ok"
    if job.exposure_type is not None and not named[job.exposure_type]:
        level = "FAIL"
        lines.append("With no exposure, no negative is written.")
    if ignored:
        counts = [
            f"{quoted(name) if name else 'no type'} ({count:,})" for name, count in ignored.most_common(8)
        ]
        more = f" and {len(ignored) - len(counts):,} more" if len(ignored) > len(counts) else ""
        lines.append(f"Ignored, as nothing names them: {', '.join(counts)}{more}.")
    yield Finding(level, "types", "\n".join(lines) or "The job names every type of action.")
