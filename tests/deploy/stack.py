"""docker-compose.yml as plain processes: each service's own command, environment, files and health check.

What Docker would give is replaced mechanically. Each service has a folder for its root, volumes are links,
every address becomes a free port on loopback, and a minute in a mounted file becomes a second.
"""

import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import yaml

from devtools import kafka, maven, server
from pipeline.job.units import duration_ms
from tests.service import eventually

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]

_ADDRESS = re.compile(rf"\b(0\.0\.0\.0|127\.0\.0\.1|{'|'.join(SERVICES)})([:/])(\d{{4,5}})\b")


def hastened(text):
    return re.sub(r"\b\d+[smhd]\b", lambda found: f"{max(1, duration_ms(found[0]) // 60_000)}s", text)


class Stack:
    def __init__(self, folder, **shell):
        self._folder, self._processes, self._shell = folder, {}, shell
        self._ports = defaultdict(server.free_ports(4 * len(SERVICES)).pop)

    def address(self, name, port):
        return f"{server.HOST}:{self._ports[name, port]}"

    def volume(self, name):
        return self._folder / "volumes" / name

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def up(self, *names):
        """Starts them, each once what it depends on is healthy or done."""
        for name in names:
            if name not in self._processes:
                for needed, how in SERVICES[name].get("depends_on", {}).items():
                    self.up(needed)
                    if how["condition"] == "service_healthy":
                        self.await_health(needed)
                    else:
                        assert self._processes[needed].wait(120) == 0, self.log(needed)
                self._start(name)

    def await_health(self, name):
        def is_healthy():
            assert self._processes[name].poll() is None, self.log(name)
            return self._run(name, SERVICES[name]["healthcheck"]["test"][1:]).returncode == 0

        eventually(lambda: is_healthy() or time.sleep(0.5), 120)  # Each check starts a process.

    def stop(self, name):
        process = self._processes[name]
        process.terminate()
        assert process.wait(120) == 0, self.log(name)
        assert "Traceback" not in self.log(name)
        del self._processes[name]

    def close(self):
        for name, process in self._processes.items():
            server.kill(process)
            print(f"--- {name}\n{self.log(name)[-3000:]}")  # shown if a test has failed

    def _start(self, name):
        if not (self._folder / name).exists():
            self._mount(name)
        image, command = SERVICES[name].get("image", ""), SERVICES[name].get("command")
        if image.startswith("apache/kafka:"):
            command = self._set_up_kafka(name)
        elif image.startswith("prom/prometheus:"):
            command = ["prometheus", *command]
        with (self._folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(**self._call(name, command), stdout=log, stderr=log)

    def _set_up_kafka(self, name):
        """As the image does, with Kafka's own class that turns the environment into properties."""
        java = ["java", "-Xmx1g", "-XX:-UsePerfData", "-Djava.io.tmpdir=.", *kafka.QUICK_START]
        java += ["-cp", maven.classpath("kafka", kafka._ARTIFACTS)]
        setup = ["kafka.docker.KafkaDockerWrapper", "setup", "-D", "none", "-M", "none", "-F", "."]
        done = self._run(name, [*java, *setup])
        assert done.returncode == 0, done.stdout + done.stderr
        return [*java, "kafka.Kafka", "server.properties"]

    def _mount(self, name):
        (self._folder / name / "data").mkdir(parents=True)  # the Dockerfile's WORKDIR
        for source, target in self._mounts(name):
            place = self._folder / name / target[1:]
            place.parent.mkdir(parents=True, exist_ok=True)
            if not source.startswith("./"):
                self.volume(source).mkdir(parents=True, exist_ok=True)
                place.symlink_to(self.volume(source))
                continue
            files = [*(ROOT / source).glob("*.*")] or [ROOT / source]
            for file in files:
                copy = place / file.relative_to(ROOT / source)
                copy.parent.mkdir(exist_ok=True)
                copy.write_text(hastened(self._on_loopback(name, file.read_text())))

    def _mounts(self, name):
        return [volume.split(":")[:2] for volume in SERVICES[name]["volumes"]]

    def _run(self, name, command):
        return subprocess.run(**self._call(name, command), capture_output=True, text=True)

    def _call(self, name, command):
        settings = SERVICES[name].get("environment", {})
        own = {key: self._local(name, value or self._shell[key]) for key, value in settings.items()}
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("KAFKA")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return {
            "args": [self._local(name, word) for word in command],
            "env": inherited | own | {"PATH": path, "no_proxy": "*"},
            "cwd": self._folder / name / "data",
            "stdin": subprocess.DEVNULL,
        }

    def _local(self, name, text):
        for _, target in self._mounts(name):
            text = re.sub(rf"(^|=){target}", rf"\1{self._folder / name}{target}", text)
        return self._on_loopback(name, text)

    def _on_loopback(self, name, text):
        def address(found):
            host, separator, port = found.groups()
            return self.address(host if host in SERVICES else name, int(port)).replace(":", separator)

        text = re.sub(r"(?<=^--port=)\d+", lambda port: str(self._ports[name, int(port[0])]), text)
        return _ADDRESS.sub(address, text).replace("0.0.0.0", server.HOST)
