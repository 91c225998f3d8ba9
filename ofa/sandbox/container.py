"""Starting a container that verifies its mounts, and that ends when its launcher does.

Apptainer follows links in a bind's path, and a running workbench could swap one in after the policy's check. So the
host records each source's device and inode, and the container compares them with what it finds before it does anything
else (guest/handshake.py). The same socket is the container's lifeline: when it closes, the container ends.
"""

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
from ofa.sandbox.apptainer import apptainer_argv, apptainer_environment, effective_mounts, explain_failure
from ofa.sandbox.context import Context
from ofa.sandbox.gpu import NO_GPUS, Gpus
from ofa.sandbox.mounts import Mount, with_submounts
from ofa.sandbox.repacked import quickest_image
from ofa.sandbox.runtime import recall_runtime

Streams = tuple[int, int, int]
_GRACE_SECONDS = 5
log = logging.getLogger(__name__)


class Container:
    """A running container, whose `module` begins with `ofa.sandbox.guest.handshake` and then receives `start`.

    It inherits the `shared` sockets and the `descriptors`, and no others. `root` is a folder to use in place of the
    image. A `shielded` one ignores a job's signals (shield.py), and has a user namespace, since the shield leaves
    a setuid starter without its privileges.
    """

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
        mounts = [
            *(() if root else _host_files(network)),
            *mounts,
            *_hide_apptainer_workspace(context, apptainer, mounts),
        ]
        mounts = effective_mounts(with_submounts(mounts))
        fingerprints = [mount.fingerprint() for mount in mounts]
        root = root or quickest_image(apptainer, context.image(), context.paths, context.environ, shielded)
        command = apptainer_argv(apptainer, root, mounts, network=network, gpus=gpus, userns=shielded)
        log.info("Starting %s: %s", module, shlex.join(command))
        ours, theirs = socket.socketpair()
        self.lifeline = Channel(ours)
        # Apptainer's own messages are kept apart, and quoted only if it fails.
        with theirs, tempfile.TemporaryFile(dir=context.paths.state_folder()) as messages:
            stderr = os.dup(streams[2])
            argv = [*command, "-m", module, str(theirs.fileno())]
            environment = apptainer_environment(apptainer, context.environ)
            pass_fds = [theirs.fileno(), stderr, *descriptors, *(connection.fileno() for connection in shared)]
            try:
                if shielded:
                    from ofa.sandbox.shield import start_shielded

                    self.process = start_shielded(argv, (*streams[:2], messages.fileno()), environment, pass_fds)
                else:
                    self.process = subprocess.Popen(
                        argv,
                        stdin=streams[0],
                        stdout=streams[1],
                        stderr=messages,
                        cwd="/",
                        env=environment,
                        pass_fds=pass_fds,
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
                if not reply and (fatal_signal := describe_fatal_signal(self.wait())):
                    cause = f"it {fatal_signal}."
                elif any(within(mount.source, context.paths.scratch) and not mount.source.exists() for mount in mounts):
                    cause = f"{PURGED} meanwhile. Try again."
                raise SandboxError(f"The sandbox did not start: {cause}")
        self._ignores_signals = shielded  # only now, so that a failing Apptainer has time to say why

    def signal(self, number: int) -> None:
        with suppress(OSError):
            self.lifeline.send(SendSignal(number=number))

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the container's end, and return its status as a shell would give it."""
        status = self.process.wait(timeout)
        return status if status >= 0 else 128 - status

    def close(self) -> None:
        """End the container, by force if it takes more than a few seconds."""
        self.lifeline.close()
        if self._ignores_signals and self.process.poll() is None:
            # Otherwise Apptainer waits 2 s for squashfuse to heed a SIGTERM.
            signal_each(children(self.process.pid), signal.SIGKILL)
        try:
            self.process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def describe_fatal_signal(status: int) -> str:
    """Return a clause for a status that means SIGKILL or a crash, which the program cannot report itself."""
    if status - 128 == signal.SIGKILL:
        return "was killed by SIGKILL, as when the node runs out of memory"
    if status - 128 in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGABRT):
        return f"crashed with {signal.Signals(status - 128).name}"
    return ""


def _hide_apptainer_workspace(context: Context, apptainer: Path, mounts: Sequence[Mount]) -> list[Mount]:
    """Return mounts that hide the writable tree in which Apptainer builds a container, if a bind would show it."""
    runtime = recall_runtime(apptainer, apptainer_environment(apptainer, context.environ), context.paths)
    if not (session := runtime.build.get("SESSIONDIR")):
        return []
    workspace = Path(os.path.realpath(session)).parent
    return [
        Mount(context.paths.state_folder("root", "empty"), mount.target / workspace.relative_to(mount.source))
        for mount in mounts
        if within(workspace, mount.source)
    ]


def _host_files(network: bool) -> list[Mount]:
    names = ["/etc/localtime", "/etc/hosts"] if network else ["/etc/localtime"]
    return [Mount(Path(os.path.realpath(name)), Path(name)) for name in names if os.path.isfile(name)]
