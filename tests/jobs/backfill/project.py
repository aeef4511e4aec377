"""A folder with a job file and logs, and what a backfill leaves in it."""

import json

from jobs.backfill.program import run_backfill
from pipeline.files import read_rows
from tests.pipeline.records.sample import parsed

T = 1_735_689_600_000  # 2025-01-01T00:00:00Z
HOUR = 3_600_000
FIELDS = 'fields = {user = "string", price = "float", history = "int"}'


def request(key, time_ms=T, **fields):
    return {"id": key, "ts": time_ms, "user": f"user of {key}", "price": 1.5, "history": [1, 2], **fields}


def click(key, time_ms=T + 1000, **fields):
    return {"id": key, "ts": time_ms, "event": "click", **fields}


class Project:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        self.job()
        self.write("features.jsonl", [request("a"), request("b", T + 2 * HOUR)])
        self.write("actions.jsonl", [click("a")])

    def job(self, features=FIELDS, actions="", join="", output="", more=""):
        (self.folder / "job.toml").write_text(f"""
            name = "ctr"
            [features]
            key = "id"
            time = "ts"
            {features}
            [actions]
            key = "id"
            time = "ts"
            type = "event"
            {actions}
            [join]
            window = "10m"
            {join}
            [labels.click]
            on = "click"
            [output]
            {output}
            {more}
        """)

    def write(self, name, rows):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows))

    def backfill(self, features="features.jsonl", actions="actions.jsonl", workers=1):
        paths = ([str(self.folder / name) for name in names.split()] for names in (features, actions))
        return run_backfill(self.folder / "job.toml", *paths, workers=workers)

    def files(self, pattern="examples/**/*.tfrecord*"):
        return sorted(self.out.glob(pattern))

    def examples(self):
        return [parsed(example) for path in self.files() for _, example in read_rows(path)]

    def labels(self):
        return sorted((example["join_key"][0].decode(), example["click"][0]) for example in self.examples())

    def rejects(self):
        return [json.loads(line) for path in self.files("rejected/**/*.jsonl") for _, line in read_rows(path)]
