"""Imports TensorFlow, which is an extra, without its chatter."""

import importlib.util
import logging
import os
import sys
import tempfile

from fifokv.extras import missing_extra
from pipeline.errors import Failure


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def require_tensorflow() -> None:
    if not has_tensorflow():
        raise Failure(missing_extra("train", "Training"))


def load_tensorflow() -> None:
    """Set TF_CPP_MIN_LOG_LEVEL=0 to see its log."""
    require_tensorflow()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":  # A parent that has imported it passes on 1.
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Its libraries write to the descriptor as they load, before they have read that setting.
    sys.stderr.flush()
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as chatter:
        os.dup2(chatter.fileno(), 2)
        try:
            importlib.import_module("tensorflow").config.list_physical_devices()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
