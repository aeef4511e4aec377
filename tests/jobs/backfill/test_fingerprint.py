import io
import json
import sys
import uuid

import fastavro
import pytest

from jobs.backfill import fingerprint
from pipeline.errors import UsageError
from pipeline.records.tfrecord import frame
from tests.jobs.backfill.project import T

CHANGED = "with another hook or schema file"


@pytest.fixture
def hooked(project, monkeypatch):
    """The names of a hook's module, and of one that it imports."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    hook, rates = (f"{name}_{uuid.uuid4().hex}" for name in ("hook", "rates"))
    project.write(f"{rates}.py", "EURO = 2\n")
    project.write(f"{hook}.py", f"import {rates}\ndef keep(example):\n    return example\n")
    project.job(output=f'transform = "{hook}:keep"')
    return hook, rates


@pytest.mark.parametrize("which", [0, 1], ids=["its module", "a module that it imports"])
def test_a_rerun_notices_a_changed_hook(project, hooked, which):
    first = project.backfill()
    project.write("unrelated.py", "")
    assert project.backfill().nonce == first.nonce
    path = project.folder / f"{hooked[which]}.py"
    path.write_text(path.read_text() + "EURO = 3\n")
    with pytest.raises(UsageError, match=CHANGED):
        project.backfill()


def test_a_commit_that_names_no_code_is_still_the_same_backfill(project, hooked, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(fingerprint, "_hook_sources", lambda job: ())
        first = project.backfill()
    assert project.backfill().nonce == first.nonce


def test_a_rerun_notices_a_changed_avro_schema(project):
    names = {"id": "string", "ts": "long", "user": "string"}
    schema = {"type": "record", "name": "R", "fields": [{"name": n, "type": t} for n, t in names.items()]}
    fastavro.schemaless_writer(record := io.BytesIO(), schema, {"id": "a", "ts": T, "user": "u"})
    (project.folder / "f.tfrecord").write_bytes(b"".join(frame([record.getvalue()])))
    project.write("r.avsc", json.dumps(schema))
    project.job('format = "avro"\nschema = "r.avsc"\nfields = {user = "string"}')
    assert project.backfill("f.tfrecord").nonce == project.backfill("f.tfrecord").nonce
    project.write("r.avsc", json.dumps(schema).replace("user", "owner"))
    with pytest.raises(UsageError, match=CHANGED):
        project.backfill("f.tfrecord")


def test_a_rerun_notices_a_change_in_a_file_that_a_proto_imports(project):
    head = 'syntax = "proto3";'
    project.write("r.proto", head + 'import "u.proto"; message R { string id = 1; string ts = 2; U u = 3; }')
    project.write("u.proto", head + "message U { string name = 1; }")
    (project.folder / "f.tfrecord").write_bytes(b"".join(frame([b"\x0a\x01a\x12\x0d%d" % T])))
    project.job('format = "protobuf"\nschema = "r.proto"\nfields = {"u.name" = "string"}')
    project.backfill("f.tfrecord")
    project.write("u.proto", head + "message U { string name = 2; }")
    with pytest.raises(UsageError, match=CHANGED):
        project.backfill("f.tfrecord")
