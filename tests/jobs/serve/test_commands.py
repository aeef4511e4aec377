"""What each command answers, through redis-py and on the bare wire."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.service import eventually

pytestmark = pytest.mark.xdist_group("serve-commands")


@pytest.fixture(params=[2, 3])
def client(node, request):
    with node.client(protocol=request.param, client_name="tester") as client:
        yield client


def test_values_are_set_read_and_deleted(client):
    large = random.Random(1).randbytes(3 * 2**20)
    assert client.set(b"\x00\r\n", large)
    assert client.mset({"a": "1", "": "empty key", "empty": ""})
    assert client.get(b"\x00\r\n") == large
    assert client.mget("a", "absent", "", "empty") == [b"1", None, b"empty key", b""]
    assert (client.exists("a", "a", "absent"), client.type("a")) == (2, b"string")
    assert client.delete("a", "a", "absent") == 1
    assert (client.get("a"), client.ttl("a"), client.type("a")) == (None, -2, b"none")
    assert (client.ping(), client.echo("hi")) == (True, b"hi")
    assert client.client_getname() in ("tester", b"tester")  # redis-py decodes it in RESP2 only.


def test_ttl_belongs_to_the_table(client):
    assert client.set("kept", "1", ex=3600) and client.set("kept", "2", px=3_600_000)
    assert 3300 < client.ttl("kept") <= 3600 and 3_300_000 < client.pttl("kept") <= 3_600_000
    for words in [
        "SET kept 3 EX 60",
        "SETEX kept 60 3",
        "SET kept 3 KEEPTTL",
        "EXPIRE kept 9",
        "PERSIST kept",
    ]:
        with pytest.raises(redis.ResponseError, match=r"TTL belongs to the table.*'main'.*EX 3600"):
            client.execute_command(*words.split())
    assert client.get("kept") == b"2"


def test_select_chooses_a_table_by_number_or_name_and_its_keys_expire(node):
    with node.client(db=1) as brief, node.wire() as wire:
        assert brief.set("both", "brief")
        replies = wire.ask(("GET", "both"), ("SELECT", "brief"), ("SELECT", "0"), ("SET", "both", "main"))
        assert replies == [None, b"OK", b"OK", b"OK"]
        eventually(lambda: brief.get("both") is None)
        assert "0 is 'main', 1 is 'brief'" in wire.ask(("SELECT", 2))[0]
        assert wire.ask(("GET", "both")) == [b"main"]


@pytest.mark.parametrize("transaction", [False, True])
def test_a_pipeline_is_answered_in_order_and_only_its_bad_requests_fail(client, transaction):
    pipeline, expected = client.pipeline(transaction), []
    for number in range(300):
        pipeline.set(
            b"k" * 70_000 if number == 7 else f"p{number % 100}", number, ex=5 if number == 9 else 3600
        )
        expected.append(number not in (7, 9))
    for number in range(300):
        pipeline.get(f"p{number}")
        expected.append(b"%d" % (200 + number) if number < 100 else None)
    replies = pipeline.delete("p0").get("p0").execute(raise_on_error=False)
    assert [False if isinstance(r, redis.ResponseError) else r for r in replies] == [*expected, 1, None]


def test_a_transaction_with_a_bad_command_or_too_many_bytes_does_nothing(node):
    with node.wire() as wire:
        for bad in [("NOPE",)], [("SET", "t", bytes(7 * 2**20))] * 5:
            *_, refusal, end, value = wire.ask(("MULTI",), ("SET", "t", 1), *bad, ("EXEC",), ("GET", "t"))
            assert (refusal[:4], end[:9], value) == ("ERR ", "EXECABORT", None)
        assert wire.ask(("MULTI",), ("SET", "t", 1), ("DISCARD",), ("GET", "t"))[-1] is None


def test_scan_gives_each_key_once_with_cursors_that_any_connection_takes(node, client):
    keys = {b"a long prefix that all share:%03d" % number for number in range(250)}
    client.mset(dict.fromkeys(keys, 1))
    assert list(client.scan_iter("a long*", 17)) == sorted(keys)
    assert len(list(client.scan_iter("*share:?[0-4]5"))) == 15
    cursor, first = client.scan(0, "a long*", 200)
    with node.client() as other:
        assert 0 < cursor < 2**53 and other.scan(cursor, "a long*", 200) == (0, sorted(keys - set(first)))


def test_of_clients_that_delete_the_same_keys_one_is_told_of_each(node):
    with node.client() as client, ThreadPoolExecutor(4) as pool:
        client.mset({f"d{number}": 1 for number in range(200)})
        assert sum(pool.map(lambda _: sum(client.delete(f"d{n}") for n in range(200)), range(4))) == 200


def test_mistakes_are_named_and_the_connection_goes_on(node):
    mistakes = {
        ("HSET", "a", "b", "c"): "ERR unknown command 'HSET'",
        ("a\r\n+OK",): "ERR unknown command 'a\\r\\n+OK'",
        ("get",): "ERR wrong number of arguments for 'get'",
        ("MSET", "a", "b", "c"): "ERR wrong number of arguments for 'mset'",
        ("SET", "a", "b", "NX"): "ERR SET does not take NX",
        ("SET", "a", "b", "EX"): "ERR syntax error",
        ("SET", "a", "b", "EX", "soon"): "ERR value is not an integer",
        ("SCAN", "12345"): "ERR invalid cursor",
        ("SCAN", "0", "COUNT", "0"): "ERR syntax error",
        ("HELLO", "4"): "NOPROTO",
        ("CONFIG", "SET", "dir", "x"): "ERR unknown subcommand 'SET'",
        ("EXEC",): "ERR EXEC without MULTI",
    }
    with node.wire() as wire:
        for reply, start in zip(wire.ask(*mistakes), mistakes.values(), strict=True):
            assert reply.startswith(start)
        assert wire.ask(b"ping\r\n", ("QUIT",)) == [b"PONG", b"OK"]
        with pytest.raises(EOFError):
            wire.read()


def test_hello_switches_the_protocol(node):
    with node.wire() as wire:
        assert wire.ask(("HELLO", 3))[0][b"proto"] == 3
        wire.send(("GET", "absent"))
        assert wire.socket.recv(16) == b"_\r\n"
        assert wire.ask(("HELLO", 2))[0][:2] == [b"server", b"fifokv"]


def test_info_and_the_metrics_count_what_was_asked(node, client):
    before, gets = client.info(), node.metric("fifokv_commands_total", command="get")
    client.pipeline(False).set("i", 1).get("i").get("i").get("absent").execute()
    after = client.info()
    assert [after[name] - before[name] for name in ("keyspace_hits", "keyspace_misses")] == [2, 1]
    assert (after["loading"], after["table1"]["name"], after["table1"]["ttl_ms"]) == (0, "brief", 300)
    assert after["connected_clients"] >= 1 and client.info("persistence") == {"loading": 0}
    assert node.metric("fifokv_commands_total", command="get") - gets == 3
    timed = node.metric("fifokv_command_seconds_bucket", command="get", le="+Inf")
    assert 0 < timed == node.metric("fifokv_command_seconds_count", command="get") <= gets + 3
    assert node.metric("fifokv_table_disk_bytes", table="main") > 0 and node.http("/readyz")[0] == 200
