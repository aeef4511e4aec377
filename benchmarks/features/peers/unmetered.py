"""The `fifojoin` command with nothing measured or reported, to show what the metrics cost."""

from unittest.mock import patch

from jobs.cli import main
from pipeline.metrics.status import Status
from pipeline.metrics.tallies import Histogram
from pipeline.worker.loop import Loop

with patch.object(Histogram, "observe", lambda *_: None), patch.object(Loop, "status", lambda _: Status()):
    main()
