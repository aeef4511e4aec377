import json
import signal
import socket

import psutil
import pytest

from pipeline.errors import UsageError
from tests.jobs.oncall.watched import action, request
from tests.service import eventually

pytestmark = pytest.mark.xdist_group("kafka")


def problems(service):
    return {problem["code"] for problem in service.ask("status")["problems"]}


def test_it_names_what_is_wrong_through_a_jobs_life(service):
    service.create_topics()
    service.settings["kafka"]["session.timeout.ms"] = 3000
    assert problems(service) == {"new"}
    view = service.start("--watch", "--every", "0.1", "--json", command="status")
    service.send("features", [request("a")])
    service.send("actions", [action("a", 100)])
    worker = service.start()
    eventually(lambda: any(json.loads(line)["counts"].get("actions.joined") for line in view.lines))
    view.popen.kill()
    assert problems(service) == set()

    service.send("features", [request(f"r{number}", 600_000) for number in range(8)])
    eventually(lambda: service.ask("status")["counts"]["features.read"] == 9)
    assert problems(service) == {"silent_actions"}
    children = psutil.Process(worker.popen.pid).children(recursive=True)
    worker.popen.send_signal(signal.SIGSTOP)  # so that it restarts none of them
    for child in children:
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

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        service.settings["kafka"]["bootstrap.servers"] = f"127.0.0.1:{closed.getsockname()[1]}"
        report = service.ask("status")
    assert (report["problems"][0]["code"], report["counts"]["features.read"]) == ("kafka", 9)


def test_a_backfills_output_can_be_examined_too(service):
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
