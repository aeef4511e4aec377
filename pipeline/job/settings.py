"""A job's settings, once read and checked. docs/job-file.md says what each one means."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

Format = Literal["json", "example", "sequence_example", "raw", "avro", "protobuf"]
FieldType = Literal["int", "float", "string"]
TimeUnit = Literal["s", "ms", "us", "ns"]
Emit = Literal["on_close", "on_action"]
Aggregate = Literal["any", "count", "sum", "max", "min"]
Compression = Literal["none", "gzip"]
PartitionBy = Literal["hour", "day", "none"]

PASSED_THROUGH: tuple[Format, ...] = ("example", "sequence_example")


def fold_type(action_type: str) -> str:
    """The spelling in which action types are compared."""
    return action_type.strip().casefold()


class Secrets(dict[str, Any]):
    """A client's settings. They may hold passwords, so only their names are ever shown."""

    def __repr__(self) -> str:
        return f"Secrets({list(self)})"


class Log(Struct, frozen=True):
    """What both inputs have in common. With neither a field nor a header, key and time are the message's."""

    topic: str  # empty where Kafka is ignored
    format: Format
    key: str | None
    key_header: str | None
    time: str | None
    time_header: str | None
    time_unit: TimeUnit | None
    time_format: str | None
    timezone: str | None
    schema: Path | None  # for Avro and Protobuf; None where the registry has it
    message: str | None
    fields: dict[str, FieldType]


class Features(Log, frozen=True):
    items: str | None
    item_key: str | None
    item_fields: dict[str, FieldType]


class Actions(Log, frozen=True):
    type: str | None
    type_header: str | None
    item: str | None
    id: str | None
    source_topic: str | None = None  # the users' own, where `topic` is the routed one

    @property
    def have_types(self) -> bool:
        return bool(self.type or self.type_header)


class Join(Struct, frozen=True):
    window_ms: int
    early_ms: int
    grace_ms: int
    emit: Emit
    negative_rate: float
    exposure: str | None  # folded
    correct_until_ms: int | None
    silence_limit_ms: int
    start: Literal["earliest", "latest"] | int


class Label(Struct, frozen=True):
    name: str
    aggregate: Aggregate
    field: str | None
    types: frozenset[int]  # indexes into Job.action_types


class Store(Struct, frozen=True):
    path: Path
    ttl_ms: int
    standbys: int
    max_bytes: int | None
    index: tuple[str, ...]


class Output(Struct, frozen=True):
    path: str | None  # an absolute folder or an s3:// URL; None where the output is a topic
    topic: str | None
    compression: Compression
    roll_ms: int
    partition_by: PartitionBy
    retention_ms: int | None
    s3: Secrets
    listwise: bool
    transform: str | None


class Metrics(Struct, frozen=True):
    host: str = "127.0.0.1"
    port: int = 9464


class Monitor(Struct, frozen=True):
    tags: tuple[str, ...]
    features: tuple[str, ...] | None  # None for all that the examples have
    topic: str
    path: Path
    ttl_ms: int
    max_values: int
    max_slices: int


class Job(Struct, frozen=True):
    name: str
    path: Path  # of the job file, absolute
    kafka: Secrets
    schema_registry: Secrets
    features: Features
    actions: Actions
    join: Join
    labels: tuple[Label, ...]
    action_types: tuple[str, ...]  # folded and sorted; ("",) where actions have no type
    store: Store
    output: Output
    metrics: Metrics
    monitor: Monitor | None = None

    @property
    def exposure_type(self) -> int | None:
        return None if self.join.exposure is None else self.action_types.index(self.join.exposure)

    @property
    def kept_ms(self) -> int:
        """How long after its time a request is kept."""
        return self.store.ttl_ms + self.join.early_ms + self.join.grace_ms

    @property
    def reads_headers(self) -> bool:
        in_logs = any(log.key_header or log.time_header for log in (self.features, self.actions))
        return in_logs or bool(self.actions.type_header or self.actions.source_topic)

    @property
    def unrouted(self) -> Job:
        """The job as if it read the users' own action topic."""
        topic = self.actions.source_topic or self.actions.topic
        return replace(self, actions=replace(self.actions, topic=topic, source_topic=None))

    @property
    def join_features(self) -> dict[str, FieldType]:
        """The features that the join itself adds to this job's examples."""
        names: dict[str, FieldType] = {"join_key": "string", "join_time_ms": "int", "sample_weight": "float"}
        if self.features.items:
            names["join_item"] = "string"
        if self.join.correct_until_ms is not None:
            names["join_correction"] = "string"
        if self.join.emit == "on_action":
            names["join_action_time_ms"] = "int"
        return names
