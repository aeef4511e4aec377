"""Named features of an Example, or of a SequenceExample's context."""

from google.protobuf.message import DecodeError

from pipeline.model import Unusable
from pipeline.records.fields import Decoded, Shape
from pipeline.records.messages import Feature, Outline, contents

MALFORMED = "not a serialized Example or SequenceExample, or cut short"


def example_decoder(shape: Shape, value: bytes) -> Decoded:
    record = {}
    try:
        features = Outline.FromString(value).context.feature
        for name, part in shape.parts.items():
            if part.use and (feature := features.get(name)):
                values = contents(Feature.FromString(feature))[1]
                record[name] = values if part.use != "single" else values[0] if values else None
    except DecodeError:
        raise Unusable(MALFORMED) from None
    return record
