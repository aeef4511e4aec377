import gzip
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

from fifokv.series import Refused
from fifokv.series.lines import parse_line_protocol, parse_put
from fifokv.series.listener import PutListener
from fifokv.series.loader import Loader, open_or_create
from tests.fifokv.series.queries import T, query
from tests.service import eventually


def load(path, *arguments, **options):
    command = [sys.executable, "-m", "jobs.store_cli", "load", path, "--table", "t", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize(
    ("line", "key", "fields"),
    [
        ("m,b=2,a=1 x=1,y=-2i,z=3u", ("m", "a", "1", "b", "2"), {"x": 1.0, "y": -2, "z": 3}),
        (
            "m  x=-1.5e3,y=.5,t=t,f=false,g=FALSE",
            ("m",),
            {"x": -1500.0, "y": 0.5, "t": True, "f": False, "g": False},
        ),
        (r"a\ b\,c,t\=g=x\ y\,z f\ 1=1", ("a b,c", "t=g", "x y,z"), {"f 1": 1.0}),
        (r'm,q="a" s="a b,c=\"d\" \\ \n",e=""', ("m", "q", '"a"'), {"s": r'a b,c="d" \ \n', "e": ""}),
        (r"m,path=C:\temp x=0", ("m", "path", r"C:\temp"), {"x": 0.0}),
    ],
)
def test_line_protocol(line, key, fields):
    assert repr(parse_line_protocol(f"{line} {T}000000", None)) == repr((key, T, fields))


@pytest.mark.parametrize(
    "line",
    [
        *(
            "m",
            "m 1",
            "m x=",
            "m x=1,",
            "m x=one",
            "m x=NaN",
            "m x=1e999",
            "m x=1_0",
            'm x="open',
            "m x=1.5i",
        ),
        *(
            "m x=9223372036854775808i",
            "m x=1 noon",
            "m x=1 1 2",
            "m,a x=1",
            "m,a= x=1",
            "m,a=1,a=2 x=1",
            ",a=1 x=1",
        ),
    ],
)
def test_malformed_line_protocol_is_refused(line):
    with pytest.raises(Refused):
        parse_line_protocol(line, None)


@pytest.mark.parametrize(
    "line", [f"put m {T // 1000} 2 a=x=y", f"m\t{T}  2.0 a=x=y", f"put m {T // 1000}.000 +2e0 a=x=y"]
)
def test_put_lines(line):
    assert parse_put(line, None) == (("m", "a", "x=y"), T, {"value": 2.0})


@pytest.mark.parametrize(
    "line", ["put", "put m 1", "put m x 1", "put m 1 NaN", "put m 1 1 a", f"put m 1 {2**53 + 1}"]
)
def test_malformed_put_lines_are_refused(line):
    with pytest.raises(Refused):
        parse_put(line, None)


def test_bad_lines_are_reported_by_number_and_the_rest_loads(tmp_path):
    lines = [
        b"\xef\xbb\xbf# exported",
        b"cpu,host=007 load=1 %d" % T,
        b"cpu,host=007 load",
        b'cpu,host=b extra=1,load="high" %d' % T,
        b"cpu,host=\xff load=1",
        b"cpu,host=b load=" + b"1" * 3 * 2**20,
        b"",
        b"cpu,host=b load=2 %d" % (T // 1000),
        b"cpu,host=c load=3 %d" % T,
        b"cpu,host=007 load=4 %d" % (T * 10**6),
    ]
    (tmp_path / "a.lp.gz").write_bytes(gzip.compress(b"\r\n".join(lines)))
    done = load(tmp_path / "s", "--format", "line", "--max-series", "2", tmp_path / "a.lp.gz")
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == [
        f"line {n}" for n in (3, 4, 5, 6, 9)
    ]
    assert "field 'load' is of type float" in done.stderr and "limit of 2 series" in done.stderr
    assert (done.returncode, done.stdout[:15]) == (1, "Loaded 3 points")
    assert query(tmp_path / "s", "SELECT * FROM t") == [("cpu", T, "007", 4.0), ("cpu", T, "b", 2.0)]


def test_a_second_load_adds_to_the_first_and_a_cut_file_is_named(tmp_path):
    first = load(
        tmp_path / "s", "--format", "opentsdb", "--precision", "ms", "-", input="put m 5 1\nput m 6 2\n"
    )
    assert first.returncode == 0
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"put m 0.006 3\n")[:-4])
    done = load(tmp_path / "s", "--format", "opentsdb", tmp_path / "cut.gz")
    assert done.returncode == 1 and "cut.gz: cannot read on from line 2" in done.stderr
    assert query(tmp_path / "s", "SELECT time_ms, value FROM t") == [(5, 1.0), (6, 3.0)]
    assert load(tmp_path / "s", tmp_path / "absent").returncode == 2


