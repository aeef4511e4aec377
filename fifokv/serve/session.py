"""Every command, and how a connection's requests are run: in order, with like neighbours as one batch."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from fifokv.errors import Error, Full
from fifokv.serve import data, housekeeping
from fifokv.serve.node import Client, Queue
from fifokv.serve.replies import Refused, Reply, Stream, Unavailable, encode, quoted
from fifokv.serve.requests import ARGUMENT_BYTES, Request

_log = logging.getLogger("fifokv")
_BATCH_REQUESTS = 4096

Needs = Literal["nothing", "password", "data"]


class Command(NamedTuple):
    arity: int
    """Counts the command's name. A negative one is a minimum."""
    run: Callable[[Client, list[Request]], list[Reply]]
    """Answers the first of the requests, and as many more as it likes."""
    needs: Needs = "data"
    batch: int = _BATCH_REQUESTS


def _single(arity: int, run: Callable[[Client, Request], Reply], needs: Needs = "data") -> Command:
    return Command(arity, lambda client, requests: [run(client, requests[0])], needs, batch=1)


def _multi(client: Client, request: Request) -> Reply:
    if client.queue:
        raise Refused("ERR MULTI calls can not be nested")
    client.queue = Queue()
    return "OK"


def _end_multi(client: Client, request: Request) -> Reply:
    name, queue, client.queue = request[0].upper(), client.queue, None
    if queue is None:
        raise Refused(f"ERR {name.decode()} without MULTI")
    if name == b"DISCARD":
        return "OK"
    if queue.is_spoiled:
        raise Refused("EXECABORT Transaction discarded because of previous errors.")
    return Stream(len(queue.requests), _replies(client, queue.requests))


def _list_commands(client: Client, request: Request) -> Reply:
    if len(request) == 1:
        return [[name.lower(), command.arity, [], 0, 0, 0] for name, command in COMMANDS.items()]
    if request[1].upper() == b"COUNT":
        return len(COMMANDS)
    raise housekeeping.unknown_subcommand(request)


COMMANDS = {
    b"GET": Command(2, data.get, batch=256),
    b"MGET": _single(-2, data.mget),
    b"SET": Command(-3, data.set_),
    b"SETEX": Command(4, data.setex),
    b"PSETEX": Command(4, data.setex),
    b"MSET": _single(-3, data.mset),
    b"DEL": _single(-2, data.delete),
    b"UNLINK": _single(-2, data.delete),
    b"EXISTS": _single(-2, data.exists),
    b"TYPE": _single(2, data.type_),
    b"TTL": _single(2, data.ttl),
    b"PTTL": _single(2, data.pttl),
    b"SCAN": _single(-2, data.scan),
    **dict.fromkeys(b"EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST".split(), _single(-2, data.refuse_ttl)),
    b"PING": _single(-1, housekeeping.ping),  # As in Redis it fails while loading, so it shows readiness.
    b"ECHO": _single(2, housekeeping.echo, "password"),
    b"SELECT": _single(2, housekeeping.select, "password"),
    b"INFO": _single(-1, housekeeping.info, "password"),
    b"CLIENT": _single(-2, housekeeping.client_, "password"),
    b"CONFIG": _single(-2, housekeeping.config, "password"),
    b"COMMAND": _single(-1, _list_commands, "password"),
    b"MULTI": _single(1, _multi, "password"),
    b"EXEC": _single(1, _end_multi, "password"),
    b"DISCARD": _single(1, _end_multi, "password"),
    b"HELLO": _single(-1, housekeeping.hello, "nothing"),
    b"AUTH": _single(-2, housekeeping.auth, "nothing"),
    b"QUIT": _single(-1, housekeeping.quit_, "nothing"),
}
_WRITES = {b"SET", b"SETEX", b"PSETEX", b"MSET"}
_NEVER_QUEUED = {b"MULTI", b"EXEC", b"DISCARD", b"QUIT"}


def answer(client: Client, requests: list[Request]) -> Iterator[list[bytes]]:
    """The replies' bytes. A request runs only when its reply is asked for, so the caller bounds them."""
    return _encoded(client, _replies(client, requests))


def are_local_writes(client: Client, requests: list[Request]) -> bool:
    """Whether they are all writes that wait for no binlog."""
    are_writes = client.is_trusted and all(request[0].upper() in _WRITES for request in requests)
    return are_writes and not client.view.served.binlog


def _encoded(client: Client, parts: Iterator[list[Reply]]) -> Iterator[list[bytes]]:
    for replies in parts:
        pieces: list[bytes] = []
        for reply in replies:
            encode(reply, pieces, client.protocol)
        yield pieces
        if isinstance(stream := replies[-1], Stream):
            yield from _encoded(client, stream.parts)


def _replies(client: Client, requests: list[Request]) -> Iterator[list[Reply]]:
    for (name, length), group in groupby(requests, lambda request: (request[0].upper(), len(request))):
        alike, done, alone_until = list(group), 0, 0
        while done < len(alike) and not client.is_leaving:
            taken = alike[done : done + 1]
            try:
                command = _allowed(client, name, length, taken[0])
                if client.queue and name not in _NEVER_QUEUED:
                    replies = [_enqueue(client, client.queue, taken[0])]
                else:
                    if done >= alone_until:
                        taken = alike[done : done + command.batch]
                    replies = _run(client, name, command, taken)
            except Refused as refusal:
                if len(taken) > 1 and not isinstance(refusal, Unavailable):
                    alone_until = done + len(taken)  # So that only the requests at fault get the error.
                    continue
                if client.queue and name not in _NEVER_QUEUED:
                    client.queue = Queue(is_spoiled=True)
                client.node.metrics.errors.labels(str(refusal).partition(" ")[0]).inc(len(taken))
                replies = [refusal] * len(taken)
            done += len(replies)
            yield replies


def _allowed(client: Client, name: bytes, length: int, request: Request) -> Command:
    if (command := COMMANDS.get(name)) is None:
        hint = ". Use SCAN" if name in (b"KEYS", b"DBSIZE") else ""
        raise Refused(f"ERR unknown command {quoted(request[0])}{hint}")
    if not client.is_trusted and command.needs != "nothing":
        raise Refused("NOAUTH Authentication required.")
    if length != command.arity and not length >= -command.arity > 0:
        raise Refused(f"ERR wrong number of arguments for {quoted(name.lower())} command")
    if command.needs == "data" and not client.node.is_ready:
        raise Refused("LOADING This replica is catching up with its topic. INFO shows how far it has to go.")
    return command


def _enqueue(client: Client, queue: Queue, request: Request) -> Reply:
    if not queue.is_spoiled:
        queue.size_bytes += sum(map(len, request)) + len(request) * ARGUMENT_BYTES
        if queue.size_bytes > (limit := client.node.limits.buffer_bytes):
            raise Refused(f"ERR MULTI may queue up to {limit:,} bytes. Use a pipeline without a transaction.")
        queue.requests.append(request)
    return "QUEUED"


def _run(client: Client, name: bytes, command: Command, requests: list[Request]) -> list[Reply]:
    started_s = time.perf_counter()
    try:
        replies = command.run(client, requests)
    except Full as error:
        raise Refused(f"OOM {error}") from None
    except Error as error:
        if len(requests) == 1:
            _log.error("%s", error)
        raise Refused(f"ERR {error}") from None
    client.node.metrics.ran(name, len(replies), time.perf_counter() - started_s)
    return replies
