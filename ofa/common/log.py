"""The log: one file a day for each host, in $OFA_SCRATCH/.ofa/logs.

Modules log through `logging.getLogger(__name__)`. INFO is always written and DEBUG only with --debug.
No record may hold a key, a prompt, a reply, or the content of a file.
"""

from __future__ import annotations

import logging
import os
import re
import socket
import threading
import time
import traceback
from pathlib import Path
from typing import TextIO

from ofa import __version__

DEBUG_VARIABLE = "OFA_DEBUG"
NAME_VARIABLE = "OFA_LOG_NAME"  # replaces the date in the file's name, so that `ofa doctor` can collect its own run
RELAYED = "ofa-log: "  # starts each line that the model's container sends to its parent for the log
KEEP_DAYS = 7
MAX_BYTES = 32 << 20
_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s:%(lineno)d %(message)s"
_URL_PASSWORD = re.compile(r"(?<=://)\S*@")
_URL_QUERY = re.compile(r"(://[^\s?#]*[?#])[^\s\"']+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class _Formatter(logging.Formatter):
    """Write each record as one line, so that text from a workbench cannot forge another record."""

    def format(self, record: logging.LogRecord) -> str:
        record.message, record.asctime = record.getMessage(), self.formatTime(record)
        line = self.formatMessage(record)
        if record.exc_info and record.exc_info[1]:
            line += f" [{describe_exception(record.exc_info[1])}]"
        return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], without_url_secrets(line))


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]  # not generic before Python 3.11
    def handleError(self, record: logging.LogRecord) -> None:
        """Carry on without the record, since a full disk must not stop or disturb the user's work."""


def without_url_secrets(text: str) -> str:
    """Remove the password, the query and the fragment from each URL."""
    return _URL_QUERY.sub(r"\1...", _URL_PASSWORD.sub("...@", text))


def describe_exception(error: BaseException) -> str:
    """Return its type and where it was raised. Its message is left out, since that may quote the user's text."""
    frames = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)]
    reason = f" ({os.strerror(error.errno)})" if isinstance(error, OSError) and isinstance(error.errno, int) else ""
    return f"{type(error).__name__}{reason} at {' < '.join(reversed(frames[-6:]))}"


def is_debugging() -> bool:
    return os.environ.get(DEBUG_VARIABLE, "").lower() not in ("", "0", "no", "false", "off")


def log_path(folder: Path) -> Path:
    """Return this host's file. Appends from several hosts can overwrite each other on NFS."""
    name = re.sub(r"[^\w-]", "_", os.environ.get(NAME_VARIABLE, "")) or time.strftime("%Y-%m-%d")
    return folder / f"{name}-{socket.gethostname()}.log"


def start_file_log(folder: Path, process: str) -> None:
    """Send this process's records to today's file. `process` names its role, such as "launcher"."""
    path = log_path(folder)
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
    descriptor = os.open(path, flags, 0o600)
    size = os.fstat(descriptor).st_size
    if size > MAX_BYTES:
        os.close(descriptor)
        path.replace(path.with_suffix(".old"))
        descriptor = os.open(path, flags, 0o600)
    start_stream_log(open(descriptor, "w", encoding="utf-8", errors="backslashreplace"), process)  # noqa: SIM115
    if not size:
        for old in folder.iterdir():
            if old.stat().st_mtime < time.time() - KEEP_DAYS * 86400:
                old.unlink(missing_ok=True)


def start_stream_log(stream: TextIO, process: str, prefix: str = "") -> None:
    """Send this process's records to a stream that is open already, as in a container."""
    handler = _Handler(stream)
    handler.setFormatter(_Formatter(prefix + _FORMAT))
    threading.excepthook = _log_thread_crash
    logger = logging.getLogger("ofa")
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG if is_debugging() else logging.INFO)
    logging.getLogger(__name__).info("Started: %s, version %s", process, __version__)


def _log_thread_crash(crash: threading.ExceptHookArgs) -> None:
    if crash.exc_type is not SystemExit:
        logging.getLogger(__name__).critical("A thread crashed", exc_info=crash.exc_value)
        traceback.print_exception(crash.exc_type, crash.exc_value, crash.exc_traceback)


def log_relayed(line: str) -> bool:
    """Log a line of the model's container if it is one of its records, and return whether it was."""
    if line.startswith(RELAYED):
        logging.getLogger(__name__).info("From the model's container: %s", line.removeprefix(RELAYED))
    return line.startswith(RELAYED)


def log_descriptor() -> int | None:
    """Return the open log, for a container that cannot see the folder. None if this process has no log."""
    handlers = logging.getLogger("ofa").handlers
    return next((each.stream.fileno() for each in handlers if isinstance(each, _Handler)), None)


# Without these, a warning would go to the terminal: before the log starts, or once a library has set up logging.
logging.getLogger("ofa").addHandler(logging.NullHandler())
logging.getLogger("ofa").propagate = False
