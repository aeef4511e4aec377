"""Limits, passwords and TLS: what one connection can and cannot do to the node."""

import shutil
import socket
import subprocess
from contextlib import suppress

import psutil
import pytest
import redis

from tests.conftest import require
from tests.service import eventually

pytestmark = pytest.mark.xdist_group("serve-connections")
TABLE = ("--table", "t", "--ttl", "1h")
MIB = 2**20


@pytest.mark.parametrize(
    "bad", [b"*1\r\n:5\r\n", b"*2\r\n$3\r\nGET\r\n$999999999999\r\n", b"*2000000000\r\n"]
)
def test_a_bad_request_ends_its_own_connection_after_the_replies_before_it(node, bad):
    with node.wire() as other, node.wire() as wire:
        other.send(b"*2\r\n$4\r\nECHO\r\n$5\r\nhel")
        wire.send(("SET", "before", 1), bad, ("SET", "after", 1))
        assert (wire.read(), wire.read()[:18]) == (b"OK", "ERR Protocol error")
        with pytest.raises(EOFError):
            wire.read()
        assert other.ask(b"lo\r\n", ("MGET", "before", "after")) == [b"hello", [b"1", None]]


def test_a_steady_writer_is_answered_alike_when_it_breaks_its_habit(node):
    habit, usual, wide = ("SET", "habit", "kept"), b"OK", bytes(7 * MIB)
    breaks = [
        ([("GET", "absent")], [None]),
        ([("SET", "habit wide", wide)], [b"OK"]),
        ([("GET", "habit wide")], [wide]),
        ([("SET", "habit", "new"), ("GET", "habit"), ("SET", "habit", "kept")], [b"OK", b"new", b"OK"]),
        ([("GET", "habit"), ("GET", "absent")], [b"kept", None]),
        ([("GET", b"k" * 70_000)], [None]),
        ([("SET", "habit")] * 20_000, ["ERR wrong number of arguments for 'set' command"] * 20_000),
    ]
    with node.wire() as wire:

        def form_habit():
            assert [wire.ask(habit) for _ in range(8)] == [[usual]] * 8

        for requests, replies in breaks:
            form_habit()
            assert wire.ask(*requests) == replies
        wire.ask(("MULTI",))
        assert [wire.ask(habit) for _ in range(8)] == [[b"QUEUED"]] * 8
        assert wire.ask(("EXEC",)) == [[usual] * 8]
        form_habit()
        answer, refusal = wire.ask(habit, b"*1\r\n:5\r\n")
        assert (answer, refusal[:18]) == (usual, "ERR Protocol error")


def test_a_writer_that_stops_within_a_request_or_reads_nothing_holds_up_no_other(node):
    with node.wire() as halting, node.wire() as deaf, node.wire() as other:
        for wire in (halting, deaf, other) * 8:
            assert wire.ask(("SET", "shared", 1)) == [b"OK"]
        halting.send(b"*3\r\n$3\r\nSET\r\n$6\r\nshared\r\n$4\r\nla")
        errors = node.metric("fifokv_errors_total")
        deaf.send(*[("SET", "shared", 1, "EX", 1)] * 60_000)  # Each gets a long error.
        eventually(lambda: node.metric("fifokv_errors_total") > errors)
        assert [other.ask(("SET", "shared", 2)) for _ in range(50)] == [[b"OK"]] * 50
        assert halting.ask(b"st\r\n", ("GET", "shared")) == [b"OK", b"last"]


def test_a_client_that_sends_all_of_an_oversized_value_first_is_still_told_why(node):
    with node.wire() as wire:
        [reply] = wire.ask(("SET", "huge", bytes(20 * MIB)))
    assert "over the limit of 8,388,608" in reply and "--max-request" in reply


def test_a_pipeline_larger_than_the_sockets_hold_in_both_directions_finishes(node):
    with node.wire() as wire:
        value = b"v" * 2**16
        assert wire.ask(*[("SET", "both", value), ("GET", "both")] * 400) == [b"OK", value] * 400


