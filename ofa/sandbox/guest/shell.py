"""The chat's shell, which runs inside the workbench.

Each command gets a new bash with the last one's folder and exported variables, so that `exit`, `set -e` or a syntax
error cannot break the next.
"""

from __future__ import annotations

import codecs
import contextlib
import errno
import os
import select
import signal
import socket
import subprocess
import tempfile
from typing import IO

from ofa.common.atomic_write import is_removed
from ofa.common.errors import PURGED
from ofa.common.ipc import Channel, in_background
from ofa.common.protocol import KillShellCommand, RunShellCommand, ShellExit, ShellOutput, ShellPurged

_PROLOGUE = (
    "trap '{{ ofa_status=$?; set +xe; PWD=$PWD /usr/bin/env -0 >&{state}; exit $ofa_status; }} 2>/dev/null' EXIT; "
    "ulimit -Sx {mark} 2>/dev/null; "  # the host reads this mark to tell which command changes a file
)


class Shell:
    """Runs the agent's commands one at a time, and sends back their output and status."""

    def __init__(self, agent: Channel) -> None:
        self._agent = agent
        self._environment = {**os.environ, "TERM": "dumb", "PAGER": "cat", "GIT_EDITOR": "true"}
        self._running: subprocess.Popen[bytes] | None = None

    def serve(self) -> None:
        for message in self._agent.messages((RunShellCommand, KillShellCommand)):
            if isinstance(message, RunShellCommand) and _is_purged():
                self._agent.send(ShellPurged())
            elif isinstance(message, RunShellCommand):
                self._environment.update(message.environment)
                self._start(message.command, message.mark)
            elif self._running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._running.pid, signal.SIGKILL)

    def _start(self, command: str, mark: int) -> None:
        state = tempfile.TemporaryFile(dir="/dev/shm")  # noqa: SIM115 (_finish closes it)
        folder = self._environment["PWD"]
        try:
            self._running = subprocess.Popen(
                ["/bin/bash", "-c", _PROLOGUE.format(state=state.fileno(), mark=mark) + command, "bash"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder if os.path.isdir(folder) else os.environ["PWD"],
                env=self._environment,
                pass_fds=[state.fileno()],
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            state.close()
            self._agent.send(ShellOutput(text=f"The command could not start: {error}\n"))
            self._agent.send(ShellExit(status=126, environment=self._environment))
        else:
            in_background(self._finish, self._running, state)

    def _finish(self, process: subprocess.Popen[bytes], state: IO[bytes]) -> None:
        assert process.stdout
        pipe = process.stdout.fileno()
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # A background process may keep the pipe open, so the end of bash is the end of the command.
        while True:
            ended = process.poll() is not None
            if select.select([pipe], [], [], 0 if ended else 0.05)[0]:
                data = os.read(pipe, 1 << 20)
                if not data:
                    break
                self._agent.send(ShellOutput(text=decoder.decode(data)))
            if ended:
                break
        status = process.wait()
        self._running = None
        if status and _is_purged():
            self._agent.send(ShellOutput(text=f"[ofa: {PURGED} meanwhile, and with it /tmp or $HOME]\n"))
        with state:
            state.seek(0)
            entries = [entry.partition("=") for entry in os.fsdecode(state.read()).split("\0") if entry]
        saved = {name: value for name, _, value in entries if name != "SHLVL"}
        if "PWD" in saved:
            self._environment = saved
        self._agent.send(ShellExit(status=status if status >= 0 else 128 - status, environment=self._environment))
        with process.stdout:
            while os.read(pipe, 1 << 20):  # otherwise background processes would die of SIGPIPE
                pass


def _is_purged() -> bool:
    """Return whether a purge of scratch has removed the folder that is bound as /tmp or as $HOME."""
    for folder in filter(is_removed, ("/tmp", os.environ["HOME"])):
        try:  # some file systems count no links for any folder
            os.rmdir(tempfile.mkdtemp(dir=folder))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                return True
    return False


if __name__ == "__main__":
    Shell(Channel(socket.socket(fileno=0))).serve()
