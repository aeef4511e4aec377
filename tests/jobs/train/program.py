"""Runs the command line as on a machine that has no TensorFlow, and so no NumPy."""

import subprocess
import sys

_PROGRAM = (
    "import sys; sys.modules.update(tensorflow=None, keras=None, numpy=None); import jobs.cli as c; c.main()"
)


def without_tensorflow(*arguments):
    return subprocess.run([sys.executable, "-c", _PROGRAM, *arguments], capture_output=True, text=True)
