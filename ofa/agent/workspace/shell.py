"""The agent's end of the workbench's shell. What comes back from there is untrusted."""

from __future__ import annotations

import contextlib
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ofa.common.errors import PURGED, SandboxError, suppress
from ofa.common.ipc import Channel, in_background
from ofa.common.protocol import (
    ApproveJob,
    ApproveLoss,
    Failure,
    KillShellCommand,
    Ready,
    RunShellCommand,
    ShellExit,
    ShellOutput,
    ShellPurged,
    Verdict,
)
from ofa.common.struct import Struct

# Starts a workbench with the given grants. Returns the channel to its shell, and the launcher's for approvals.
OpenWorkbench = Callable[[Sequence[str]], tuple[Channel, Channel]]
JudgeJob = Callable[[str, str], str | None]
JudgeLoss = Callable[[str, str], str | None]  # given a file, and why the trash cannot keep it
_KILL_SECONDS = 5
_IN_THE_BACKGROUND = "a background process cannot ask for approval. Submit in the foreground."


class Judges(NamedTuple):
    """What decides on a command's jobs and lost files. Each returns None for yes, or else the reason for a no."""

    job: JudgeJob
    loss: JudgeLoss

    @classmethod
    def refusing(cls, reason: str) -> Judges:
        return cls(lambda *_: reason, lambda *_: reason)


class Finished(NamedTuple):
    status: int
    folder: str
    timed_out: bool


class _PurgedError(SandboxError):
    """The workbench has lost its own folders."""


class Shell:
    def __init__(self, open_workbench: OpenWorkbench, grants: Sequence[str] = ()) -> None:
        self._open_workbench = open_workbench
        self._grants = grants
        self._environment: dict[str, str] = {}  # as the last command left it
        self._channels: tuple[Channel, Channel] | None = None
        self._inbox: queue.Queue[Struct | None] = queue.Queue()
        self._running = False

    @contextlib.contextmanager
    def granted(self, grants: Sequence[str]) -> Iterator[Shell]:
        """Yield a shell with this one's folder and variables, in a workbench that ends with the block."""
        shell = Shell(self._open_workbench, grants)
        shell._environment = self._environment
        try:
            yield shell
        finally:
            shell._close()

    def run(
        self, command: str, timeout: float, on_output: Callable[[str], None], judges: Judges, mark: int = 0
    ) -> Finished:
        """Run a command. Ctrl-C and the timeout end its process group. The trash files its changes under `mark`."""
        try:
            return self._run(command, timeout, on_output, judges, mark)
        except _PurgedError:  # the command has not started
            environment = self._environment
            self._close()
            self._environment = environment
            on_output(f"[ofa: {PURGED}, so this is a new workbench, with an empty /tmp and no background process]\n")
            return self._run(command, timeout, on_output, judges, mark)

    def _run(
        self, command: str, timeout: float, on_output: Callable[[str], None], judges: Judges, mark: int
    ) -> Finished:
        inherited = {} if self._channels else self._environment
        shell, _ = self._channels = self._channels or self._start()
        self._running = True
        try:
            with suppress(OSError):  # a dead workbench is noticed below
                shell.send(RunShellCommand(command=command, environment=inherited, mark=mark))
            try:
                return self._follow(timeout, on_output, judges)
            except TimeoutError:
                return self._kill(on_output)._replace(timed_out=True)
            except KeyboardInterrupt:
                self._kill(on_output)
                raise
        finally:
            self._running = False

    def _start(self) -> tuple[Channel, Channel]:
        shell, launcher = self._open_workbench(self._grants)
        reply = launcher.receive((Ready, Failure)) or Failure(message="The launcher has gone.")
        if isinstance(reply, Failure):
            shell.close()
            launcher.close()
            raise SandboxError(reply.message)
        inbox = self._inbox = queue.Queue(maxsize=16)

        def collect(channel: Channel, expected: tuple[type[Struct], ...]) -> None:
            for message in channel.messages(expected):
                if self._running:
                    inbox.put(message)
                elif channel is launcher:
                    launcher.send(Verdict(refusal=_IN_THE_BACKGROUND))
            if channel is shell:
                inbox.put(None)

        in_background(collect, shell, (ShellOutput, ShellExit, ShellPurged))  # so it cannot forge an approval
        in_background(collect, launcher, (ApproveJob, ApproveLoss, Failure))
        return shell, launcher

    def _follow(self, timeout: float, on_output: Callable[[str], None], judges: Judges) -> Finished:
        assert self._channels
        launcher = self._channels[1]
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            try:
                message = self._inbox.get(timeout=min(left, 3600))
            except queue.Empty:
                continue
            if message is None:
                raise self._lost()
            if isinstance(message, Failure):
                raise self._lost()
            if isinstance(message, ApproveJob | ApproveLoss):
                refusal: str | None = "the user interrupted."
                try:
                    if isinstance(message, ApproveLoss):
                        refusal = judges.loss(message.path, message.reason)
                    else:
                        refusal = judges.job(message.request, message.script)
                finally:
                    with suppress(OSError):
                        launcher.send(Verdict(refusal=refusal))
                deadline = time.monotonic() + left  # the user's time is not the command's
            elif isinstance(message, ShellPurged):
                raise _PurgedError(f"The command was not run, since {PURGED}. Try again.")
            elif isinstance(message, ShellExit) and type(message.status) is int and type(message.environment) is dict:
                self._environment = {name: str(value) for name, value in message.environment.items()}
                return Finished(message.status, self._environment.get("PWD", "/"), timed_out=False)
            elif isinstance(message, ShellOutput):
                on_output(str(message.text))
        raise TimeoutError

    def _kill(self, on_output: Callable[[str], None]) -> Finished:
        assert self._channels
        try:
            self._channels[0].send(KillShellCommand())
            return self._follow(_KILL_SECONDS, on_output, Judges.refusing("the command was stopped."))
        except (OSError, KeyboardInterrupt):  # TimeoutError is an OSError
            raise self._lost() from None

    def _close(self) -> None:
        for channel in self._channels or ():
            channel.close()
        self._channels, self._environment = None, {}

    def _lost(self) -> SandboxError:
        self._close()
        return SandboxError(
            "The workbench ended, so check what the command did. The next one gets a new one, in the project's folder."
        )
