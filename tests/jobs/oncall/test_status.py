import json
import signal
import socket
from contextlib import suppress

import psutil
import pytest

from pipeline.errors import UsageError
from tests.jobs.oncall.watched import action, request
from tests.service import eventually

pytestmark = pytest.mark.xdist_group("kafka")


def problems(service):
    return {problem["code"] for problem in service.ask("status")["problems"]}


def test_it_names_what_is_wrong_through_a_jobs_life(service, monkeypatch):
    service.create_topics()
    service.settings["kafka"]["session.timeout.ms"] = 3000
    assert problems(service) == {"new"}
    view = service.start("--watch", "--every", "0.3", "--json", command="status")
    service.send("features", [request("a")])
    service.send("actions", [action("a", 100)])
    worker = service.start()
    eventually(lambda: any(json.loads(line)["counts"].get("actions.joined") for line in view.lines))
    view.popen.kill()
    # On a loaded machine, the worker may miss so short a session, and join again.
    eventually(lambda: problems(service) == set())

    service.send("features", [request(f"r{number}", 600_000) for number in range(8)])
    eventually(lambda: service.ask("status")["counts"]["features.read"] == 9)
    eventually(lambda: problems(service) == {"silent_actions"})
    worker.popen.send_signal(signal.SIGSTOP)  # so that it restarts none of its children
    for child in psutil.Process(worker.popen.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    worker.stop(signal.SIGKILL)
    eventually(lambda: "abandoned" in problems(service))
    service.send("features", [request("b", 600_000), request("c", 600_000)])
    assert problems(service) == {"abandoned", "stopped"}
    assert service.ask("status")["lag"]["features"]["records"] == 2
    service.delete_before("features", 10)
    assert "data_lost" in problems(service)
    service.settings["join"]["window"] = "11s"
    assert "refused" in problems(service)

    monkeypatch.setattr("pipeline.kafka.cluster.TIMEOUT_S", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        service.settings["kafka"]["bootstrap.servers"] = f"127.0.0.1:{closed.getsockname()[1]}"
        report = service.ask("status")
    assert (report["problems"][0]["code"], report["counts"]["features.read"]) == ("kafka", 9)


def test_a_backfills_output_can_be_examined_and_a_wrong_output_is_refused(service):
    logs = {"features": [request("a"), request("b", text=1.5)], "actions": [action("a", 100)]}
    flags = []
    for side, records in logs.items():
        (path := service.folder / f"{side}.jsonl").write_text("\n".join(map(json.dumps, records)))
        flags += [f"--{side}", path]
    assert service.start(*flags, command="backfill").wait() == 0
    del service.settings["kafka"]
    assert "backfill, complete" in service.command("status")
    assert "The output has 1 positive example" in service.command("explain", "a")
    assert "features.jsonl, line 2" in service.command("rejects")
    with pytest.raises(UsageError, match="backfill into a new output"):
        service.command("replay")
    for command in ("status", "rejects"):
        assert str(service.folder / "out") in service.command(command, columns=30)

    commands = [("explain", "a"), ("rejects",), ("rejects", "--json"), ("replay",)]
    service.settings["name"] = "another"
    for command in commands:
        with pytest.raises(UsageError, match=f'is the output of the job "{service.name}"'):
            service.command(*command)
    service.settings["output"]["path"] = "outt"
    for command in commands:
        with pytest.raises(UsageError, match=r"outt has no commits\.\n.*check `path`"):
            service.command(*command)
    assert f"{service.folder / 'outt'} has no commits." in service.command("status", columns=30)
    assert not (service.folder / "outt").exists()