def test_a_load_does_not_expire_stored_points_or_misread_utf_16(tmp_path):
    (path := tmp_path / "a.lp").write_text("m x=1 5\nm x=2 6\n", "utf-16")
    done = load(tmp_path / "s", path, "-", input="m x=1 5")
    assert done.stderr.count("\n") == 1 and "UTF-16" in done.stderr
    done = load(tmp_path / "s", "--ttl", "1d", "-", input="m x=2")
    assert done.returncode == 1 and "would be lost" in done.stderr
    assert query(tmp_path / "s", "SELECT x FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("form", "template"),
    [
        ("line", "m,host=h{host} a={value},b={host}i {time}\n"),
        ("opentsdb", "put m {time} {value} host=h{host}\r\n"),
    ],
)
def test_lines_load_the_same_in_one_step_as_one_by_one(store, form, template):
    dice, shortcuts = random.Random(1), 0
    loaders = [Loader(open_or_create(store, name, None, max_series=40), form) for name in ("slow", "fast")]
    for _ in range(1500):
        lines = [
            template.format(
                host=dice.randrange(9), value=dice.randrange(-99, 99) / 4, time=T + dice.randrange(999)
            )
            for _ in range(dice.randint(1, 3))
        ]
        at = dice.randrange(len(lines[-1]))
        odd = dice.choice([*' ,=\\"#i\t\r-.\ufeff', "", "", "e999", "9" * 3, "9" * 18, "put "])
        lines[-1] = lines[-1][:at] + odd + lines[-1][at + dice.randrange(2) :]
        data = [line.encode() for line in dice.sample(lines, len(lines)) if line.endswith("\n")] or [b"\n"]
        shortcuts += (is_done := loaders[1].add_alike(data))
        for loader in loaders[:1] if is_done else loaders:
            for line in data:
                with suppress(Refused):
                    loader.add(line)
    for loader in loaders:
        loader.commit()
    slow, fast = (
        query(store, f"SELECT * FROM {name} WHERE time_ms < {T + 999}") for name in ("slow", "fast")
    )
    assert slow == fast and loaders[0].written == loaders[1].written
    assert 100 < shortcuts < 1400


@contextmanager
def connection(store):
    client, served = socket.socketpair()
    client.settimeout(60)
    with closing(PutListener(store, "t")) as listener, ThreadPoolExecutor(1) as thread, served, client:
        thread.submit(listener.handle, served).add_done_callback(lambda _: served.shutdown(socket.SHUT_WR))
        yield client


def test_the_listener_stores_good_lines_by_itself_and_answers_bad_ones(store):
    with connection(store) as client, client.makefile() as replies:
        client.sendall(b"put m %d 1 host=a\r\nput m soon 1\nstats\nput m -9999999999 1\n" % T)
        assert replies.readline().startswith("put: line 2: its time, 'soon'")
        assert replies.readline().startswith("put: line 3: 'stats' is not put")
        assert replies.readline().startswith("put: line 4: its time is older than the table's TTL")
        assert eventually(lambda: query(store.path, "SELECT * FROM t")) == [("m", T, "a", 1.0)]
        client.sendall(b"put m %d 2 host=b\nversion\nput m %d 3 host=cut-sh" % (T, T))
        assert replies.readline() == "fifokv\n"
        client.shutdown(socket.SHUT_WR)
        assert "ended before the line did" in replies.read()
        assert query(store, "SELECT host FROM t") == [("a",), ("b",)]


def test_the_listener_hangs_up_on_a_browser(store):
    with connection(store) as client:
        client.sendall(b"POST / HTTP/1.1\r\n\r\nput m %d 1\n" % T)
        assert client.recv(100) == b""
    assert query(store, "SELECT * FROM t") == []
