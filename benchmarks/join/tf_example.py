"""`tf.train.Example` without TensorFlow, and without the product, whose output it has to judge."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_SCHEMA = """
name: "bench_example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Ints" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "string" number: 1 type_name: "Bytes" oneof_index: 0 }
  field { name: "float" number: 2 type_name: "Floats" oneof_index: 0 }
  field { name: "int" number: 3 type_name: "Ints" oneof_index: 0 }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
Example: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))


def build(values: Mapping[str, Any], types: Mapping[str, str]) -> Any:
    """An Example of the fields in `types`, which are "int", "float" or "string" as in a job file."""
    example = Example()
    features = example.features.feature
    for name, kind in types.items():
        value = values[name]
        items = value if isinstance(value, list) else [value]
        if kind == "string":
            items = [item.encode() if isinstance(item, str) else item for item in items]
        getattr(features[name], kind).value.extend(items)
    return example
