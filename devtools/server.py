"""A server as a child process on loopback: its ports, its start and its end."""

import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

HOST = "127.0.0.1"
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 30
# Below the ports that clients are given, so that none can take a server's port while it restarts.
_PORTS = range(20_000, 32_000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        port = secrets.choice(_PORTS)  # Not `random`, which parallel tests seed alike.
        if is_free(port):
            ports.add(port)
    return list(ports)


def start(
    command: Sequence[str], log: Path, is_ready: Callable[[], bool], env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Runs `command` in the folder of `log`, and returns once it is ready."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent, env=env
        )
    deadline = time.monotonic() + _START_TIMEOUT_S
    try:
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                ending = log.read_text(errors="replace")[-4000:]
                raise RuntimeError(f"{log.stem} did not start. Its log ends:\n{ending}")
            time.sleep(0.05)
    except BaseException:
        kill(process)
        raise
    return process


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        kill(process)


def kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
