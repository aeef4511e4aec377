"""A throwaway S3 server on loopback: SeaweedFS where `weed` is on PATH, else moto's server."""

import importlib.util
import json
import os
import shutil
import sys
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from devtools import server
from devtools.server import HOST

_PROBE_BUCKET = "probe"


def missing_tools() -> str | None:
    """Why no S3 server can run here, or None if one can."""
    if shutil.which("weed") or importlib.util.find_spec("moto"):
        return None
    return "no S3 server found: put SeaweedFS's weed on PATH, or install moto[server]"


class S3Server:
    """Entering starts it; leaving ends it and deletes its data.

    A client is `S3Store(bucket, **s3.settings)`.
    """

    def __init__(self) -> None:
        self._port, *self._inner_ports = server.free_ports(8)
        self.endpoint = f"http://{HOST}:{self._port}"
        self.settings: dict[str, Any] = {
            "endpoint": self.endpoint,
            "access_key_id": "dummy",
            "secret_access_key": "dummy-secret",
            "region": "us-east-1",
            "allow_http": "true",
        }

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fifojoin-s3-")))
            moto = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(self._port)]
            command = self._seaweedfs(folder) if shutil.which("weed") else moto
            # Both servers would otherwise pick up the user's own AWS keys.
            env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
            env["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"  # One volume for a new bucket, not seven.
            cleanup.callback(self._remove_sockets)
            process = server.start(command, folder / "s3.log", self._accepts_objects, env)
            cleanup.callback(server.kill, process)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def create_bucket(self, name: str) -> None:
        request = urllib.request.Request(f"{self.endpoint}/{name}", method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).close()

    def _accepts_objects(self) -> bool:
        try:
            self.create_bucket(_PROBE_BUCKET)
        except OSError:
            return False
        return True

    def _remove_sockets(self) -> None:
        """SeaweedFS has no setting for where these go."""
        for port in self._inner_ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                path.unlink()

    def _seaweedfs(self, folder: Path) -> list[str]:
        # Signed requests are checked against the dummy keys. Unsigned ones pass, for create_bucket.
        keys = {"accessKey": self.settings["access_key_id"], "secretKey": self.settings["secret_access_key"]}
        identities = [
            {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]},
            {"name": "anonymous", "actions": ["Admin"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        parts = ("master", "volume", "filer")
        port_flags = [*(f"{part}.port" for part in parts), *(f"{part}.port.grpc" for part in (*parts, "s3"))]
        flags = {
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 10_000,  # Every bucket takes its own volumes.
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port": self._port,
            "s3.port.iceberg": 0,
            **dict(zip(port_flags, self._inner_ports, strict=True)),
        }
        return ["weed", "-logtostderr", "server", *(f"-{name}={value}" for name, value in flags.items())]
