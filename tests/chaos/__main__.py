"""The long form: python -m tests.chaos MINUTES SEED"""

import sys
import tempfile
from pathlib import Path

from devtools.s3 import S3Server
from tests.chaos.storm import storm

minutes, seed = float(sys.argv[1]), int(sys.argv[2])
with tempfile.TemporaryDirectory() as folder, S3Server() as s3:
    for output, report in storm(Path(folder), s3, minutes * 60, seed, fault_every_s=8).items():
        print(f"{output}: every example once and rightly labelled. {report}")
