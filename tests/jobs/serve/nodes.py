"""`fifokv serve` as a process, started as a user starts it."""

import os
import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
import uuid

import hiredis
import redis
from prometheus_client.parser import text_string_to_metric_families
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.service import eventually

HOST = "127.0.0.1"


class Node:
    def __init__(self, path, flags, password=None):
        self.path, self.flags = path, flags
        self._log = path.with_name(f"{uuid.uuid4().hex[:8]}.log")
        command = [
            sys.executable,
            "-m",
            "jobs.store_cli",
            "serve",
            path,
            "--port",
            0,
            "--metrics",
            f"{HOST}:0",
        ]
        with self._log.open("w") as log:
            self.popen = subprocess.Popen(
                list(map(str, [*command, "--log-format", "text", *flags])),
                stdout=log,
                stderr=log,
                env={**os.environ, "FIFOKV_PASSWORD": password or ""},
            )

    @property
    def log(self):
        return self._log.read_text()

    def logged(self, pattern):
        eventually(lambda: self.popen.poll() is not None or re.search(pattern, self.log))
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    @property
    def port(self):
        return int(self.logged(r"Listening on \S+:(\d+)")[1])

    def ready(self):
        self.logged(r"INFO Ready\.")
        return self

    def client(self, **options):
        options = {"socket_timeout": 60, "retry": Retry(NoBackoff(), 0), **options}
        return redis.Redis(HOST, self.port, **options)

    def wire(self):
        return Wire(self.port)

    def http(self, path):
        root = self.logged(r"(http://\S+)/metrics")[1]
        try:
            with urllib.request.urlopen(root + path, timeout=60) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http("/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait(self):
        status = self.popen.wait(60)
        assert "Traceback" not in self.log, self.log
        return status

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        return self.wait()


class Nodes:
    def __init__(self, folder):
        self.folder, self._started = folder, []

    def start(self, *flags, name="store", password=None):
        self._started.append(Node(self.folder / name, flags, password))
        return self._started[-1]

    def close(self):
        for node in self._started:
            node.popen.kill()
        for node in self._started:
            node.wait()


class Wire:
    """A connection with no client library in the way."""

    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port), timeout=60)
        self._reader = hiredis.Reader()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *requests):
        packed = (each if isinstance(each, bytes) else hiredis.pack_command(each) for each in requests)
        self.socket.sendall(b"".join(packed))

    def read(self):
        """An error comes as its text."""
        while (reply := self._reader.gets()) is False:
            if not (data := self.socket.recv(2**20)):
                raise EOFError
            self._reader.feed(data)
        return str(reply) if isinstance(reply, Exception) else reply

    def ask(self, *requests):
        self.send(*requests)
        return [self.read() for _ in requests]


def contents(client):
    keys = list(client.scan_iter(count=1000))
    return dict(zip(keys, client.mget(keys), strict=True)) if keys else {}
