"""TensorFlow's Example messages, declared here so that the join needs no TensorFlow."""

from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from pipeline.job import FieldType

KIND_OF_TYPE: dict[FieldType, str] = {"string": "bytes_list", "float": "float_list", "int": "int64_list"}
TYPE_OF_KIND = {kind: field_type for field_type, kind in KIND_OF_TYPE.items()}

_file = FileDescriptorProto(name="examples.proto", syntax="proto3")


def _declare_list(name: str, element: Any) -> None:
    _file.message_type.add(name=name).field.add(name="value", number=1, label="LABEL_REPEATED", type=element)


def _declare_map(name: str, field: str, **value: Any) -> None:
    message = _file.message_type.add(name=name)
    entry = message.nested_type.add(
        name=f"{field.title().replace('_', '')}Entry", options={"map_entry": True}
    )
    entry.field.add(name="key", number=1, type=Field.TYPE_STRING)
    entry.field.add(name="value", number=2, **value)
    message.field.add(name=field, number=1, label="LABEL_REPEATED", type_name=entry.name)


def _declare_messages() -> None:
    _declare_list("BytesList", Field.TYPE_BYTES)
    _declare_list("FloatList", Field.TYPE_FLOAT)
    _declare_list("Int64List", Field.TYPE_INT64)
    _declare_list("TextList", Field.TYPE_STRING)
    _declare_list("UInt64List", Field.TYPE_UINT64)
    feature = _file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, kind in enumerate(TYPE_OF_KIND, start=1):
        feature.field.add(name=kind, number=number, type_name=kind.title().replace("_", ""), oneof_index=0)
    steps = _file.message_type.add(name="FeatureList")
    steps.field.add(name="feature", number=1, label="LABEL_REPEATED", type_name="Feature")
    _declare_map("Features", "feature", type_name="Feature")
    _declare_map("FeatureLists", "feature_list", type_name="FeatureList")
    _declare_map("UnparsedFeatures", "feature", type=Field.TYPE_BYTES)
    sequence = _file.message_type.add(name="SequenceExample")
    sequence.field.add(name="context", number=1, type_name="Features")
    sequence.field.add(name="feature_lists", number=2, type_name="FeatureLists")
    _file.message_type.add(name="Outline").field.add(name="context", number=1, type_name="UnparsedFeatures")


_declare_messages()
_pool = DescriptorPool()
_pool.Add(_file)


def _message_class(name: str) -> Any:
    return GetMessageClass(_pool.FindMessageTypeByName(name))


# An Example is a SequenceExample with no feature lists: its features are on the wire where the context is.
SequenceExample = _message_class("SequenceExample")
# Reads either one, leaving each feature as bytes to be parsed if it is wanted.
Outline = _message_class("Outline")
Feature = _message_class("Feature")
Int64List = _message_class("Int64List")
# These two write the bytes of a BytesList and an Int64List, from str and from unsigned numbers.
TextList = _message_class("TextList")
UInt64List = _message_class("UInt64List")


def contents(feature: Any) -> tuple[FieldType | None, list[Any]]:
    """A Feature's type and values."""
    kind = feature.WhichOneof("kind")
    return (TYPE_OF_KIND[kind], getattr(feature, kind).value[:]) if kind else (None, [])
