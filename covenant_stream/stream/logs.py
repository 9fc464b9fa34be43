"""Log lines on stderr, as text or JSON. They never carry record values."""

import logging
import sys
import time

import orjson

from covenant_stream.contract.wording import printable


class _TextFormatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def format(self, record: logging.LogRecord) -> str:
        return f"{self.stamp(record)} {record.levelname.lower()} {printable(record.getMessage())}"

    def stamp(self, record: logging.LogRecord) -> str:
        return self.formatTime(record, "%Y-%m-%dT%H:%M:%SZ")


class _JsonFormatter(_TextFormatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().encode(errors="replace").decode()
        return orjson.dumps(
            {"ts": self.stamp(record), "level": record.levelname.lower(), "message": message}
        ).decode()


def configure_logging(log_format: str, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logger = logging.getLogger("covenant_stream")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(level)