@pytest.mark.parametrize(
    "requests", [[("GET", "wide")] * 300, [("MGET", *["wide"] * 300)]], ids=["GET", "MGET"]
)
def test_replies_are_made_only_as_fast_as_the_client_reads_them(node, requests):
    memory, hits = psutil.Process(node.popen.pid).memory_info, node.metric("fifokv_lookups_total")
    with node.client() as client, node.wire() as wire:
        client.set("wide", bytes(MIB))
        before = memory().rss
        wire.send(*requests)
        wire.socket.shutdown(socket.SHUT_WR)
        eventually(lambda: node.metric("fifokv_lookups_total") > hits)
        assert client.get("wide") == bytes(MIB)
        received, most = 0, 0
        while data := wire.socket.recv(4 * MIB):
            received, most = received + len(data), max(most, memory().rss)
    assert received // MIB == 300 and most - before < 64 * MIB


def test_a_client_that_never_reads_is_cut_off_and_further_clients_are_refused(nodes):
    node = nodes.start(*TABLE, "--stall-timeout", "200ms", "--max-connections", 2)
    with node.wire() as first, node.wire() as slow:
        assert first.ask(("SET", "wide", bytes(MIB))) == slow.ask(("SELECT", 0))
        with node.wire() as third:
            assert third.read() == "ERR max number of clients reached"
        slow.send(*[("GET", "wide")] * 200)
        eventually(lambda: node.metric("fifokv_dropped_connections_total", reason="slow_reader"))

        def is_let_in():
            with node.wire() as wire, suppress(ConnectionError):
                return wire.ask(("PING",)) == [b"PONG"]

        eventually(is_let_in)
        assert first.ask(("EXISTS", "wide")) == [1]


def test_nothing_is_served_before_the_password(nodes):
    node = nodes.start(*TABLE, password="sésame")
    with node.wire() as wire:
        asked = [("GET", "a"), ("INFO",), ("MULTI",), ("HELLO", 3), ("AUTH", "no"), ("AUTH", "bob", "sésame")]
        assert [reply.split()[0] for reply in wire.ask(*asked)] == ["NOAUTH"] * 4 + ["WRONGPASS"] * 2
        for request in [("GET", "a")] * 8 + [("SET", "a", 1)] * 8:
            assert wire.ask(request)[0].startswith("NOAUTH")
        assert wire.ask(("AUTH", "sésame"), ("SET", "a", bytes(MIB))) == [b"OK", b"OK"]
    with node.wire() as wire:
        assert "Authenticate first" in wire.ask(b"*1\r\n$100000\r\n")[0]
    for protocol in (2, 3):
        with node.client(password="sésame", protocol=protocol) as client:
            assert client.exists("a") == 1
        with (
            node.client(password="no", protocol=protocol) as client,
            pytest.raises(redis.AuthenticationError),
        ):
            client.ping()
    assert node.stop() == 0 and "sésame" not in node.log


def test_a_connection_that_gives_no_password_is_not_kept(nodes, tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    node = nodes.start(*TABLE, "--password-file", tmp_path / "password", "--stall-timeout", "100ms")
    with node.wire() as wire, pytest.raises(EOFError):
        wire.read()
    assert node.metric("fifokv_dropped_connections_total", reason="no_password") == 1


def test_tls_carries_large_values_and_takes_no_plain_client(nodes, tmp_path):
    require(None if shutil.which("openssl") else "openssl not found on PATH")
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=fifokv -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    node = nodes.start(*TABLE, "--tls-cert", certificate, "--tls-key", key, password="secret")
    with node.client(ssl=True, ssl_ca_certs=certificate, password="secret") as client:
        pipeline = client.pipeline(transaction=False)
        for number in range(10):
            pipeline.set(number, bytes([number]) * MIB).get(number)
        assert pipeline.execute()[1::2] == [bytes([number]) * MIB for number in range(10)]
        assert all(client.set(number, bytes([number]) * 50_000) for number in range(10))
        assert all(client.get(number) == bytes([number]) * 50_000 for number in range(10))
    with node.client(password="secret") as client, pytest.raises(redis.ConnectionError):
        client.ping()
    eventually(lambda: node.metric("fifokv_dropped_connections_total", reason="tls"))
