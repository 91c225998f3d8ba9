"""Starting Apptainer so that the signals that Slurm sends to every process of a job do not end it.

A batch script may trap such a signal, for example to save a checkpoint before its time limit. Apptainer and squashfuse
must outlive the signal, or the script loses its file system. So they ignore it, and a seccomp filter keeps them from
undoing that. Commands are not affected, since they join the workbench from outside.

Both steps must happen between fork and exec, where Python code is safe only if the process has no other thread.
A job's wrapper has none when it starts its workbench, so it forks. A process with threads runs this module as a
program instead, which costs the start of an interpreter.
"""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ofa.sandbox import seccomp
from ofa.sandbox.guest.exec_command import JOB_SIGNALS, close_all_but


class ForkedProcess:
    """A child from os.fork, with the methods of subprocess.Popen that a Container uses."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._status: int | None = None

    def poll(self, flags: int = os.WNOHANG) -> int | None:
        if self._status is None:
            ended, status = os.waitpid(self.pid, flags)
            self._status = os.waitstatus_to_exitcode(status) if ended else None
        return self._status

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (status := self.poll(0 if timeout is None else os.WNOHANG)) is None:
            waited = time.monotonic() - started
            if timeout is not None and waited > timeout:
                raise subprocess.TimeoutExpired("apptainer", timeout)
            time.sleep(min(max(waited / 4, 0.0005), 0.05))
        return status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def start_shielded(
    argv: Sequence[str], streams: Sequence[int], environment: Mapping[str, str], pass_fds: Sequence[int]
) -> ForkedProcess | subprocess.Popen[bytes]:
    """Start a program in a new session, in /, with the job's signals ignored for good."""
    # The child inherits the mask, so a signal cannot end it before it ignores them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)
    try:
        if threading.active_count() == 1:
            return _fork(argv, streams, environment, pass_fds)
        return subprocess.Popen(
            [sys.executable, "-I", "-m", __name__, *argv],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            cwd="/",
            env=environment,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _fork(
    argv: Sequence[str], streams: Sequence[int], environment: Mapping[str, str], pass_fds: Sequence[int]
) -> ForkedProcess:
    if pid := os.fork():
        return ForkedProcess(pid)
    try:
        os.setsid()
        os.chdir("/")
        # Copy the streams first, since one of them may have the number that another is about to get.
        for number, copy in enumerate([fcntl.fcntl(stream, fcntl.F_DUPFD, 3) for stream in streams]):
            os.dup2(copy, number)
        close_all_but(pass_fds)
        _exec_shielded(argv, environment)
    finally:
        os._exit(126)


def _exec_shielded(argv: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        seccomp.ignore_signals_for_good(JOB_SIGNALS)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, JOB_SIGNALS)
        os.execve(argv[0], list(argv), environment)
    except OSError as error:
        os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
        os._exit(126)


if __name__ == "__main__":
    os.environ.pop("LC_CTYPE", None)  # Python adds it where there is no locale
    _exec_shielded(sys.argv[1:], os.environ)
