"""Starting, stopping and being killed, with no topic."""

import signal
import socket
import sys
from datetime import timedelta

import pytest
import redis

import fifokv
from jobs import store_cli
from tests.fifokv.stores import damage
from tests.jobs.serve.nodes import HOST, contents

HOUR = timedelta(hours=1)


def test_acknowledged_writes_survive_a_kill(nodes):
    node = nodes.start("--ttl", "1h")
    written = {b"%d" % number: b"%d" % number * 5000 for number in range(300)}
    with node.client() as client:
        client.mset(written | {b"gone": b"soon"})
        client.delete("gone")
        node.stop(signal.SIGKILL)
    node = nodes.start()
    with node.client() as client:
        assert contents(client) == written
        assert all(client.set("again", number) for number in range(8))
        assert node.stop() == 0, "an idle client does not keep it running"


def test_a_full_store_and_a_damaged_value_are_errors_and_the_rest_is_served(nodes):
    with fifokv.open(nodes.folder / "store") as store:
        store.table("t", HOUR).put_many([(b"bad", b"<damage me>"), (b"good", bytes(2**20))])
    damage(nodes.folder / "store", b"<damage me>")
    with nodes.start("--max-size", "2MiB").wire() as wire:
        full, fits = wire.ask(("SET", "a", bytes(2**21)), ("SET", "b", 1))
        assert (full[:3], fits) == ("OOM", b"OK")
        alone = [wire.ask(("GET", key))[0] for key in ["b"] * 8 + ["bad"]]
        assert alone[:8] == [b"1"] * 8 and "fifokv repair" in alone[8]
        small, bad, good = wire.ask(("GET", "b"), ("GET", "bad"), ("GET", "good"))
        assert (small, "fifokv repair" in bad, good) == (b"1", True, bytes(2**20))
        with pytest.raises(EOFError):
            wire.ask(("MGET", "good", "bad"))


def test_tables_that_others_keep_are_read_only(nodes):
    with fifokv.open(nodes.folder / "store") as store:
        store.table("a job's", HOUR, own_clock=True).put(b"k", b"v", time_ms=1)
        store.table("typed", HOUR).set_metadata({"kind": "typed"})
    node = nodes.start()
    for number in (1, 0):
        with node.client(db=number) as client, pytest.raises(redis.ReadOnlyError):
            client.set("k", "w")
    assert (client.get("k"), client.ttl("k")) == (b"v", -1)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, "To create one, give --table NAME --ttl DURATION"),
        ("--ttl 1h --host 0.0.0.0", 2, "needs a password"),
        ("--ttl soon", 2, "--ttl is 'soon'. Write a duration"),
        ("--ttl 0s", 2, "at least 1ms"),
        ("--table a --ttl 1h --ttl 2h", 2, "2 --ttl for 1 --table"),
        ("--ttl 1h --topic t", 2, "both --kafka ADDRESS and --topic"),
        ("--ttl 1h --partitions 3-1", 2, "such as 0-3,8"),
        ("--ttl 1h --max-request 1GiB", 2, "from 1KiB to 128MiB"),
        ("--ttl 1h --tls-cert absent.pem", 2, "Cannot use absent.pem"),
        ("--ttl 1h --password-file absent", 2, "absent: No such file"),
        ("--ttl 1h --port TAKEN", 1, "Choose another --host or --port"),
    ],
)
def test_wrong_flags_get_the_cause_and_create_nothing(tmp_path, monkeypatch, capsys, flags, status, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FIFOKV_PASSWORD", raising=False)
    monkeypatch.setattr("jobs.serve.program.StopSignal", lambda: lambda: True)
    monkeypatch.setattr("jobs.run.logs.configure_logging", lambda _: None)
    with socket.create_server((HOST, 0)) as taken, pytest.raises(SystemExit) as ended:
        flags = flags.replace("TAKEN", str(taken.getsockname()[1]))
        monkeypatch.setattr(sys, "argv", ["fifokv", "serve", "store", "--port", "0", *flags.split()])
        store_cli.main()
    assert (ended.value.code, list(tmp_path.iterdir())) == (status, [])
    assert message in capsys.readouterr().err
