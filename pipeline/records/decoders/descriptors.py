"""Protobuf schemas, from a .proto file, a descriptor set or a registry. Each function raises ValueError."""

import importlib
import subprocess
import sys
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from pipeline.extras import needs_extra
from pipeline.records.decoders.registry import Registered

# Schemas import these without listing them, so they come from the Python packages that ship them.
_BUILT_IN = {"google/": "google.", "confluent/": "confluent_kafka.schema_registry.confluent."}


def compile_proto(path: Path, roots: Sequence[Path]) -> bytes:
    """A serialized descriptor set. Imports are searched under `roots`."""
    with needs_extra("protobuf", "A .proto schema"):
        importlib.import_module("grpc_tools")
    with TemporaryDirectory() as folder:
        output = Path(folder) / "descriptors"
        options = [*(f"-I{root}" for root in roots), "--include_imports", f"--descriptor_set_out={output}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", *options, str(path)]
        result = subprocess.run(protoc, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode:
            raise ValueError(" ".join(result.stderr.split()).rstrip("."))
        return output.read_bytes()


def from_descriptor_set(serialized: bytes) -> Any:
    """The last file of the set, which is the one that protoc was given."""
    try:
        return _link(FileDescriptorSet.FromString(serialized).file)
    except DecodeError:
        raise ValueError("it is neither a .proto file nor a descriptor set") from None


def from_registry(registered: Registered) -> Any:
    files = []
    for name, text in [*registered.references.items(), ("<record>", registered.text)]:
        try:
            files.append(FileDescriptorProto.FromString(b64decode(text, validate=True)))
        except DecodeError, ValueError:
            raise ValueError("the registry did not send it in the serialized format") from None
        files[-1].name = name
    return _link(files)


def _link(files: Sequence[FileDescriptorProto]) -> Any:
    if not files:
        raise ValueError("it is empty")
    pool = DescriptorPool()
    added: dict[str, Any] = {}

    def add(file: FileDescriptorProto) -> Any:
        if file.name not in added:
            for name in file.dependency:
                if name not in added:
                    add(_built_in(name))
            try:
                added[file.name] = pool.AddSerializedFile(file.SerializeToString())
            except TypeError as error:
                raise ValueError(str(error)) from None
        return added[file.name]

    return [add(file) for file in files][-1]


def _built_in(name: str) -> FileDescriptorProto:
    for folder, package in _BUILT_IN.items():
        if name.startswith(folder):
            module = package + name.removeprefix(folder).removesuffix(".proto").replace("/", ".") + "_pb2"
            with needs_extra("protobuf", f"A schema that imports {name}"):
                return FileDescriptorProto.FromString(
                    importlib.import_module(module).DESCRIPTOR.serialized_pb
                )
    raise ValueError(f"it imports {name}, which it does not include; give protoc --include_imports")
