"""The table [monitor]."""

from msgspec.structs import replace

from pipeline.job.settings import PASSED_THROUGH, Job, Monitor
from pipeline.job.table import Table, suggest
from pipeline.job.units import duration_ms, kafka_name

MAX_TAGS = 6
# The history's own columns, which a tag's would clash with.
_TAKEN = (
    "metric",
    "time_ms",
    "examples",
    "total_weight",
    "joined",
    "join_rate",
    "actions",
    "positives",
    "positive_rate",
)
_DAY_MS = 86_400_000


def with_monitor(root: Table, job: Job) -> Job:
    if "monitor" not in root:
        return job
    table = root.table("monitor")
    topic = table.parsed("topic", kafka_name) or f"{job.name}.summaries"
    if topic in (job.features.topic, job.actions.topic, job.output.topic):
        table.fail("topic", f'is "{topic}", which the job already uses. Name another.')
    path = table.path(table.text("path") or "quality")
    if path == job.store.path or str(path) == job.output.path:
        table.fail("path", "is the folder of the store or of the output too. Give the history its own.")
    monitor = Monitor(
        tags=_read_tags(table, job),
        features=_read_names(table, "features", job) if "features" in table else None,
        topic=topic,
        path=path,
        ttl_ms=table.positive("ttl", duration_ms) or 30 * _DAY_MS,
        max_values=table.positive("max_values", _count) or 250,
        max_slices=table.positive("max_slices", _count) or 2000,
    )
    return replace(job, monitor=monitor)


def _read_tags(table: Table, job: Job) -> tuple[str, ...]:
    tags = _read_names(table, "tags", job)
    if len(tags) > MAX_TAGS:
        table.fail(
            "tags", f"has {len(tags)} names, and the limit is {MAX_TAGS}. Keep those that matter most."
        )
    for at, tag in enumerate(tags):
        if tag.lower() in (*_TAKEN, *map(str.lower, tags[:at])):
            table.fail("tags", f'names "{tag}", and the history has such a column already. Leave it out.')
        if _declared(job).get(tag) == "float":
            table.fail(
                "tags", f'names "{tag}", which is a float. A tag is a string or an int with few values.'
            )
        if job.output.listwise and tag in job.features.item_fields | job.actions.fields:
            table.fail(
                "tags", f'names "{tag}", which differs within a listwise example. Name a request\'s field.'
            )
    return tags


def _read_names(table: Table, key: str, job: Job) -> tuple[str, ...]:
    value = table.values.get(key, [])
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        table.refuse(key, 'Write a list of fields, such as ["country", "scene"].')
    declared = _declared(job)
    # Only the records or the hook can tell what else the examples of such a job hold.
    if job.features.format not in PASSED_THROUGH and job.output.transform is None:
        for name in names:
            if name not in declared:
                fix = suggest(name, declared) or "Add it under [features.fields]."
                table.fail(key, f'names "{name}", which is not a field of the examples. {fix}')
    return tuple(dict.fromkeys(names))


def _declared(job: Job) -> dict[str, str]:
    return {**job.features.fields, **job.features.item_fields, **job.actions.fields}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > 100_000:
        raise ValueError("Write a whole number, up to 100000.")
    return int(text)
