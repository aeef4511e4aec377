"""Reads a job file and checks that its tables agree with each other."""

import os
import tomllib
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.job.destinations import read_output, read_store
from pipeline.job.inputs import read_actions, read_features
from pipeline.job.monitor import with_monitor
from pipeline.job.rules import read_join, read_labels
from pipeline.job.settings import Job, Metrics, Secrets
from pipeline.job.table import Table
from pipeline.job.units import kafka_name, listen_address

# Leaves room in Kafka's 249 characters for the suffixes of the job's own topics.
MAX_NAME_LENGTH = 200


def load_job(path: str | os.PathLike[str], *, kafka: bool = True) -> Job:
    """With kafka=False, [kafka], [schema_registry], [metrics] and the input topics are not read."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Name a job file; `fifojoin init` writes one.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 text. Save the job file as UTF-8.") from None
    return _parse(text, Path(path), kafka=kafka)


def parse_job(text: str, folder: str | os.PathLike[str], *, kafka: bool = True) -> Job:
    """Reads `text` as if it were the file job.toml in `folder`."""
    return _parse(text, Path(folder) / "job.toml", kafka=kafka)


def _parse(text: str, file: Path, *, kafka: bool) -> Job:
    try:
        root = Table(file, "", tomllib.loads(text)).check_keys("")
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'{file}: this is not valid TOML: {error}. A line reads key = "text", with plain quotes.'
        ) from None
    name = root.parsed("name", lambda text: kafka_name(text, MAX_NAME_LENGTH)) or root.missing(
        "name", '"ctr"'
    )
    features = read_features(root.table("features"), kafka=kafka)
    actions = read_actions(root.table("actions"), features, name, kafka=kafka)
    join = read_join(root.table("join"), actions)
    labels, action_types = read_labels(root.table("labels"), actions, join)
    if not labels:
        root.fail("[labels]", 'is missing. Add a label, such as [labels.click] with on = "click".')
    metrics = root.table("metrics").parsed("listen", listen_address) if kafka else None
    job = Job(
        name=name,
        path=file.absolute(),
        kafka=root.table("kafka").secrets() if kafka else Secrets(),
        schema_registry=root.table("schema_registry").secrets() if kafka else Secrets(),
        features=features,
        actions=actions,
        join=join,
        labels=labels,
        action_types=action_types,
        store=read_store(root.table("store"), features, join),
        output=read_output(root.table("output"), features, join),
        metrics=metrics or Metrics(),
    )
    _check_feature_names(root, job)
    _check_folders(root, job)
    if kafka:
        _check_cluster(root, job)
    return with_monitor(root, job)


def _check_feature_names(root: Table, job: Job) -> None:
    owners = dict.fromkeys(job.join_features, "a feature that the join adds")
    if job.features.format == "raw":
        owners["raw"] = "the feature that holds a raw record"
    for table, names in [
        ("features.fields", job.features.fields),
        ("features.item_fields", job.features.item_fields),
        ("actions.fields", job.actions.fields),
        ("labels", [label.name for label in job.labels]),
    ]:
        for name in names:
            if name in owners:
                root.fail(f"[{table}] {name}", f"has the same name as {owners[name]}. Rename or remove it.")
            owners[name] = f"one under [{table}]"


def _check_folders(root: Table, job: Job) -> None:
    if job.output.path and Path(job.output.path) == job.store.path:
        root.table("store").fail("path", "is the output's folder too. Give the store its own.")


def _check_cluster(root: Table, job: Job) -> None:
    if not (job.kafka.get("bootstrap.servers") or job.kafka.get("metadata.broker.list")):
        root.table("kafka").missing('"bootstrap.servers"', '"localhost:9092"')
    if job.output.topic in (job.features.topic, job.actions.topic, job.unrouted.actions.topic):
        root.table("output").refuse("topic", "The job reads this topic. Write to another.")
    for side, log in [("features", job.features), ("actions", job.actions)]:
        if log.format in ("avro", "protobuf") and not log.schema and not job.schema_registry.get("url"):
            root.table(side).fail(
                "schema", "is missing. Name a schema file, or set url under [schema_registry]."
            )
