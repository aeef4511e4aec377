"""Seeded rows and queries, with the values and the mixed types on which a pushdown could go wrong."""

import math

POOLS = {
    int: [-(2**63), -5, -1, 0, 1, 2, 3, 7, 42, 255, 256, 2**53 + 1, 2**63 - 1],
    float: [-math.inf, -1e300, -2.5, -0.0, 5e-324, 1.0, 2.5, 42.0, 2.0**53, 2.0**63, math.inf],
    str: ["", "42", "042", "4.2e1", " 7", "A", "a", "a\0", "a\0b", "ab", "b", "it's", "é", "\uffff", "😀"],
    bytes: [b"", b"\0", b"\0\0", b"\0\xff", b"42", b"a", b"a\xff", b"\xff"],
}
_ANY = [None, *(value for pool in POOLS.values() for value in pool)]
_OPERATORS = ["=", "=", "=", "<", "<=", ">", ">=", "!=", "IS"]


def _literal(value):
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, str):
        return "'" + value.replace("'", "''").replace("\0", "' || char(0) || '") + "'"
    return "NULL" if value is None else repr(value).replace("inf", "9e999")


class Queries:
    def __init__(self, dice, table, pools):
        """`pools` has likely values for each column."""
        self._dice, self._table, self._pools = dice, table, pools
        self._parameters = []

    def draw(self):
        self._parameters = []
        dice, table = self._dice, self._table
        a, b = self._column("a"), self._column("a")
        where = self._where("a", depth=2)
        join = dice.choice(["JOIN", "LEFT JOIN", "FULL JOIN"])
        limit = dice.choice(["1", "3", "0", "-1", "2 OFFSET 2", "2 OFFSET -1"])
        query = dice.choice(
            [
                f"SELECT * FROM {table} a WHERE {where}",
                f"SELECT {a}, {b} FROM {table} a WHERE {where}",
                f"SELECT count(*) FROM {table} a WHERE {where}",
                f"SELECT {a}, count(*), min({b}) FROM {table} a WHERE {where} GROUP BY 1",
                f"SELECT {a}, {b} FROM {table} a WHERE {where} ORDER BY 1 DESC, 2 LIMIT 3",
                f"SELECT time_ms, {b} FROM {table} a WHERE {where} ORDER BY 1 DESC, 2 LIMIT {limit}",
                f"SELECT {b}, {self._column('b')} FROM {table} a {join} {table} b "
                f"ON {a} = {self._column('b')} WHERE {where}",
            ]
        )
        return query, self._parameters

    def _column(self, alias):
        return f'{alias}."{self._dice.choice(list(self._pools))}"'

    def _where(self, alias, depth):
        dice = self._dice
        if depth and dice.random() < 0.55:
            sides = [self._where(alias, depth - 1) for _ in range(2)]
            return f"({sides[0]} {dice.choice(['AND', 'AND', 'OR'])} {sides[1]})"
        name = dice.choice(list(self._pools))
        column, kind = f'{alias}."{name}"', dice.random()
        if kind < 0.1:
            return f"{column} BETWEEN {self._value(name)} AND {self._value(name)}"
        if kind < 0.25:
            return f"{column} IN ({', '.join(self._value(name) for _ in range(3))})"
        if kind < 0.3:
            return f"{column} = {self._value(name)} COLLATE NOCASE"
        return f"{column} {dice.choice(_OPERATORS)} {self._value(name)}"

    def _value(self, name):
        value = self._dice.choice(self._pools[name] if self._dice.random() < 0.75 else _ANY)
        if self._dice.random() < 0.5:
            return _literal(value)
        self._parameters.append(value)
        return "?"


def _comparable(rows):
    """Types count, so 1 is not 1.0. The sign of a zero does not."""
    return sorted(repr([cell + 0.0 if type(cell) is float else cell for cell in row]) for row in rows)


def assert_same_answers(ours, plain, queries, count):
    """Returns how many of the queries had rows."""
    with_rows = 0
    for _ in range(count):
        query, parameters = queries.draw()
        expected = _comparable(plain.execute(query, parameters))
        assert _comparable(ours.execute(query, parameters)) == expected, (query, parameters)
        with_rows += expected not in ([], ["[0]"])
    return with_rows
