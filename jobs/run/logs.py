"""The log: lines for people on a terminal, and JSON objects for whatever collects it."""

import json
import logging
import sys
from datetime import UTC, datetime

from jobs.commands import LogFormat


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, as the display replaces it.
        print(self.format(record), file=sys.stderr, flush=True)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        source = f"{record.source}: " if hasattr(record, "source") else ""
        # A key or an error can hold anything, and must not forge a line or steer the terminal.
        message = "".join(c if c.isprintable() else repr(c)[1:-1] for c in record.getMessage())
        trace = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        return f"{self.formatTime(record, '%F %T')} {record.levelname} {source}{message}{trace}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": super().format(record),
        }
        return json.dumps(line | ({"source": record.source} if hasattr(record, "source") else {}))


def configure_logging(form: LogFormat = LogFormat.TEXT) -> None:
    is_json = form is LogFormat.JSON or (form is LogFormat.AUTO and not sys.stderr.isatty())
    handler = _ToStderr()
    handler.setFormatter(_Json() if is_json else _Text())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
