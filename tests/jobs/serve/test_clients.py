"""Other people's clients, unchanged. redis-py is in all the other tests."""

import csv
import shutil
import subprocess
from pathlib import Path

import hiredis
import pytest

from devtools import maven
from devtools.kafka import QUICK_START
from tests.conftest import require
from tests.jobs.serve.nodes import HOST

pytestmark = pytest.mark.xdist_group("serve-clients")
JAVA_CLIENTS = ["redis.clients:jedis:8.0.2", "io.lettuce:lettuce-core:7.9.0.RELEASE"]


def run(node, program, words, given=b""):
    require(None if shutil.which(program) else f"{program} not found on PATH: install redis-tools")
    command = [program, "-h", HOST, "-p", str(node.port), *words.split()]
    done = subprocess.run(command, input=given, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode()


def test_redis_cli(node):
    assert run(node, "redis-cli", "-x SET cli", b"from a pipe") == "OK\n"
    assert run(node, "redis-cli", "", b"GET cli\nDEL cli\nEXISTS cli\n") == "from a pipe\n1\n0\n"
    sets = b"".join(hiredis.pack_command(("SET", f"cli:{number:03}", number)) for number in range(500))
    assert "errors: 0, replies: 500" in run(node, "redis-cli", "--pipe", sets)
    assert run(node, "redis-cli", "--scan --pattern cli:*").split() == [f"cli:{n:03}" for n in range(500)]
    assert "unknown command 'LPUSH'" in run(node, "redis-cli", "LPUSH a b")


def test_redis_benchmark(node):
    errors = node.metric("fifokv_errors_total")
    output = run(node, "redis-benchmark", "--csv -t ping,set,get,mset -n 400 -c 10 -P 4 -d 20000 -r 100")
    names = [row["test"].split()[0] for row in csv.DictReader(output.splitlines())]
    assert names == ["PING_INLINE", "PING_MBULK", "SET", "GET", "MSET"]
    assert node.metric("fifokv_errors_total") == errors
    with node.client() as client:
        assert len(client.get("key:000000000007")) == 20_000


def test_jedis_and_lettuce(java, nodes):
    node = nodes.start("--table", "a", "--table", "b", "--ttl", "1h", password="secret")
    command = ["java", *QUICK_START, "-cp", maven.classpath("redis-clients", JAVA_CLIENTS)]
    command += [Path(__file__).with_name("Clients.java"), f"redis://:secret@{HOST}:{node.port}/1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    expected = ["jedis 65536[one, null][j3]1", "lettuce three[l1, l2]null-2"]
    assert done.stdout.splitlines() == expected, done.stderr
