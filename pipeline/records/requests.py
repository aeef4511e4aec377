"""Reads a whole feature record, once an example of it is due."""

from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import Struct

from pipeline.job import Job
from pipeline.job.settings import PASSED_THROUGH
from pipeline.model import Unusable
from pipeline.records.decoders.example import MALFORMED
from pipeline.records.fields import DeclaredFields, Decoded, DecoderFactory, Shape, lookup, lookup_each
from pipeline.records.limits import MAX_ITEMS
from pipeline.records.messages import TYPE_OF_KIND, SequenceExample, contents
from pipeline.records.values import as_ids, shown
from pipeline.records.wire import FEATURES, Prefixes, entry_prefixes

_NO_FIELDS: Decoded = {}
_NO_ITEMS = {b"": _NO_FIELDS}


class Contents(Struct, gc=False):
    """What a feature record gives to its examples."""

    shared: tuple[bytes, ...]  # a serialized example, in pieces
    items: dict[bytes, Decoded]  # by id; checked, but encoded only for those that are written
    listed: Sequence[bytes] | None = None  # the ids that a passed-through record lists, repeats included


def request_reader(job: Job, decoders: DecoderFactory) -> Callable[[bytes], Contents]:
    if job.features.format in PASSED_THROUGH:
        return _PassedReader(job).read
    if job.features.format == "raw":
        prefixes = Prefixes(1, 1, Prefixes(1).wrap(b"raw"), 2, 1, 1)
        return lambda value: Contents((prefixes[len(value)], value), _NO_ITEMS)
    return _FieldReader(job, decoders).read


class _FieldReader:
    """Converts the declared fields."""

    def __init__(self, job: Job, decoders: DecoderFactory) -> None:
        log, rules = job.features, job.join
        writes_few = rules.emit == "on_action" or rules.negative_rate <= 0.5 or job.exposure_type is not None
        shape = Shape().want([], log.fields)
        for place in shape.add(log.items, "string") if log.items else []:
            place.want([log.item_key], {})
            for name, field_type in log.item_fields.items():
                part, *nested = place.add(name, field_type)
                part.is_deferred = (
                    writes_few and field_type == "float" and not nested and name != log.item_key
                )
        self._log = log
        self._decode = decoders(shape, True)
        self._fields = DeclaredFields(log.fields)
        self._item_fields = DeclaredFields(log.item_fields)
        self._entries = [entry_prefixes(name) for name in log.fields]

    def read(self, value: bytes) -> Contents:
        record = self._decode(value)
        pieces: list[bytes] = []
        for entry, feature in zip(self._entries, self._fields.encode(record), strict=True):
            if feature is not None:
                pieces += entry[len(feature)], feature
        entries = b"".join(pieces)
        items = self._items_of(lookup(record, self._log.items)) if self._log.items else _NO_ITEMS
        return Contents((FEATURES[len(entries)], entries), items)

    def _items_of(self, listed: Any) -> dict[bytes, Decoded]:
        item_key = self._log.item_key
        if listed is None:
            return {}
        if type(listed) is not list:
            raise Unusable(f'items field "{self._log.items}": {shown(listed)} is not a list')
        if not item_key:
            if listed and type(listed[0]) is dict:
                raise Unusable("the items are objects; set item_key to the field that holds their id")
            return dict.fromkeys(_item_ids(listed), _NO_FIELDS)
        _check_count(listed)
        for item in listed:
            if type(item) is not dict:
                raise Unusable(f"the item {shown(item)} is not an object; remove item_key for a list of ids")
        ids = as_ids(lookup_each(listed, item_key), f'an item\'s id field "{item_key}"')
        items = dict(zip(ids, listed, strict=True))
        if len(items) < len(ids):  # The first with each id counts.
            items.update(zip(reversed(ids), reversed(listed), strict=True))
        self._item_fields.check(listed)
        return items


class _PassedReader:
    """Checks an example that passes through. One that TensorFlow cannot parse would stop a trainer."""

    def __init__(self, job: Job) -> None:
        self._log = job.features
        self._added = [*job.join_features, *job.actions.fields, *(label.name for label in job.labels)]

    def read(self, value: bytes) -> Contents:
        example, value = _parse_strictly(value)
        features, lists = example.context.feature, {}
        if example.HasField("feature_lists"):
            if self._log.format == "example":
                raise Unusable('the record is a SequenceExample; set format = "sequence_example"')
            lists = example.feature_lists.feature_list
        self._check_names(features, lists)
        if not self._log.items:
            return Contents((value,), _NO_ITEMS)
        ids = _item_ids(_values_under(self._log.items, features, lists))
        return Contents((value,), dict.fromkeys(ids, _NO_FIELDS), ids)

    def _check_names(self, features: Any, lists: Any) -> None:
        for name in self._added:
            if name in features or name in lists:
                raise Unusable(f'the record has a feature "{name}", which the join adds too; rename one')
        for name, declared in self._log.fields.items():
            kind = features[name].WhichOneof("kind") if name in features else None
            if kind and TYPE_OF_KIND[kind] != declared:
                raise Unusable(f'feature "{name}" is declared as {declared}, but holds {TYPE_OF_KIND[kind]}')


def _parse_strictly(value: bytes) -> tuple[Any, bytes]:
    """The message, and the bytes to pass on. TensorFlow, unlike protobuf, fails on an unknown field."""
    try:
        example = SequenceExample.FromString(value)
    except DecodeError:
        raise Unusable(MALFORMED) from None
    example.DiscardUnknownFields()
    known = example.SerializeToString()
    if len(known) == len(value):
        return example, value
    if SequenceExample.FromString(value).ByteSize() != len(known):
        raise Unusable(MALFORMED)
    # Valid but unusual, as with a name given twice or a list in two parts. TensorFlow misreads some of these.
    return example, known


def _values_under(name: str, features: Any, lists: Any) -> list[Any]:
    if name in features:
        return contents(features[name])[1]
    steps = [contents(step)[1] for step in lists[name].feature] if name in lists else []
    if any(len(step) != 1 for step in steps):
        raise Unusable(f'each step of the feature list "{name}" must hold one item id')
    return [step[0] for step in steps]


def _item_ids(listed: list[Any]) -> list[bytes]:
    _check_count(listed)
    return as_ids(listed, "an item's id")


def _check_count(listed: list[Any]) -> None:
    if len(listed) > MAX_ITEMS:
        raise Unusable(f"the request has {len(listed):,} items, and the limit is {MAX_ITEMS:,}", "too_large")
