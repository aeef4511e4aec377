import csv
import io
import json
import subprocess
import sys
from contextlib import closing, suppress
from datetime import timedelta

import psutil
import pytest

import fifokv
from fifokv.sql.printing import print_table
from tests.service import Service, eventually, now_ms

ODD = 'a,"b"\r\x1b[2Jé'


def sql(*arguments, stdin=b"", stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "jobs.store_cli", "sql", *arguments]
    done = subprocess.run(command, input=stdin, stdout=stdout, stderr=subprocess.PIPE)
    assert b"Traceback" not in done.stderr, done.stderr
    return done.returncode, (done.stdout or b"").decode(), done.stderr.decode()


def rows(*arguments):
    return list(csv.reader(io.StringIO(sql(*arguments)[1], newline="")))


@pytest.fixture
def path(tmp_path):
    with fifokv.open(tmp_path / "store", buffer_bytes=2**20) as store:
        store.table("t", timedelta(days=1)).put(ODD.encode(), b"\xff")
        yield store.path


def test_output_is_csv_or_json_and_text_stays_text(path):
    query = "SELECT key, value, NULL AS none FROM t"
    assert rows(path, query) == [["key", "value", "none"], [ODD, "ff", ""]]
    printed = sql(path, "-", "--format", "json", stdin=query.encode("utf-8-sig"))[1]
    assert json.loads(printed) == {"key": ODD, "value": "ff", "none": None}
    assert rows(path)[:2] == [["table", "column", "type"], ["t", "key", "TEXT"]]


def test_table_for_a_terminal_escapes_control_characters_and_says_what_it_left_out(capsys):
    print_table(["key", "n"], ((ODD, n) for n in range(1001)))
    printed = capsys.readouterr()
    assert printed.out.splitlines()[2].split() == [r'a,"b"\r\x1b[2Jé', "0"]
    assert "first 1,000 rows" in printed.err


def test_wrong_query_and_wrong_path_have_their_exit_status(path):
    assert sql(path, "SELECT * FROM u") == (2, "", "no such table: u. The tables are: t.\n")
    status, _, error = sql(path / "nowhere", "SELECT 1")
    assert (status, "There is no store at" in error) == (1, True)


def test_output_that_cannot_be_written_is_a_failure(path):
    with (path / "store.json").open() as read_only:
        status, _, error = sql(path, "SELECT 1", stdout=read_only)
    assert (status, error.startswith("Cannot write the result"), error.count("\n")) == (1, True, 1)


@pytest.mark.xdist_group("kafka")
def test_live_job_with_standbys_shows_each_request_once_also_after_a_kill(broker, tmp_path):
    with closing(Service(broker, tmp_path)) as service:
        service.create_topics(4)
        service.settings["join"]["window"] = "1h"
        service.settings["store"] |= {"index": ["user"], "standbys": 1}
        query = "SELECT count(*), count(DISTINCT key), count(DISTINCT partition) FROM requests WHERE user = 3"
        for turn in (1, 2):
            logged = ({"key": f"{turn}-{n}", "ts": now_ms(), "user": n % 5} for n in range(500))
            service.send("features", logged)
            process = service.start("--workers", "2")
            expected = [[str(100 * turn), str(100 * turn), "4"]]
            eventually(lambda expected=expected: rows(service.job_file(), query)[1:] == expected, 120)
            supervisor = psutil.Process(process.popen.pid)
            family = [supervisor, *supervisor.children(recursive=True)]
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            psutil.wait_procs(family, 60)  # They hold the store's lock until they are gone.
