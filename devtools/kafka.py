"""A throwaway Apache Kafka broker on loopback. `python -m devtools.kafka` runs one in the foreground."""

import base64
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from devtools import maven, server
from devtools.server import HOST

VERSION = "4.4.0"
MAX_MESSAGE_BYTES = 16 << 20
# Tests wait for the start more than for anything else. Benchmarks ask for the optimizing compiler.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")

_ARTIFACTS = (
    f"org.apache.kafka:kafka_2.13:{VERSION}",
    "org.apache.logging.log4j:log4j-core:2.26.1",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.26.1",
)
_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
    "log.dirs": "data",
    "auto.create.topics.enable": "false",
    "log.retention.ms": -1,  # Retention goes by message timestamps, so replayed old data would vanish.
    "message.max.bytes": MAX_MESSAGE_BYTES,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    # After a kill, the controller refuses the new broker until the old one's session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
}
_LOGGING = """
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.start.name=kafka.server.KafkaRaftServer
logger.start.level=INFO
"""
_STARTED = b"Kafka Server started"
_ADMIN_TIMEOUT_S = 60


class Broker:
    """One KRaft node. Entering starts it; leaving ends it and deletes its data.

    `properties` override the broker's settings. With `secure`, a second listener speaks
    SASL PLAIN over TLS, and `secure_settings` holds what librdkafka needs to reach it.
    """

    def __init__(
        self,
        port: int | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        secure: bool = False,
        jvm_options: Sequence[str] = QUICK_START,
    ) -> None:
        any_port, self._controller_port, self._secure_port = server.free_ports(3)
        self._port = port or any_port
        self.address = f"{HOST}:{self._port}"
        self.secure_settings: dict[str, str] = {}
        self._overrides = properties or {}
        self._secure = secure
        self._jvm_options = jvm_options
        self._folder: Path | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        if self._folder:
            shutil.rmtree(self._folder)
            self._folder = None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RuntimeError("The broker is not running.")
        return self._process.pid

    @property
    def data_folder(self) -> Path:
        if self._folder is None:
            raise RuntimeError("The broker has not been started.")
        return self._folder / "data"

    def start(self) -> None:
        """Returns once the broker serves requests. After `stop` or `kill`, it still has its data."""
        if not server.is_free(self._port):
            raise RuntimeError(f"{self.address} is in use. Stop what listens there, or choose another port.")
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="fifojoin-kafka-"))
            self._format(self._folder)
        log = self._folder / "kafka.log"
        command = self._java("kafka.Kafka", "server.properties")
        self._process = server.start(command, log, lambda: _STARTED in log.read_bytes())

    def stop(self) -> None:
        if self._process:
            server.stop(self._process)
        self._process = None

    def kill(self) -> None:
        if self._process:
            server.kill(self._process)
        self._process = None

    def create_topic(self, name: str, partitions: int, config: Mapping[str, object] | None = None) -> None:
        """Returns once every partition's leader answers."""
        admin = self._admin()
        settings = {key: str(value) for key, value in (config or {}).items()}
        admin.create_topics([NewTopic(name, partitions, 1, config=settings)])[name].result()
        latest = OffsetSpec.latest()
        ends = {TopicPartition(name, partition): latest for partition in range(partitions)}
        deadline = time.monotonic() + _ADMIN_TIMEOUT_S
        while True:
            try:
                # Asked first, because the client waits a second to retry a leader that it does not know.
                if admin.list_topics(timeout=_ADMIN_TIMEOUT_S).topics.get(name):
                    for answer in admin.list_offsets(ends).values():
                        answer.result()
                    return
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.01)

    def delete_topic(self, name: str) -> None:
        """Returns once the broker no longer lists the topic."""
        admin = self._admin()
        admin.delete_topics([name])[name].result()
        while name in admin.list_topics(timeout=_ADMIN_TIMEOUT_S).topics:
            time.sleep(0.01)

    def _admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.address, "log_level": 3})

    def _java(self, *arguments: str) -> list[str]:
        options = ["-Xmx1g", "-XX:-UsePerfData", "-Djava.io.tmpdir=.", "-Djava.net.preferIPv4Stack=true"]
        options += ["-Dlog4j2.configurationFile=log4j2.properties", *self._jvm_options]
        return ["java", *options, "-cp", maven.classpath("kafka", _ARTIFACTS), *arguments]

    def _format(self, folder: Path) -> None:
        controller = f"{HOST}:{self._controller_port}"
        listeners = f"PLAINTEXT://{self.address},CONTROLLER://{controller}"
        properties: dict[str, object] = {**_PROPERTIES, "controller.quorum.voters": f"1@{controller}"}
        if self._secure:
            listeners += f",SASL_SSL://{HOST}:{self._secure_port}"
            properties |= self._make_credentials(folder)
        properties |= {"listeners": listeners, "advertised.listeners": listeners, **self._overrides}
        (folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        (folder / "log4j2.properties").write_text(_LOGGING)
        cluster_id = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
        arguments = ["format", f"--cluster-id={cluster_id}", "--config=server.properties"]
        _run(self._java("kafka.tools.StorageTool", *arguments), folder)

    def _make_credentials(self, folder: Path) -> dict[str, object]:
        """Makes a certificate and a password, and returns the broker's properties for them."""
        password = secrets.token_hex(16)
        keytool = ["keytool", "-keystore", "broker.p12", "-storepass", password, "-alias", "broker"]
        subject = ["-dname", "CN=localhost", "-ext", f"SAN=ip:{HOST},dns:localhost"]
        _run([*keytool, "-genkeypair", "-keyalg", "EC", *subject], folder)
        _run([*keytool, "-exportcert", "-rfc", "-file", "broker.pem"], folder)
        self.secure_settings = {
            "bootstrap.servers": f"{HOST}:{self._secure_port}",
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(folder / "broker.pem"),
            "sasl.mechanism": "PLAIN",
            "sasl.username": "tester",
            "sasl.password": password,
        }
        login = "org.apache.kafka.common.security.plain.PlainLoginModule"
        return {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": "broker.p12",
            "ssl.keystore.password": password,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} required user_tester="{password}";',
        }


def _run(command: Sequence[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} could not set up the broker:\n{done.stdout}{done.stderr}")


def main() -> None:
    if reason := maven.missing_tools():
        sys.exit(f"Kafka cannot run: {reason}.")
    port = os.environ.get("KAFKA_PORT") or "19092"
    if not (port.isdecimal() and 0 < int(port) < 65536):
        sys.exit(f"KAFKA_PORT is {port!r}. Set it to a port number from 1 to 65535.")

    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for ending in endings:  # make passes a signal on, and a second one must not cut the cleanup short.
            signal.signal(ending, signal.SIG_IGN)
        raise KeyboardInterrupt

    for ending in endings:
        signal.signal(ending, interrupt)
    try:
        with suppress(KeyboardInterrupt), Broker(int(port)) as broker:
            print(f"Kafka {VERSION} is ready on {broker.address}. Ctrl-C stops it.", flush=True)
            os.waitpid(broker.pid, 0)
            sys.exit("The broker ended by itself.")
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
