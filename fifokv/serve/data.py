"""The commands that read and write keys."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import NoReturn

from fifokv.serve.node import Client
from fifokv.serve.replies import Refused, Reply, Stream, quoted
from fifokv.serve.requests import Request
from fifokv.serve.scanning import Pattern

_STEP_KEYS = 256
_STEP_BYTES = 2**20
_MOST_SCAN_KEYS = 10_000
_SCAN_BYTES = 2**20
_MS_PER_UNIT = {b"EX": 1000, b"PX": 1}


def get(client: Client, requests: list[Request]) -> list[Reply]:
    return _first_values(client, [request[1] for request in requests[:_STEP_KEYS]])


def mget(client: Client, request: Request) -> Reply:
    keys = request[1:]
    client.view.readable(keys)  # Refuses before any of the reply is sent.
    first = _first_values(client, keys[:_STEP_KEYS])

    def parts() -> Iterator[list[Reply]]:
        yield first
        done = len(first)
        while done < len(keys):
            yield (values := _first_values(client, keys[done : done + _STEP_KEYS]))
            done += len(values)

    return first if len(first) == len(keys) else Stream(len(keys), parts())


def _first_values(client: Client, keys: list[bytes]) -> list[Reply]:
    values = client.view.readable(keys).get_first(keys, _STEP_BYTES)
    metrics, misses = client.node.metrics, values.count(None)
    hits = len(values) - misses
    metrics.hits += hits
    metrics.misses += misses
    return values  # type: ignore[return-value]


def set_(client: Client, requests: list[Request]) -> list[Reply]:
    for request in requests:
        if len(request) > 3:
            _check_options(client, request[3:])
    client.view.put([(request[1], request[2]) for request in requests])
    return ["OK"] * len(requests)


def setex(client: Client, requests: list[Request]) -> list[Reply]:
    unit = b"PX" if requests[0][0].upper() == b"PSETEX" else b"EX"
    return set_(client, [[name, key, value, unit, amount] for name, key, amount, value in requests])


def mset(client: Client, request: Request) -> Reply:
    if len(request) % 2 == 0:
        raise Refused("ERR wrong number of arguments for 'mset' command")
    client.view.put(list(zip(request[1::2], request[2::2], strict=True)))
    return "OK"


def _check_options(client: Client, options: list[bytes]) -> None:
    names = {option.upper() for option in options}
    if conditions := names & {b"NX", b"XX", b"GET"}:
        raise Refused(
            f"ERR SET does not take {min(conditions).decode()}: a write does not look at the old value, "
            "and the last one wins."
        )
    if len(options) == 2 and (unit_ms := _MS_PER_UNIT.get(options[0].upper())):
        if integer(options[1]) * unit_ms != client.view.served.ttl_ms:
            refuse_ttl(client, options)
    elif names & {b"EXAT", b"PXAT", b"KEEPTTL"}:
        refuse_ttl(client, options)
    else:
        raise Refused("ERR syntax error")


def refuse_ttl(client: Client, request: Request) -> NoReturn:
    served = client.view.served
    seconds, rest_ms = divmod(served.ttl_ms, 1000)
    same = f"PX {served.ttl_ms}" if rest_ms else f"EX {seconds}"
    raise Refused(
        f"ERR The TTL belongs to the table: each key of {served.table.name!r} expires {served.table.ttl} "
        f"after it was set. Use SET with no expiry or with {same}, or SELECT a table with another TTL."
    )


def delete(client: Client, request: Request) -> Reply:
    return client.view.delete(request[1:])


def exists(client: Client, request: Request) -> Reply:
    return client.view.count(request[1:])


def type_(client: Client, request: Request) -> Reply:
    return "string" if client.view.count(request[1:]) else "none"


def pttl(client: Client, request: Request) -> int:
    table = client.view.readable(request[1:])
    [stamp] = table.stamps(request[1:])
    if stamp is None:
        return -2
    return -1 if table.own_clock else max(0, stamp[0] + client.view.served.ttl_ms - time.time_ns() // 10**6)


def ttl(client: Client, request: Request) -> Reply:
    left_ms = pttl(client, request)
    return left_ms if left_ms < 0 else (left_ms + 500) // 1000


def scan(client: Client, request: Request) -> Reply:
    options = dict(zip(map(bytes.upper, request[2::2]), request[3::2], strict=False))
    count = integer(options.get(b"COUNT", b"10"))
    if len(request) % 2 or options.keys() - {b"MATCH", b"COUNT", b"TYPE"} or count < 1:
        raise Refused("ERR syntax error")
    if options.get(b"TYPE", b"string").lower() != b"string":
        return [b"0", []]
    table, cursors, cursor = client.view.readable([]), client.node.cursors, request[1]
    pattern, count = Pattern(options.get(b"MATCH", b"*")), min(count, _MOST_SCAN_KEYS)
    found: list[Reply] = []
    size = 0
    stamps = table.scan_stamps(pattern.prefix, start=cursors.start_of(table.name, cursor))
    for number, (key, _) in enumerate(islice(stamps, count + 1)):
        if number == count or size >= _SCAN_BYTES:
            return [cursors.make(table.name, key, cursor), found]
        size += len(key)
        if pattern.matches(key):
            found.append(key)
    return [b"0", found]


def integer(text: bytes) -> int:
    if len(text) > 20 or not text.removeprefix(b"-").isdigit():
        raise Refused(f"ERR value is not an integer or out of range: {quoted(text)}")
    return int(text)
