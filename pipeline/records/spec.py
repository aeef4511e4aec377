"""What a trainer needs to know to parse a job's examples. docs/records.md gives the layout."""

from typing import Any, Literal

import msgspec

from pipeline.job import FieldType, Job, Label
from pipeline.job.settings import PASSED_THROUGH, Aggregate

SPEC_VERSION = 1

Source = Literal["request", "item", "action"]


class KnownFeature(msgspec.Struct, frozen=True):
    name: str
    type: FieldType
    role: Literal["field", "label", "weight", "join"]
    scalar: bool  # always exactly one value; in a feature list, one in each step
    sequence: bool  # a feature list with one step an item
    aggregate: Aggregate | None = None
    source: Source | None = None  # of a field


def label_type(label: Label) -> FieldType:
    return "int" if label.aggregate in ("any", "count") else "float"


def known_features(job: Job) -> list[KnownFeature]:
    listwise = job.output.listwise
    declared: dict[Source, dict[str, FieldType]] = {
        "request": job.features.fields,
        "item": job.features.item_fields,
        "action": job.actions.fields,
    }
    known = [
        KnownFeature(name, field_type, "field", False, listwise and source != "request", source=source)
        for source, fields in declared.items()
        for name, field_type in fields.items()
    ]
    if job.features.format == "raw":
        known.append(KnownFeature("raw", "string", "field", True, False, source="request"))
    for label in job.labels:
        known.append(KnownFeature(label.name, label_type(label), "label", True, listwise, label.aggregate))
    for name, field_type in job.join_features.items():
        per_item = listwise and name in ("join_item", "sample_weight")
        known.append(
            KnownFeature(name, field_type, "weight" if name == "sample_weight" else "join", True, per_item)
        )
    return known


def writes_sequences(job: Job) -> bool:
    return job.output.listwise or job.features.format == "sequence_example"


def parse_spec(job: Job) -> dict[str, Any]:
    return {
        "version": SPEC_VERSION,
        "format": "sequence_example" if writes_sequences(job) else "example",
        "complete": job.features.format not in PASSED_THROUGH and job.output.transform is None,
        "features": msgspec.to_builtins(known_features(job)),
    }
