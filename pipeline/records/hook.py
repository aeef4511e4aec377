"""The user's `transform` function, which may change or drop each example about to be written."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from pipeline.errors import UsageError
from pipeline.job import FieldType, Job
from pipeline.model import Pieces, Unusable
from pipeline.records.messages import SequenceExample, contents
from pipeline.records.spec import known_features, writes_sequences
from pipeline.records.values import shown
from pipeline.records.wire import ENCODERS, FEATURE_LISTS, FEATURES, STEP, entry_prefixes


class _Before(Struct):
    """One feature or feature list before the hook ran."""

    type: FieldType | None
    sequence: bool
    value: Any  # as the hook sees it
    entry: bytes

    def copy_value(self) -> Any:
        if self.sequence:
            return [step[:] if type(step) is list else step for step in self.value]
        return self.value[:] if type(self.value) is list else self.value


class Hook:
    def __init__(self, job: Job) -> None:
        self._name = job.output.transform or ""
        self._function = import_function(job, self._name, f'{job.path}: [output] transform = "{self._name}"')
        self._known = {feature.name: feature for feature in known_features(job)}
        self._required = [name for name, feature in self._known.items() if feature.scalar and name != "raw"]
        self._takes_sequences = writes_sequences(job)

    def apply(self, shared: bytes, tails: Sequence[bytes]) -> list[Pieces | None]:
        """Runs on the example `shared + tail` for each tail. Raises Unusable."""
        common = self._unpack(shared)
        return [self._transform(common | self._unpack(tail)) for tail in tails]

    def _transform(self, before: dict[str, _Before]) -> Pieces | None:
        example = {name: feature.copy_value() for name, feature in before.items()}
        try:
            after = self._function(example)
            return None if after is None else self._pack(after, before)
        except Unusable as error:
            raise Unusable(f"{self._name} returned an example that cannot be written: {error}") from None
        except Exception as error:
            raise Unusable(f"{self._name} raised {error!r:.500}") from None

    def _unpack(self, serialized: bytes) -> dict[str, _Before]:
        example, found = SequenceExample.FromString(serialized), {}
        for name, feature in example.context.feature.items():
            field_type, values = contents(feature)
            entry = entry_prefixes(name).wrap(feature.SerializeToString())
            found[name] = _Before(field_type, False, self._present(name, values), entry)
        for name, feature_list in example.feature_lists.feature_list.items():
            if name in found:
                raise Unusable(
                    f'"{name}" is both a feature and a feature list, so a hook cannot be given both'
                )
            steps = [contents(step) for step in feature_list.feature]
            entry = entry_prefixes(name).wrap(feature_list.SerializeToString())
            field_type = next((step_type for step_type, _ in steps if step_type), None)
            found[name] = _Before(
                field_type, True, [self._present(name, values) for _, values in steps], entry
            )
        return found

    def _present(self, name: str, values: list[Any]) -> Any:
        known = self._known.get(name)
        if known and known.type == "string" and name != "raw":
            values = [value.decode(errors="surrogateescape") for value in values]
        return values[0] if known and known.scalar else values

    def _pack(self, after: Any, before: dict[str, _Before]) -> Pieces:
        if not isinstance(after, dict):
            raise Unusable(f"{shown(after)} is neither a dict nor None")
        for name in self._required:
            if after.get(name) is None:
                raise Unusable(f'"{name}" is gone, and trainers rely on it')
        features: list[bytes] = []
        lists: list[bytes] = []
        for name, value in after.items():
            if value is None:
                continue
            try:
                is_sequence, entry = self._entry(name, _plain(value), before.get(name))
            except Unusable as error:
                raise Unusable(f"feature {shown(name)}: {error}") from None
            (lists if is_sequence else features).append(entry)
        context = FEATURES.wrap(b"".join(features))
        return (context, FEATURE_LISTS.wrap(b"".join(lists))) if lists else (context,)

    def _entry(self, name: Any, value: Any, before: _Before | None) -> tuple[bool, bytes]:
        """Whether it is a feature list, and its bytes."""
        if before and before.sequence and type(value) is list:
            value = [_plain(step) for step in value]
        if before and value == before.value:
            return before.sequence, before.entry
        if type(name) is not str:
            raise Unusable("its name is not text")
        known = self._known.get(name)
        if earlier := known or before:
            is_sequence, field_type = earlier.sequence, earlier.type
        else:
            is_nested = type(value) is list and any(type(_plain(step)) is list for step in value)
            is_sequence, field_type = self._takes_sequences and is_nested, None
        if is_sequence and type(value) is not list:
            raise Unusable("a feature list must be a list of steps")
        steps = [_as_list(step) for step in (value if is_sequence else [value])]
        field_type = field_type or _type_of([element for step in steps for element in step])
        encoded = [_encode(step, field_type, scalar=bool(known and known.scalar)) for step in steps]
        return is_sequence, entry_prefixes(name).wrap(
            b"".join(map(STEP.wrap, encoded)) if is_sequence else encoded[0]
        )


def _plain(value: Any) -> Any:
    """Hooks return tuples, and NumPy's arrays and numbers."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if type(value) is tuple else value


def _as_list(value: Any) -> list[Any]:
    value = _plain(value)
    return [_plain(element) for element in value] if type(value) is list else [value]


def _type_of(values: list[Any]) -> FieldType | None:
    if not values:
        return None
    if any(isinstance(value, str | bytes) for value in values):
        return "string"
    return "float" if any(isinstance(value, float) for value in values) else "int"


def _encode(values: list[Any], field_type: FieldType | None, *, scalar: bool) -> bytes:
    if field_type is None:
        return b""
    if field_type == "string":
        values = [
            value.encode(errors="surrogateescape") if isinstance(value, str) else value for value in values
        ]
    feature = None if scalar and len(values) != 1 else ENCODERS[field_type](values[0] if scalar else values)
    if feature is None:
        raise Unusable(f"{shown(values)} is not exactly one {field_type} value")
    return feature


def import_function(job: Job, name: str, where: str) -> Callable[..., Any]:
    """`where` says, for an error, who named it."""
    module, _, attribute = name.partition(":")
    folder = str(job.path.parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        imported = importlib.import_module(module)
    except Exception as error:
        raise UsageError(
            f"{where} cannot be imported: {type(error).__name__}: {error}. "
            "Put the module beside the job file, and install what it imports."
        ) from None
    function = getattr(imported, attribute, None)
    if not callable(function):
        raise UsageError(
            f"{where}: {imported.__file__} has no function {attribute}. Define it, or mend the name."
        )
    return function  # type: ignore[no-any-return]
