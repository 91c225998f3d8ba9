"""The launcher's side of the model keeper."""

from __future__ import annotations

import contextlib
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ofa.common.errors import ModelError, suppress, tell
from ofa.common.ipc import Channel, connect, in_background
from ofa.common.processes import continue_if_stopped, kill_peer
from ofa.host.model_daemon.plan import Plan

CONTROL_SOCKET = "control.sock"
MODEL_SOCKET = "model/model.sock"
LOCK = "lock"
_START_SECONDS = 60
_ANSWER_SECONDS = 15
_STALE_LOCK_SECONDS = 3
_WATCH_SECONDS = 2


def ask_daemon(folder: Path, action: str) -> dict[str, Any]:
    with _asking(folder, action) as status:
        return status


def keeping_busy(folder: Path) -> contextlib.AbstractContextManager[dict[str, Any]]:
    """The model's status. Meanwhile its allocation does not count as idle."""
    return _asking(folder, "work")


@contextlib.contextmanager
def _asking(folder: Path, action: str) -> Iterator[dict[str, Any]]:
    """Starts no keeper: with none, the model is stopped."""
    reply = None
    with contextlib.ExitStack() as stack:
        with suppress(OSError):
            keeper = stack.enter_context(contextlib.closing(_call(folder)))
            keeper.send(do=action)
            reply = keeper.receive()
        yield reply or {"state": "stopped", "chats": 0}


def _call(folder: Path) -> Channel:
    """A keeper that answers. One that was stopped is continued, and one that hangs is ended."""
    keeper = Channel(connect(folder / CONTROL_SOCKET))
    try:
        continue_if_stopped(keeper.connection)
        keeper.send(do="status")
        answer = select.poll()
        answer.register(keeper.connection, select.POLLIN)
        if not answer.poll(_ANSWER_SECONDS * 1000):
            tell(f"The model's keeper has not answered in {_ANSWER_SECONDS} s, so it is replaced.")
            kill_peer(keeper.connection)
            (folder / CONTROL_SOCKET).unlink(missing_ok=True)  # in case it is stuck where no signal reaches it
            raise TimeoutError
        if keeper.receive() is None:
            raise ConnectionResetError
    except OSError:
        keeper.close()
        raise
    return keeper


def _keep_running(keeper: Channel) -> None:
    """For as long as we are connected, or a request under way would wait for ever."""
    with suppress(OSError):
        while True:
            time.sleep(_WATCH_SECONDS)
            continue_if_stopped(keeper.connection)


class Lease:
    """Keeps the model, once asked for, until this process ends."""

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder  # makes it again after a purge
        self._keeper: Channel | None = None
        self._one_at_a_time = threading.Lock()

    def acquire(self, plan: Plan) -> Iterator[dict[str, Any]]:
        """The model's states on its way; the last one is ready."""
        with self._one_at_a_time:
            for _attempt in range(3):  # a keeper may be on its way out, or have been killed
                was_known = self._keeper is not None
                keeper = self._keeper = self._keeper or self._connect(plan)
                with suppress(OSError):
                    keeper.send(do="acquire", plan=plan)
                for status in keeper:
                    if "error" in status:
                        raise ModelError(status["error"])
                    yield status
                    if status["state"] == "ready":
                        return
                keeper.close()
                self._keeper = None
                if was_known:
                    yield {"state": "starting", "lost": "The model's keeper was killed or replaced."}
        raise ModelError(f"The model's keeper keeps stopping. See {self._folder() / 'keeper.log'}.")

    def _connect(self, plan: Plan) -> Channel:
        started: subprocess.Popen[bytes] | None = None
        log = self._folder() / "keeper.log"
        deadline, patience = time.monotonic() + _START_SECONDS, time.monotonic() + _STALE_LOCK_SECONDS
        while time.monotonic() < deadline and not (started and started.returncode and log.exists()):
            with suppress(OSError):
                keeper = _call(self._folder())
                in_background(_keep_running, keeper)
                return keeper
            if started and started.returncode == 0 and time.monotonic() > patience:
                # Its holder is stopped, or was on a node that crashed. A keeper that still lives gives way.
                (self._folder() / LOCK).unlink(missing_ok=True)
                patience = time.monotonic() + _STALE_LOCK_SECONDS
            if started is None or started.returncode == 0 or (started.returncode and not log.exists()):
                # Another keeper held the lock, or a purge came in between.
                log = self._folder() / "keeper.log"
                with log.open("ab") as output:
                    started = subprocess.Popen(
                        [sys.executable, "-I", "-m", "ofa.host.model_daemon.server", log.parent],
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        cwd="/",
                        env=plan.environment,
                        start_new_session=True,
                    )
                in_background(started.wait)
            time.sleep(0.02)
        raise ModelError(
            f"The model's keeper did not start (see {log}). "
            "Set OFA_SCRATCH to a file system that supports locks and sockets."
        )
