import tomllib

import pytest

import fifokv
from tests.output import toml
from tests.package.conftest import ROOT
from tests.service import Service, now_ms

pytestmark = pytest.mark.xdist_group("kafka")

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_base_install_runs_the_demo_and_says_how_to_get_tensorflow(installed):
    done = installed.run("fifojoin", "demo", "--requests", "1000")
    assert (done.returncode, done.stderr) == (0, "")
    assert "All counts agree" in done.stdout
    assert 'pip install "fifojoin[train]"' in done.stdout


def test_base_install_runs_a_job_on_kafka(installed, broker, tmp_path):
    service, time_ms = Service(broker, tmp_path), now_ms()
    service.create_topics()
    service.send("features", [{"key": key, "ts": time_ms} for key in "ab"])
    service.send("actions", [{"key": "b", "ts": time_ms}])
    done = installed.run("fifojoin", "run", service.job_file(), "--stop-at-end", "--close-windows")
    assert done.returncode == 0, done.stderr
    assert service.labels() == [("a", 0), ("b", 1)]


def test_version_is_the_changelogs_and_the_packages_are_typed(installed):
    for program in PROJECT["scripts"]:
        assert installed.run(program, "--version").stdout == f"{program} {PROJECT['version']}\n"
    assert f"\n## {PROJECT['version']}" in (ROOT / "CHANGELOG.md").read_text()
    assert all((installed.packages / name / "py.typed").exists() for name in ("fifokv", "pipeline", "jobs"))


def test_shell_completes_commands_and_flags(installed):
    def completions(*words):
        line = {"COMP_WORDS": " ".join(["fifojoin", *words]), "COMP_CWORD": str(len(words))}
        return installed.run("fifojoin", _FIFOJOIN_COMPLETE="complete_bash", **line).stdout.split()

    assert completions("back") == ["backfill"]
    assert completions("run", "--stop") == ["--stop-at-end"]


def test_help_imports_nothing_slow(installed):
    done = installed.run("fifojoin", "--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jobs.cli" in imported
    assert not imported & {"confluent_kafka", "fifokv", "google.protobuf", "pipeline.job", "rich.console"}


REGISTRY = {"features": {"format": "protobuf"}, "schema_registry": {"url": "http://127.0.0.1:1"}}
BUCKET = {"endpoint": "http://127.0.0.1:1", "access_key_id": "dummy", "secret_access_key": "dummy"}


@pytest.mark.parametrize(
    ("extra", "command", "changes"),
    [
        ("train", "fifojoin train JOB", {}),
        ("s3", "fifojoin run JOB", {"output": {"path": "s3://bucket/prefix", "s3": BUCKET}}),
        ("parquet", "fifojoin backfill JOB --features log.parquet --actions log.parquet", {}),
        ("avro", "fifojoin run JOB", {"features": {"format": "avro", "schema": "JOB"}}),
        ("protobuf", "fifojoin run JOB", {"features": {"format": "protobuf", "schema": "log.proto"}}),
        ("registry", "fifojoin run JOB", REGISTRY),
        ("faust", "fifojoin run JOB", {"actions": {"route": True}}),
        ("faust", "fifojoin route JOB", {"actions": {"route": True}}),
        ("sql", "fifokv sql store select", {}),
        ("series", "fifokv load points --table points --format line log.proto", {}),
        ("monitor", "fifojoin monitor JOB", {"monitor": {}}),
        ("monitor", "fifojoin report JOB", {"monitor": {}}),
    ],
)
def test_missing_extra_names_its_install_command(installed, broker, tmp_path, extra, command, changes):
    service = Service(broker, tmp_path)
    service.create_topics()
    job = {name: service.settings.get(name, {}) | table for name, table in changes.items()}
    (installed.folder / "JOB").write_text(toml(service.settings | job))
    (installed.folder / "log.parquet").write_bytes(b"PAR1")
    (installed.folder / "log.proto").write_text('syntax = "proto3"; message Log { string key = 1; }')
    fifokv.open(installed.folder / "store").close()
    done = installed.run(*command.split())
    assert done.returncode in (1, 2)
    assert f'{installed.bin}/python -m pip install "fifojoin[{extra}]"' in done.stderr
    assert "Traceback" not in done.stderr
    assert extra in PROJECT["optional-dependencies"]
