import os
import shutil
import signal
import subprocess
from contextlib import closing, suppress

import pytest

import fifokv
from jobs.report.charts import when
from tests.fifokv.series.queries import query
from tests.jobs.quality.traffic import FIELDS, simulate
from tests.service import FIFOJOIN, Service, eventually, now_ms

pytestmark = pytest.mark.xdist_group("kafka")


def command(service, *arguments, status=0):
    done = subprocess.run(
        [FIFOJOIN, *arguments, service.job_file()],
        cwd=service.folder,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def counted(service):
    with suppress(fifokv.Error):
        return query(service.folder / "quality", "SELECT sum(examples) FROM quality")[0][0]
    return None


def test_a_feature_that_goes_missing_in_one_country_tops_the_report(broker, tmp_path):
    start_ms = (now_ms() // 60_000 - 120) * 60_000
    requests, clicks = simulate(start_ms, 90, 60, lambda minute, r: minute >= 53 and r["country"] == "BR")
    with closing(Service(broker, tmp_path)) as service:
        service.create_topics(2)
        service.settings["features"]["fields"] = FIELDS
        assert "Add a table [monitor]" in command(service, "monitor", status=2)
        service.settings["monitor"] = {"tags": ["country", "scene", "model"]}

        def send(is_wanted):
            for side, records in ("features", requests), ("actions", clicks):
                service.send(side, [record for record in records if is_wanted(record["ts"] - start_ms)])

        send(lambda ms: ms < 1_830_000)
        service.run()
        arguments = [FIFOJOIN, "monitor", service.job_file()]
        with subprocess.Popen(arguments, start_new_session=True, stderr=subprocess.DEVNULL) as monitor:
            try:
                eventually(lambda: counted(service), 120)
            finally:
                os.killpg(monitor.pid, signal.SIGKILL)
        send(lambda ms: ms >= 1_830_000)
        service.run("--close-windows")
        service.producer.produce(f"{service.name}.summaries", b"not a summary")
        service.producer.flush(60)
        assert "not a summary of this job" in command(service, "monitor", "--stop-at-end")
        assert counted(service) == len(requests) == len(service.examples())

        first = command(service, "report").splitlines()[0]
        assert first.startswith("country = BR: Coverage of user_age fell from 9")
        assert first.endswith(f"to 0%, since {when(start_ms + 53 * 60_000)} UTC.")
        assert "<h3>country = BR</h3>" in (tmp_path / "report.html").read_text()

        shutil.rmtree(tmp_path / "quality")
        command(service, "monitor", "--stop-at-end")
        sums = query(
            tmp_path / "quality", 'SELECT sum(examples), sum(actions), sum("label.click") FROM quality'
        )
        assert sums == [(len(requests), len(clicks), sum(label for _, label in service.labels()))]
