"""The launcher's side of the model daemon."""

from __future__ import annotations

import contextlib
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ofa.common.errors import ModelError, suppress, tell
from ofa.common.ipc import Channel, connect, in_background
from ofa.common.processes import continue_if_stopped, kill_peer
from ofa.common.protocol import Failure, GetStatus, KeepBusy, ModelPlan, ModelStatus, Stop
from ofa.listener.registry import run_folder
from ofa.sandbox.context import Context

CONTROL_SOCKET = "control.sock"
MODEL_SOCKET = "model.sock"
LOCK = "lock"
_START_SECONDS = 60
_ANSWER_SECONDS = 15
_STALE_LOCK_SECONDS = 3
_WATCH_SECONDS = 2


def daemon_folder(context: Context) -> Path:
    """Return the folder of the daemon's sockets and lock, made if need be."""
    folder = run_folder(context.paths, context.environ) / "daemon"
    folder.mkdir(exist_ok=True)
    return folder


def ask_daemon(folder: Path, request: GetStatus | Stop) -> ModelStatus:
    """Return the model's status, as it was before the request took effect."""
    with _asking(folder, request) as status:
        return status


def keep_busy(folder: Path) -> contextlib.AbstractContextManager[ModelStatus]:
    """Yield the model's status. During the block its allocation does not count as idle."""
    return _asking(folder, KeepBusy())


@contextlib.contextmanager
def _asking(folder: Path, request: GetStatus | KeepBusy | Stop) -> Iterator[ModelStatus]:
    """Ask a running daemon. None is started: without one, the model is stopped."""
    reply = None
    with contextlib.ExitStack() as stack:
        with suppress(OSError):
            daemon = stack.enter_context(contextlib.closing(_connect_to_daemon(folder)))
            daemon.send(request)
            reply = daemon.receive(ModelStatus)
        yield reply or ModelStatus(state="stopped")


def _connect_to_daemon(folder: Path) -> Channel:
    """Connect to a daemon that answers. One that was suspended is continued, and one that hangs is killed."""
    daemon = Channel(connect(folder / CONTROL_SOCKET))
    try:
        continue_if_stopped(daemon.connection)
        daemon.send(GetStatus())
        answer = select.poll()
        answer.register(daemon.connection, select.POLLIN)
        if not answer.poll(_ANSWER_SECONDS * 1000):
            tell(f"The model daemon has not answered in {_ANSWER_SECONDS} s, so it is replaced.")
            kill_peer(daemon.connection)
            (folder / CONTROL_SOCKET).unlink(missing_ok=True)  # in case it is stuck where no signal reaches it
            raise TimeoutError
        if daemon.receive(ModelStatus) is None:
            raise ConnectionResetError
    except OSError:
        daemon.close()
        raise
    return daemon


def _keep_running(daemon: Channel) -> None:
    """Continue the daemon whenever it is suspended, or a request under way would wait for ever."""
    with suppress(OSError):
        while True:
            time.sleep(_WATCH_SECONDS)
            continue_if_stopped(daemon.connection)


class Lease:
    """A claim on the model, from the first `acquire` until this process ends."""

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder  # makes it again after a purge
        self._daemon: Channel | None = None
        self._one_at_a_time = threading.Lock()

    def acquire(self, plan: ModelPlan) -> Iterator[ModelStatus]:
        """Yield the model's status as it changes. The last one is ready."""
        with self._one_at_a_time:
            for _attempt in range(3):  # a daemon may be on its way out, or have been killed
                was_known = self._daemon is not None
                daemon = self._daemon = self._daemon or self._start_or_connect(plan)
                with suppress(OSError):
                    daemon.send(plan)
                for status in daemon.messages((ModelStatus, Failure)):
                    if isinstance(status, Failure):
                        raise ModelError(status.message)
                    assert isinstance(status, ModelStatus)
                    yield status
                    if status.state == "ready":
                        return
                daemon.close()
                self._daemon = None
                if was_known:
                    yield ModelStatus(state="starting", lost="The model daemon was killed or replaced.")
        raise ModelError(f"The model daemon keeps stopping. See {self._folder() / 'stderr.log'}.")

    def _start_or_connect(self, plan: ModelPlan) -> Channel:
        started: subprocess.Popen[bytes] | None = None
        log = self._folder() / "stderr.log"
        deadline, patience = time.monotonic() + _START_SECONDS, time.monotonic() + _STALE_LOCK_SECONDS
        while time.monotonic() < deadline and not (started and started.returncode and log.exists()):
            with suppress(OSError):
                daemon = _connect_to_daemon(self._folder())
                in_background(_keep_running, daemon)
                return daemon
            if started and started.returncode == 0 and time.monotonic() > patience:
                # Its holder is stopped, or was on a node that crashed. A daemon that still lives gives way.
                (self._folder() / LOCK).unlink(missing_ok=True)
                patience = time.monotonic() + _STALE_LOCK_SECONDS
            if started is None or started.returncode == 0 or (started.returncode and not log.exists()):
                # Another daemon held the lock, or a purge came in between.
                log = self._folder() / "stderr.log"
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
            f"The model daemon did not start (see {log}). "
            "Set OFA_SCRATCH to a file system that supports locks and sockets."
        )
