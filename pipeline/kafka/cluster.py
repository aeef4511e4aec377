"""What the job asks of the cluster itself: its topics, their offsets and the members of its group."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple

from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from pipeline.errors import Failure, UsageError

TIMEOUT_S = 5.0
_LONGEST_TIMEOUT_S = 3600
EMBEDDED = "mockCluster"  # how the ids of the demo's broker and its topics start

client_log = logging.getLogger("librdkafka")
client_log.addHandler(logging.NullHandler())
client_log.propagate = False  # It repeats itself many times a second; the worker reports what matters.


def client_settings(
    user: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, fixed: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The user's settings override our defaults, but not those that correctness rests on."""
    common = {"logger": client_log, "log_level": 3, "reconnect.backoff.max.ms": 1000}
    return {**common, **(defaults or {}), **user, **(fixed or {})}


class _Unsettled(OSError):
    """A topic is new or a leader is changing, which takes the brokers a moment to agree on."""


_UNSETTLED = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError._NOENT,  # The client knows no leader.
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
}


def _once_settled[**P, T](ask: Callable[P, T]) -> Callable[P, T]:
    @wraps(ask)
    def patiently(*args: P.args, **kwargs: P.kwargs) -> T:
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            with suppress(_Unsettled):
                return ask(*args, **kwargs)
            time.sleep(0.05)
        return ask(*args, **kwargs)

    return patiently


class Topic(NamedTuple):
    id: str
    partitions: int


class Member(NamedTuple):
    id: str
    host: str
    partitions: frozenset[int]


