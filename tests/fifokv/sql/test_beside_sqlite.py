"""Random queries give the answers that plain SQLite gives on the same rows."""

import os
import random
from datetime import timedelta

import apsw
import pytest

import fifokv
import fifokv.sql
from fifokv import typed
from tests.fifokv.sql.random_queries import POOLS, Queries, assert_same_answers

SEEDS = range(int(os.environ.get("SQL_SEEDS", "4")))
COLUMNS = {"i": int, "f": float, "s": str, "b": bytes, "n": int, "t": str}
TTL_MS, STEP_MS = 100, 40


def random_names(dice):
    return tuple(dice.sample(list(COLUMNS), dice.randint(1, 2)))


def change_rows(dice, table, plain, now_ms):
    key = table.schema.key
    for _ in range(40):
        row = {n: dice.choice(POOLS[kind] + [None] * 3 * (n not in key)) for n, kind in COLUMNS.items()}
        row["time_ms"] = now_ms - dice.randrange(STEP_MS)
        plain.execute(f"DELETE FROM t WHERE {' AND '.join(f'{name} = :{name}' for name in key)}", row)
        if dice.random() < 0.15:
            table.delete(*(row[name] for name in key))
        else:
            table.put(row)
            plain.execute("INSERT INTO t VALUES (:i, :f, :s, :b, :n, :t, :time_ms)", row)


@pytest.mark.parametrize("seed", SEEDS)
def test_typed_table_across_updates_expiry_new_indexes_and_reopening(memory_path, seed):
    dice, plain = random.Random(seed), apsw.Connection(":memory:")
    plain.execute("CREATE TABLE t (i INTEGER, f REAL, s TEXT, b BLOB, n INTEGER, t TEXT, time_ms INTEGER)")
    pools = {name: POOLS[kind] for name, kind in COLUMNS.items()} | {"time_ms": range(-STEP_MS, 200)}
    settings = {"key": random_names(dice), "ttl": timedelta(milliseconds=TTL_MS), "own_clock": True}
    with_rows = 0
    for now_ms in range(0, 6 * STEP_MS, STEP_MS):
        with fifokv.open(memory_path, buffer_bytes=2**20, file_bytes=4096) as store:
            index = [random_names(dice) for _ in range(3)] if now_ms % (2 * STEP_MS) == 0 else None
            table = typed.table(store, "t", COLUMNS, index=index, **settings)
            change_rows(dice, table, plain, now_ms)
            table.raw.set_clock(now_ms)
            table.raw.expire()
            plain.execute("DELETE FROM t WHERE time_ms < ?", (now_ms - TTL_MS,))
            with fifokv.sql.connect(store) as ours:
                with_rows += assert_same_answers(ours, plain, Queries(dice, "t", pools), 100)
    assert with_rows > 200


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_plain_table(memory_path, seed):
    dice, plain = random.Random(seed), apsw.Connection(":memory:")
    plain.execute("CREATE TABLE t (key TEXT, key_bytes BLOB, time_ms INTEGER, tag INTEGER, value BLOB)")
    with fifokv.open(memory_path, buffer_bytes=2**20) as store:
        table = store.table("t", timedelta(days=1), own_clock=True)
        for text, key in [(None, b"\xff"), (None, b"a\xff"), *((each, each.encode()) for each in POOLS[str])]:
            time_ms, tag, value = dice.randrange(5), dice.choice(POOLS[int]), dice.choice(POOLS[bytes])
            table.put(key, value, time_ms=time_ms, tag=tag % 2**64)
            plain.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?)", (text, key, time_ms, tag, value))
    pools = {"key": POOLS[str], "key_bytes": POOLS[bytes], "time_ms": range(5), "tag": POOLS[int]}
    with fifokv.sql.connect(memory_path) as ours:
        assert (
            assert_same_answers(ours, plain, Queries(dice, "t", pools | {"value": POOLS[bytes]}), 400) > 150
        )
