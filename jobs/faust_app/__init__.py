"""What the Faust jobs share: an app that reads one topic in batches, at least once."""

from importlib.util import find_spec

from fifokv.extras import missing_extra
from pipeline.errors import Failure


def require_faust(purpose: str) -> None:
    if not find_spec("faust"):
        raise Failure(missing_extra("faust", purpose))
