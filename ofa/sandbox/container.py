"""Starting a container that proves its mounts and ends when its launcher does."""

from __future__ import annotations

import logging
import os
import shlex
import signal
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import PURGED, SandboxError, suppress
from ofa.common.ipc import Channel
from ofa.common.processes import children, signal_each
from ofa.common.protocol import ContainerSetup, Failure, Ready, SendSignal, StartAgent, StartWorkbench
from ofa.config.paths import within
from ofa.sandbox.apptainer import apptainer_argv, apptainer_environment, effective, explain_failure
from ofa.sandbox.context import Context
from ofa.sandbox.gpu import NO_GPUS, Gpus
from ofa.sandbox.mounts import Mount, with_submounts

Streams = tuple[int, int, int]
_GRACE_SECONDS = 5
log = logging.getLogger(__name__)


class Container:
    """Runs `module`, which begins with `ofa.sandbox.guest.handshake` and then receives `start`."""

    def __init__(
        self,
        context: Context,
        module: str,
        mounts: Sequence[Mount],
        start: StartAgent | StartWorkbench,
        *,
        network: bool,
        streams: Streams,
        shared: Sequence[socket.socket] = (),
        gpus: Gpus = NO_GPUS,
        keep_terminal: bool = False,
        descriptors: Sequence[int] = (),
        root: Path | None = None,
        shielded: bool = False,
    ) -> None:
        self._ignores_signals = False
        apptainer = context.apptainer()
        mounts = [*(() if root else _host_files(network)), *mounts, *_covers(context, apptainer, mounts)]
        mounts = effective(with_submounts(mounts))
        fingerprints = [mount.fingerprint() for mount in mounts]
        command = apptainer_argv(apptainer, root or context.image(), mounts, network=network, gpus=gpus)
        log.info("Starting %s: %s", module, shlex.join(command))
        ours, theirs = socket.socketpair()
        self.lifeline = Channel(ours)
        # Apptainer's own messages are kept apart, and quoted only if it fails.
        with theirs, tempfile.TemporaryFile(dir=context.paths.state_folder()) as messages:
            stderr = os.dup(streams[2])
            try:
                self.process = subprocess.Popen(
                    [*command, "-m", module, str(theirs.fileno())],
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=messages,
                    cwd="/",
                    env=apptainer_environment(apptainer, context.environ),
                    pass_fds=[theirs.fileno(), stderr, *descriptors, *(each.fileno() for each in shared)],
                    preexec_fn=_shield if shielded else None,
                    start_new_session=not keep_terminal,
                )
            finally:
                os.close(stderr)
            theirs.close()
            with suppress(OSError):
                self.lifeline.send(ContainerSetup(mounts=fingerprints, stderr_fd=stderr))
                self.lifeline.send(start)
            reply = self.lifeline.receive((Ready, Failure))
            if not isinstance(reply, Ready):
                self.close()
                messages.seek(0)
                output = messages.read().decode(errors="replace")
                log.warning("%s did not start: %s", module, output[-2000:])
                cause = reply.message if isinstance(reply, Failure) else explain_failure(output)
                if not reply and (death := describe_fatal_signal(self.wait())):
                    cause = f"it {death}."
                elif any(within(each.source, context.paths.scratch) and not each.source.exists() for each in mounts):
                    cause = f"{PURGED} meanwhile. Try again."
                raise SandboxError(f"The sandbox did not start: {cause}")
        self._ignores_signals = shielded  # only now, so that a failing Apptainer has time to say why

    def signal(self, number: int) -> None:
        with suppress(OSError):
            self.lifeline.send(SendSignal(number=number))

    def wait(self, timeout: float | None = None) -> int:
        status = self.process.wait(timeout)
        return status if status >= 0 else 128 - status

    def close(self) -> None:
        self.lifeline.close()
        if self._ignores_signals and self.process.poll() is None:
            # Or Apptainer waits 2 s for squashfuse to heed a SIGTERM.
            signal_each(children(self.process.pid), signal.SIGKILL)
        try:
            self.process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def describe_fatal_signal(status: int) -> str:
    """For the signals that leave a program no time to speak for itself; otherwise empty."""
    if status - 128 == signal.SIGKILL:
        return "was killed by SIGKILL, as when the node runs out of memory"
    if status - 128 in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGABRT):
        return f"crashed with {signal.Signals(status - 128).name}"
    return ""


def _shield() -> None:
    """Slurm signals every process of a job. Apptainer and squashfuse must outlive that, for the script's trap."""
    from ofa.sandbox.guest.exec_command import JOB_SIGNALS
    from ofa.sandbox.seccomp import shield_from

    shield_from(JOB_SIGNALS)


def _covers(context: Context, apptainer: Path, mounts: Sequence[Mount]) -> list[Mount]:
    """A bind that holds Apptainer's install would also show the writable tree in which it builds the container."""
    return [
        Mount(context.paths.state_folder("root", "empty"), mount.target / workspace.relative_to(mount.source))
        for workspace in apptainer.parent.parent.glob("var/*/mnt")
        for mount in mounts
        if within(workspace, mount.source)
    ]


def _host_files(network: bool) -> list[Mount]:
    names = ["/etc/localtime", "/etc/hosts"] if network else ["/etc/localtime"]
    return [Mount(Path(os.path.realpath(name)), Path(name)) for name in names if os.path.isfile(name)]
