"""The commands that set a connection up, and those that describe the node."""

import hmac
import os
import time
from collections.abc import Mapping

from fifokv.serve.data import integer
from fifokv.serve.node import Client, Node
from fifokv.serve.replies import Refused, Reply, quoted
from fifokv.serve.requests import Request
from fifokv.serve.scanning import Pattern

_REDIS_VERSION = "7.0.0"
"""Clients choose what to send by it."""
_NAME_BYTES = 1024


def ping(client: Client, request: Request) -> Reply:
    if len(request) > 2:
        raise Refused("ERR wrong number of arguments for 'ping' command")
    return request[1] if len(request) == 2 else "PONG"


def echo(client: Client, request: Request) -> Reply:
    return request[1]


def quit_(client: Client, request: Request) -> Reply:
    client.is_leaving = True
    return "OK"


def auth(client: Client, request: Request) -> Reply:
    if len(request) > 3:
        raise Refused("ERR syntax error")
    if (password := client.node.password) is None:
        if len(request) == 2:
            raise Refused("ERR AUTH <password> called without any password configured for the default user.")
    elif not hmac.compare_digest(request[-1], password) or request[1:-1] not in ([], [b"default"]):
        raise Refused("WRONGPASS invalid username-password pair or user is disabled.")
    client.is_trusted = True
    return "OK"


def hello(client: Client, request: Request) -> Reply:
    protocol = integer(request[1]) if len(request) > 1 else client.protocol
    if protocol not in (2, 3):
        raise Refused("NOPROTO unsupported protocol version")
    options, name = request[2:], None
    while options:
        if options[0].upper() == b"AUTH" and len(options) >= 3:
            auth(client, options[:3])
            del options[:3]
        elif options[0].upper() == b"SETNAME" and len(options) >= 2:
            name = options[1]
            del options[:2]
        else:
            raise Refused("ERR Syntax error in HELLO option. It takes AUTH user password, and SETNAME name.")
    if not client.is_trusted:
        raise Refused("NOAUTH HELLO must be called with the client already authenticated, or with AUTH.")
    if name is not None:
        _set_name(client, name)
    client.protocol = protocol
    return {
        b"server": b"fifokv",
        b"version": _REDIS_VERSION.encode(),
        b"proto": protocol,
        b"id": client.id,
        b"mode": b"standalone",
        b"role": b"master",
        b"modules": [],
    }


def select(client: Client, request: Request) -> Reply:
    names = [os.fsencode(view.served.table.name) for view in client.views]
    numbers = [b"%d" % number for number in range(len(names))]
    for choices in (numbers, names):
        if request[1] in choices:
            client.view = client.views[choices.index(request[1])]
            return "OK"
    known = ", ".join(f"{number} is {quoted(name)}" for number, name in enumerate(names))
    raise Refused(f"ERR DB index is out of range: there is no table {quoted(request[1])}. {known}.")


def client_(client: Client, request: Request) -> Reply:
    match request[1].upper(), request[2:]:
        case b"SETNAME", [name]:
            _set_name(client, name)
            return "OK"
        case b"GETNAME", []:
            return client.name
        case b"ID", []:
            return client.id
        case b"SETINFO", [_, _]:
            return "OK"
    raise unknown_subcommand(request)


def config(client: Client, request: Request) -> Reply:
    if request[1].upper() != b"GET":
        raise unknown_subcommand(request)
    node = client.node
    settings = {
        b"appendonly": b"yes",
        b"save": b"",
        b"databases": b"%d" % len(node.tables),
        b"maxclients": b"%d" % node.limits.connections,
        b"proto-max-bulk-len": b"%d" % node.limits.request_bytes,
    }
    patterns = [Pattern(glob.lower()) for glob in request[2:]]
    return {name: value for name, value in settings.items() if any(p.matches(name) for p in patterns)}


def info(client: Client, request: Request) -> Reply:
    wanted = {name.lower() for name in request[1:]}
    everything = not wanted or wanted & {b"all", b"default", b"everything"}
    texts = [
        f"# {title}\r\n" + "".join(f"{name}:{value}\r\n" for name, value in fields.items())
        for title, fields in _sections(client.node).items()
        if everything or title.lower().encode() in wanted
    ]
    return "\r\n".join(texts).encode(errors="replace")


def unknown_subcommand(request: Request) -> Refused:
    return Refused(f"ERR unknown subcommand {quoted(request[1])} of {quoted(request[0])}, or wrong arguments")


def _set_name(client: Client, name: bytes) -> None:
    if len(name) > _NAME_BYTES:
        raise Refused(f"ERR A client's name may have up to {_NAME_BYTES:,} bytes.")
    client.name = name or None


def _sections(node: Node) -> dict[str, Mapping[str, object]]:
    tables, read = {}, node.metrics.read
    for number, served in enumerate(node.tables):
        fields = {
            "name": "".join(c if c.isprintable() and c not in ",=:" else "?" for c in served.table.name),
            "ttl_ms": served.ttl_ms,
            "read_only": int(served.why_read_only is not None),
            **served.table.stats()._asdict(),
            **(served.binlog.status() if served.binlog else {}),
        }
        tables[f"table{number}"] = ",".join(f"{name}={value}" for name, value in fields.items())
    return {
        "Server": {
            "server_name": "fifokv",
            "redis_version": _REDIS_VERSION,
            "redis_mode": "standalone",
            "process_id": os.getpid(),
            "uptime_in_seconds": int(time.monotonic() - node.started_s),
        },
        "Clients": {"connected_clients": read("fifokv_connections"), "maxclients": node.limits.connections},
        "Memory": {"used_memory_rss": read("process_resident_memory_bytes")},
        "Persistence": {"loading": int(not node.is_ready)},
        "Stats": {
            "total_commands_processed": read("fifokv_commands_total"),
            "keyspace_hits": read("fifokv_lookups_total", result="hit"),
            "keyspace_misses": read("fifokv_lookups_total", result="miss"),
        },
        "Replication": {"role": "master"},
        "Tables": tables,
    }
