import pytest

JOB = """
name = "{name}"
kafka = {{ "bootstrap.servers" = "{address}" }}
labels.click.on = "click"
join.window = "1m"
[features]
topic = "{name}-features"
key = "request_id"
time = "ts"
fields = {{ score = "float" }}
[actions]
topic = "{name}-actions"
key = "request_id"
time = "ts"
type = "event"
"""


@pytest.fixture
def job_file(tmp_path):
    """Writes the job for `logs.clicks`, with each (old, new) replaced."""

    def write(*changes, name="check", address="127.0.0.1:1"):
        text = JOB.format(name=name, address=address)
        for old, new in changes:
            assert old in text
            text = text.replace(old, new, 1)
        (tmp_path / "job.toml").write_text(text)
        return tmp_path / "job.toml"

    return write