class Cluster:
    """Each call raises OSError within seconds if the cluster does not answer."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._servers = settings.get("bootstrap.servers")
        self._last_error = ""
        self._settings = client_settings(settings, fixed={"error_cb": self._note_error})
        self._groups_admin: AdminClient | None = None
        try:
            self._admin = AdminClient(self._settings)
        except KafkaException as error:
            raise UsageError(
                f"[kafka] cannot be used: {_without_secrets(error.args[0].str(), settings)}"
            ) from None

    def topic(self, name: str) -> Topic | None:
        try:
            # The demo's embedded broker has no controller to describe topics, and it never deletes one.
            if (cluster_id := self._admin.cluster_id(timeout=TIMEOUT_S) or "").startswith(EMBEDDED):
                listed = self._admin.list_topics(timeout=TIMEOUT_S).topics.get(name)
                return Topic(cluster_id, len(listed.partitions)) if listed else None
        except KafkaException as error:
            raise self._unreachable(error.args[0]) from None
        future = self._admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT_S)[name]
        found = self._result(future, KafkaError.UNKNOWN_TOPIC_OR_PART)
        return Topic(str(found.topic_id), len(found.partitions)) if found else None

    def topic_names(self) -> list[str]:
        try:
            return [name for name in self._admin.list_topics(timeout=TIMEOUT_S).topics if name[:2] != "__"]
        except KafkaException as error:
            raise self._unreachable(error.args[0]) from None

    def bounds(self, topic: str, partitions: Sequence[int]) -> dict[int, tuple[int, int]]:
        """Each partition's oldest offset, and its end as far as transactions have finished."""
        low = self._offsets(topic, partitions, OffsetSpec.earliest(), IsolationLevel.READ_COMMITTED)
        end = self._offsets(topic, partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)
        return {partition: (low[partition], end[partition]) for partition in partitions}

    def high_watermarks(self, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        """Each partition's end, open transactions included."""
        return self._offsets(topic, partitions, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)

    def offset_at(self, topic: str, partition: int, time_ms: int) -> int | None:
        spec = OffsetSpec.for_timestamp(max(time_ms, 0))
        offset = self._offsets(topic, [partition], spec, IsolationLevel.READ_COMMITTED)[partition]
        return offset if offset >= 0 else None

    def members(self, group: str, *, if_stable: bool = False) -> list[Member]:
        """With `if_stable`, none while a rebalance is under way."""
        found = self._ask_coordinator(AdminClient.describe_consumer_groups, group, group)
        if if_stable and found.state != ConsumerGroupState.STABLE:
            return []
        return [
            Member(
                m.group_instance_id or m.member_id,
                m.host,
                frozenset(p.partition for p in m.assignment.topic_partitions),
            )
            for m in found.members
        ]

    @_once_settled
    def committed(self, group: str, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        """The group's offsets, which are negative where it has none."""
        wanted = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, p) for p in partitions])
        found = self._ask_coordinator(AdminClient.list_consumer_group_offsets, wanted, group)
        return {place.partition: place.offset for place in found.topic_partitions}

    def delete_group(self, group: str) -> None:
        self._ask_coordinator(AdminClient.delete_consumer_groups, group, group, KafkaError.GROUP_ID_NOT_FOUND)

    def max_message_bytes(self, topic: str) -> int:
        return int(self.topic_config(topic)["max.message.bytes"])

    @_once_settled
    def topic_config(self, topic: str) -> dict[str, str]:
        [future] = self._admin.describe_configs(
            [ConfigResource("topic", topic)], request_timeout=TIMEOUT_S
        ).values()
        return {name: entry.value for name, entry in self._result(future).items()}

    def ensure_topic(self, name: str, partitions: int, config: dict[str, str]) -> int:
        """Creates the topic unless it exists. Returns its number of partitions."""
        if found := self.topic(name):
            return found.partitions
        wanted = NewTopic(name, partitions, -1, config=config)
        self._result(
            self._admin.create_topics([wanted], request_timeout=TIMEOUT_S)[name],
            KafkaError.TOPIC_ALREADY_EXISTS,
        )
        return self._partitions_of_new(name)

    @_once_settled
    def _partitions_of_new(self, name: str) -> int:
        if not (found := self.topic(name)):
            raise _Unsettled(f'Kafka has not finished creating topic "{name}"')
        return found.partitions

    @_once_settled
    def _offsets(
        self, topic: str, partitions: Sequence[int], spec: Any, level: IsolationLevel
    ) -> dict[int, int]:
        wanted = {TopicPartition(topic, partition): spec for partition in partitions}
        futures = self._admin.list_offsets(wanted, isolation_level=level, request_timeout=TIMEOUT_S)
        try:
            return {place.partition: self._result(future).offset for place, future in futures.items()}
        except _Unsettled:
            self.topic(topic)  # Renews what the client knows. It keeps an old leader epoch for many minutes.
            raise

    def _ask_coordinator(
        self, ask: Callable[..., Any], question: object, group: str, harmless: int | None = None
    ) -> Any:
        """librdkafka aborts if it times out such a request itself, so only we do, and then drop the client.

        That also mends a client that never reconnects to a restarted coordinator.
        """
        admin, self._groups_admin = self._groups_admin or AdminClient(self._settings), None
        found = self._result(ask(admin, [question], request_timeout=_LONGEST_TIMEOUT_S)[group], harmless)
        self._groups_admin = admin
        return found

    def _result[T](self, future: Future[T], harmless: int | None = None) -> Any:
        try:
            return future.result(2 * TIMEOUT_S)
        except TimeoutError:
            raise self._unreachable(KafkaError(KafkaError._TIMED_OUT)) from None
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() == harmless:
                return None
            if error.name().endswith("AUTHORIZATION_FAILED"):
                raise Failure(f"Kafka refused access: {error.str()}\nGrant it to the job's user.") from None
            raise self._unreachable(error) from None

    def _unreachable(self, error: KafkaError) -> OSError:
        self._admin.poll(0)  # Delivers the cause, such as a refused connection or password.
        cause = self._last_error if error.code() in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT) else ""
        kind = _Unsettled if error.code() in _UNSETTLED else OSError
        return kind(f"Kafka at {self._servers}: {cause or error.str()}")

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()


def _without_secrets(text: str, settings: Mapping[str, Any]) -> str:
    for name, value in settings.items():
        if value and any(word in name for word in ("password", "secret", "key", "jaas", "config")):
            text = text.replace(str(value), "...")
    return text
