"""Three workers for each kind of output, on a real broker, under random faults."""

import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing
from random import Random

from devtools.kafka import Broker
from tests.service import Service

START_MS = 1_767_225_600_000
WINDOW_MS = 120_000
REQUESTS_A_SLICE = 40
SLICE_MS = 10_000  # Event time runs far faster than real time, so that state expires and hours are sealed.
FAULTS = ("kill", "lose the store", "freeze", "leave")


class Fleet:
    """One job, whose workers have a store each, as on three machines."""

    def __init__(self, service, random):
        self.service, self._random = service, random
        service.create_topics(4)
        service.settings["kafka"]["session.timeout.ms"] = 3000
        service.settings["join"] = {"window": f"{WINDOW_MS}ms", "early": "0s", "grace": "5m"}
        service.settings["labels"]["clicks"] = {"aggregate": "count"}
        self._processes = dict.fromkeys("abc")
        self._back_at_s = dict.fromkeys("abc", 0.0)
        self.faults = Counter()

    def strike(self):
        name, fault = self._random.choice("abc"), self._random.choice(FAULTS)
        if (process := self._processes[name]) is None or self._back_at_s[name]:
            return
        self.faults[fault] += 1
        # Half of these outlast the session, so that the partitions move.
        self._back_at_s[name] = time.monotonic() + self._random.choice([0.1, self._random.uniform(3, 8)])
        process.popen.send_signal(
            {"freeze": signal.SIGSTOP, "leave": signal.SIGTERM}.get(fault, signal.SIGKILL)
        )
        if fault in ("kill", "lose the store"):
            process.wait()
            self._processes[name] = None
        if fault == "lose the store":
            shutil.rmtree(self.service.folder / f"state-{name}", ignore_errors=True)

    def revive(self):
        for name, process in self._processes.items():
            if time.monotonic() < self._back_at_s[name]:
                continue
            self._back_at_s[name] = 0.0
            if process and process.popen.poll() is None:
                process.popen.send_signal(signal.SIGCONT)
                continue
            # A worker that starts while the broker is down says so and ends. Any other failure is a fault.
            assert not process or process.wait() in (0, -signal.SIGTERM) or "Kafka at" in process.log, (
                process.log
            )
            self._processes[name] = self.service.start(name=name)

    def finish(self, expected):
        self.service.close()
        before = len(self.service.examples())
        last = self.service.start("--stop-at-end", "--close-windows", name="a")
        assert last.wait(280) == 0, last.log
        written = Counter(
            (e["join_key"].decode(), e["text"].decode(), e["clicks"]) for e in self.service.examples()
        )
        assert written == expected, (
            f"missing {list(expected - written)[:3]}, extra {list(written - expected)[:3]}"
        )
        assert self.service.rejects() == []
        return {"examples": written.total(), "written during the faults": before, **self.faults}


class Traffic:
    def __init__(self, random):
        self._random, self._now_ms, self._due = random, START_MS, []
        self.expected = Counter()

    def next_slice(self):
        random, features = self._random, []
        for _ in range(REQUESTS_A_SLICE):
            key, time_ms = random.randbytes(8).hex(), self._now_ms + random.randrange(SLICE_MS)
            features.append({"key": key, "ts": time_ms, "text": random.randbytes(200).hex()})
            clicks = random.choice([0, 0, 0, 1, 2])
            self._due += [{"key": key, "ts": time_ms + random.randint(0, WINDOW_MS)} for _ in range(clicks)]
            self.expected[key, features[-1]["text"], clicks] = 1
        self._now_ms += SLICE_MS
        actions = [action for action in self._due if action["ts"] < self._now_ms]
        self._due = [action for action in self._due if action["ts"] >= self._now_ms]
        return [*features, features[0] | {"text": "a duplicate"}], actions

    def last_actions(self):
        return self._due


def storm(folder, s3, seconds, seed, fault_every_s):
    """Raises AssertionError unless every output is right. Returns what happened."""
    random = Random(seed)
    with ExitStack() as cleanup:
        broker = cleanup.enter_context(Broker())
        services = {}
        for output in ("folder", "s3", "topic"):
            (folder / output).mkdir()
            services[output] = cleanup.enter_context(closing(Service(broker, folder / output)))
            services[output].settings["output"]["roll"] = "1s"
        s3.create_bucket(f"storm-{seed}")
        services["s3"].write_to_s3(s3, f"storm-{seed}")
        services["topic"].write_to_topic()
        services["folder"].settings["store"]["standbys"] = 1
        fleets = {output: Fleet(service, random) for output, service in services.items()}
        traffic, ends_s, restarts = Traffic(random), time.monotonic() + seconds, 0
        restart_s = time.monotonic() + min(seconds / 2, 150)
        while time.monotonic() < ends_s:
            features, actions = traffic.next_slice()
            for fleet in fleets.values():
                fleet.revive()
                fleet.service.send("actions", actions)
                fleet.service.send("features", features)
                if random.random() < 0.25 / fault_every_s:
                    fleet.strike()
            if time.monotonic() > restart_s:
                (broker.kill if restarts % 2 else broker.stop)()
                broker.start()
                restarts, restart_s = restarts + 1, time.monotonic() + 240
            time.sleep(0.25)
        for service in services.values():
            service.send("actions", traffic.last_actions())
        return {
            output: f.finish(traffic.expected) | {"broker restarts": restarts} for output, f in fleets.items()
        }
