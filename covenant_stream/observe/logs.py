"""Log lines on stderr, as text or JSON. They never carry record values."""

import logging
import sys

import orjson

from covenant_stream.clock import utc_stamp
from covenant_stream.contract.wording import printable


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{utc_stamp(int(record.created))} {record.levelname.lower()} {printable(record.getMessage())}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().encode(errors="replace").decode()
        return orjson.dumps(
            {"ts": utc_stamp(int(record.created)), "level": record.levelname.lower(), "message": message}
        ).decode()


def configure_logging(log_format: str, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logger = logging.getLogger("covenant_stream")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(level)
