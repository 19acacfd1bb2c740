"""One JSON object a line on standard error, with nothing in it that identifies a patient."""

import json
import logging
import ssl
import threading
import traceback
from datetime import UTC, datetime

from kombu.exceptions import OperationalError as BrokerError
from sqlalchemy.exc import OperationalError as DatabaseError

from petac_imaging.refusal import Refusal

# These quote header values, such as a name that is too long for its VR. Python's warnings do the same.
SILENCED = ("pydicom", "pynetdicom", "py.warnings", "python_multipart")
_logger = logging.getLogger("petac")


def log(event: str, error: BaseException | None = None, level: int = logging.INFO, **fields: object) -> None:
    """Write one event. The fields must hold nothing of a patient."""
    _logger.log(logging.ERROR if error else level, event, exc_info=error, extra={"fields": fields})


def describe(error: BaseException) -> str:
    """Return a text for an exception. Its own text may quote a patient's data, so only a system's is kept."""
    if isinstance(error, Refusal):
        return error.code
    if isinstance(error, OSError | BrokerError | DatabaseError | ssl.SSLError):
        return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    return type(error).__name__


class JsonFormatter(logging.Formatter):
    """Formats a record as one line of JSON, with a traceback's places but not its text."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
            **getattr(record, "fields", {"logger": record.name}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line["error"] = describe(error)
            line["trace"] = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(record.exc_info[2])]
        return json.dumps(line, default=str)


def start_logging() -> None:
    """Send this process's log to standard error, and silence the libraries that quote headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    threading.excepthook = lambda died: log("thread failed", died.exc_value)  # the usual hook prints the text
    _logger.setLevel(logging.INFO)
    for name in SILENCED:
        logging.getLogger(name).handlers = [logging.NullHandler()]
        logging.getLogger(name).propagate = False
