"""Small jobs and records, and a reader for the examples that come of them."""

import json

from pipeline.job import parse_job
from pipeline.model import Record, Subject
from pipeline.records import formats_for
from pipeline.records.messages import SequenceExample, contents

T = 1_767_225_600_000  # 2026-01-01T00:00:00Z
BY_FIELDS = 'key = "id"\ntime = "ts"\n'
JOINED = {"join_key": [b"k"], "join_time_ms": [T], "click": [1], "sample_weight": [1.0]}
CLICKED = Subject(b"", [1], ())
ITEMS = """
items = "slate.candidates"
item_key = "id"
fields = {user = "string"}
item_fields = {price = "float", "shop.tags" = "string"}
"""


def job_of(features="", actions="", join="", labels="[labels.click]", output="", more="", folder="/jobs"):
    text = f"""
        name = "ctr"
        kafka.bootstrap.servers = "127.0.0.1:1"
        [features]
        topic = "features"
        {features}
        [actions]
        topic = "actions"
        {actions}
        [join]
        window = "1m"
        {join}
        {labels}
        [output]
        {output}
        {more}
    """
    return parse_job(text, folder)


def formats_of(*tables, **named_tables):
    return formats_for(job_of(*tables, **named_tables))


def payload(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def record(value, key=b"k", timestamp_ms=T, headers=None):
    return Record(0, timestamp_ms, key, payload(value), headers)


def serialized(formats, value, subjects=(CLICKED,)):
    examples = formats.request(payload(value)).examples(b"k", T, subjects)
    return [pieces and b"".join(pieces) for pieces in examples]


def parsed(example):
    """Values by name. A feature list is a list of its steps' values."""
    message = SequenceExample.FromString(example)
    features = {name: contents(feature)[1] for name, feature in message.context.feature.items()}
    for name, steps in message.feature_lists.feature_list.items():
        features[name] = [contents(step)[1] for step in steps.feature]
    return features


def written(formats, value, subjects=(CLICKED,)):
    return [example and parsed(example) for example in serialized(formats, value, subjects)]


def fields_written(formats, value):
    (example,) = written(formats, value)
    return {name: values for name, values in example.items() if name not in JOINED}


def example_of(**features):
    """A serialized Example, or a SequenceExample where a value is a list of lists."""

    def feature(values):
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        return {kind: {"value": values}}

    context = {name: feature(values) for name, values in features.items() if type(values[0]) is not list}
    lists = {
        name: {"feature": map(feature, steps)} for name, steps in features.items() if name not in context
    }
    message = SequenceExample(
        context={"feature": context}, feature_lists={"feature_list": lists} if lists else None
    )
    return message.SerializeToString()
