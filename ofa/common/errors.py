"""The errors that ofa expects, and how the user sees them."""

from __future__ import annotations

import errno
import re
import sys

TYPE_CHECKING = False  # every container's start loads this module
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

# C0 and C1 controls except tab and newline, the overrides that reorder text, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# ofa's state, on the host and in the agent's container.
_IN_SCRATCH = re.compile(r"/\.ofa(/|$)|^/var/state")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
FULL, PURGED = "the disk or your quota is full", "scratch was purged"


class OfaError(Exception):
    """A failure with a known cause. The message names the cause and then the fix."""


class ConfigError(OfaError):
    """A setting, flag or environment variable is wrong."""


class SandboxError(OfaError):
    """A container cannot be started with all of its protections."""


class SlurmError(OfaError):
    """Slurm, or the broker in front of it, refused a request."""


class ModelError(OfaError):
    """The model cannot be had, or did not answer."""


class ImagesRefusedError(ModelError):
    """The model's server will not take the images of a request. It may take the rest."""


class KnowledgeError(OfaError):
    """A document or an index cannot be read."""


class suppress:
    """Like contextlib.suppress, but --debug logs each exception that it swallows."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, self._kinds):
            return False
        _log("debug", "Suppressed", error)
        return True


def _log(level: str, message: str, error: BaseException) -> None:
    # A workbench's processes have no log, and start faster without importing logging.
    if "ofa.common.log" in sys.modules:
        getattr(sys.modules["logging"].getLogger(__name__), level)(message, exc_info=error)


def printable(text: str) -> str:
    """Spell out control characters, so that text from anywhere cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def tell(message: str) -> None:
    """Print a message for the user on stderr."""
    print(printable(f"ofa: {message}"), file=sys.stderr, flush=True)


def cause(error: OSError) -> str:
    """Return the error's reason as a clause, without its number."""
    if error.errno in _NO_ROOM:
        return f"{FULL} ({error.strerror})"
    if error.errno in (errno.ENOENT, errno.ESTALE) and _IN_SCRATCH.search(str(error.filename)):
        return f"{error.strerror}, as when {PURGED}"
    return error.strerror or str(error)


def explained(error: OfaError | OSError) -> str:
    """Return the sentence that the user sees for an expected error."""
    if isinstance(error, OfaError):
        return str(error)
    reason = cause(error)
    if error.filename:
        return f"{error.filename}: {reason}."
    # A failed write does not say which file it was.
    return f"Cannot write: {reason}. Make room, in $OFA_SCRATCH first." if error.errno in _NO_ROOM else f"{reason}."


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = sorted(valid)
    nearest = get_close_matches(name, names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."


def report_failure(task: Callable[[], object]) -> None:
    """Run a background task. Tell the user of an expected failure, and carry on."""
    try:
        task()
    except OfaError as error:
        _log("warning", "Failed in the background", error)
        tell(str(error))


def exit_status(program: Callable[[], int]) -> int:
    """Run an entry point, turning every expected failure into one message and a status."""
    try:
        return program()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        sys.stdout = None  # or Python reports the closed pipe again at exit
        return 141
    except (OfaError, OSError) as error:
        _log("error", "Failed", error)
        with suppress(OSError):  # the terminal may be gone, or the log's disk full
            tell(explained(error))
    except Exception as error:
        _log("critical", "Crashed", error)
        raise
    return 1
