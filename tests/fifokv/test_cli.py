import json
import subprocess
import sys

from tests.fifokv.stores import HOUR, damage, filled, numbered, open_small


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "fifokv", *map(str, arguments)], capture_output=True)


def lines(*arguments):
    return [json.loads(line) for line in run(*arguments).stdout.splitlines()]


def test_commands_read_a_store_that_another_process_is_writing(path):
    with open_small(path) as store:
        table = store.table("line\nbreak", HOUR, own_clock=True)
        table.put_many(
            [(b"a", b"\xff\n"), (b"b1", b"one"), (b"b2", b"two")], times_ms=[1, 2, 3], tags=[7, 8, 9]
        )
        assert run("get", path, "a").stdout == b"\xff\n"
        assert run("get", path, "61", "--hex").stdout == b"ff0a\n"
        assert lines("scan", path, "--prefix", "b", "--limit", 1) == [{"key": "b1", "time_ms": 2, "tag": 8}]
        assert lines("scan", path, "--start", "b", "--stop", "b2", "--values") == [
            {"key": "b1", "value": "one"}
        ]
        [stats] = lines("stats", path, "--json")
        assert (stats["files"], stats["tables"]["line\nbreak"]["ttl_s"]) == (1, 3600)
        assert run("stats", path).stdout.splitlines()[1].split()[:3] == [
            b"'line\\nbreak'",
            b"1:00:00",
            b"own",
        ]
        assert run("verify", path).stdout == b"No damage found.\n"
        assert b"already open for writing" in run("repair", path).stderr


def test_verify_names_a_damaged_file_and_repair_mends_it(path):
    filled(path, numbered(50))
    file = damage(path, b"<00007>")
    checked = run("verify", path)
    assert (checked.returncode, checked.stdout.split(b": ")[0]) == (1, bytes(file))
    assert run("repair", path).returncode == 0
    assert run("verify", path).returncode == 0
    assert len(lines("scan", path)) == 49


def test_mistakes_get_a_cause_an_exit_status_and_no_traceback(path):
    with open_small(path) as store:
        store.table("a", HOUR)
        store.table("b", HOUR)
    for arguments, status, message in [
        (["stats", path / "nothing"], 1, b"There is no store at"),
        (["repair", path / "nothing"], 1, b"There is no store at"),
        (["get", path, "key"], 2, b"name a table"),
        (["get", path, "key", "--table", "c"], 1, b"no table 'c' (it has 'a', 'b')"),
        (["get", path, "key", "--table", "a"], 1, b"absent or has expired"),
        (["get", path, "key", "--table", "a", "--hex"], 2, b"not hexadecimal"),
    ]:
        result = run(*arguments)
        assert (result.returncode, message in result.stderr, b"Traceback" in result.stderr) == (
            status,
            True,
            False,
        )
    assert not (path / "nothing").exists()
