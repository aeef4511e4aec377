"""The service against the limits of its machine."""

import os
import shutil
import subprocess
import time

import psutil
import pytest

from tests.service import eventually

pytestmark = pytest.mark.xdist_group("kafka")

T = 1_767_225_600_000
MIB = 2**20


def test_memory_does_not_depend_on_the_backlog(service):
    service.create_topics(4)
    service.settings["join"] |= {"window": "1h", "emit": "on_action"}
    for first in range(0, 4000, 200):
        service.send(
            "features", [{"key": n, "ts": T, "text": "x" * 175_000} for n in range(first, first + 200)]
        )
    service.send("actions", [{"key": n, "ts": T} for n in range(0, 4000, 10)])
    process, peak_bytes = service.start("--stop-at-end"), 0

    def has_ended():
        nonlocal peak_bytes
        peak_bytes = max(peak_bytes, psutil.Process(process.popen.pid).memory_info().rss)
        return process.popen.poll() is not None

    eventually(has_ended, 200)
    assert (process.wait(), len(service.labels())) == (0, 400)
    assert 50 * MIB < peak_bytes < 400 * MIB  # The backlog has 667 MiB.
    service.broker.delete_topic(service.topics["features"])
    shutil.rmtree(service.folder / "state-job")


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", tmp_path], check=False).returncode:
        pytest.skip("Filling a disk needs the right to mount a small one.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("left_bytes", [20 * MIB, 0])
def test_job_waits_while_the_disk_is_full_and_resumes_by_itself(
    small_disk, service, tmp_path_factory, left_bytes
):
    service.folder = tmp_path_factory.mktemp("logs")  # The log must stay writable.
    (service.folder / "state-job").symlink_to(small_disk)
    (service.folder / "out").symlink_to(small_disk)
    service.create_topics()
    service.settings["join"]["emit"] = "on_action"
    process = service.start()

    def send(keys):
        service.send("features", [{"key": key, "ts": T, "text": "x" * 50_000} for key in keys])
        service.send("actions", [{"key": key, "ts": T} for key in keys])

    send(range(20))
    eventually(lambda: len(service.labels()) == 20)
    with (small_disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(small_disk).free - left_bytes)
    eventually(lambda: "nearly full" in process.log)
    send(range(20, 60))
    time.sleep(3)  # Long enough for a worker that cannot write at all to try again.
    assert len(service.labels()) == 20
    (small_disk / "filler").unlink()
    eventually(lambda: len(service.labels()) == 60)
    assert process.stop() == 0
    assert service.labels() == sorted((str(key), 1) for key in range(60))
