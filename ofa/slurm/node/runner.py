"""What the wrappers of batch scripts and of tasks share: opening a workbench, and running a command in it."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from ofa.common.errors import SandboxError, SlurmError, exit_status, suppress
from ofa.common.ipc import in_background
from ofa.common.protocol import Command
from ofa.config.paths import Paths
from ofa.sandbox.apptainer import can_join
from ofa.sandbox.context import Context
from ofa.sandbox.guest.exec_command import JOB_SIGNALS
from ofa.sandbox.join import JoinedCommand
from ofa.sandbox.mounts import Mount
from ofa.sandbox.supervisor import connect_filter
from ofa.sandbox.workbench import Workbench, with_filters, workbench
from ofa.slurm.environment import variables_from_slurm
from ofa.slurm.node import pmi
from ofa.slurm.spool import ADMITTED, JOIN_SOCKETS, JobRequest, check_spool, expand_filename
from ofa.slurm.usage import job_nodes

_ADMISSION_SECONDS = 120
# This opens the job's files inside the workbench, so a link among them leads nowhere outside it.
# Its arguments are the input, the output, the error log, whether to append, and then the command.
_REDIRECT = """
for log in "$2" "$3"; do [[ $log != */* || -d ${log%/*}/ ]] || /bin/mkdir -p -- "${log%/*}"; done
[[ $4 || -z $2 ]] || : >"$2" || exit 1
[[ $4 || -z $3 ]] || : >"$3" || exit 1
[[ -z $1 ]] || exec <"$1" || exit 1
[[ -z $2 ]] || exec >>"$2" || exit 1
[[ -z $3 ]] || exec 2>>"$3" || exit 1
[[ $BASH_ENV_ ]] && export BASH_ENV=$BASH_ENV_; unset BASH_ENV_
exec -- "${@:5}"
"""


class NodeRunner:
    """Runs the request in the spool that this process's argument names.

    It refuses a spool that the broker did not make or has not admitted. It derives the sandbox anew from the site's
    settings, and binds no folder that the request names but the project.
    """

    def __init__(self) -> None:
        # A job that 0.1.0 queued has no argument. Slurm starts it in its spool, or in /tmp if that is gone.
        self.spool = Path(sys.argv[1]) if sys.argv[1:] else Path.cwd()
        check_spool(self.spool, Paths.find(os.environ))
        self.request = JobRequest.load(self.spool)
        if self.request.is_job:
            _wait_for_admission(self.spool)
        self.context = Context(os.environ, folder=Path(self.request.project))
        if self.context.view.project != Path(self.request.project):
            raise SandboxError(" ".join(self.context.view.notices))
        self.can_join = can_join(self.context.apptainer(), self.context)
        self.has_network = self.request.may_have_network and job_nodes(os.environ) > 1
        self._pmix_port = pmi.pmix_port(os.environ)
        if self._pmix_port and not (
            connect_filter.is_supported() or self.context.settings.sandbox.allow_unguarded_pmix
        ):
            raise SandboxError(
                "Before Linux 5.6, a task could have Slurm's PMIx server delete files outside the sandbox. "
                "Use --mpi=pmi2, or accept that with sandbox.allow_unguarded_pmix."
            )
        self._services: list[Callable[[], object]] = []
        self._workbench: Workbench | None = None
        self._pmi2: tuple[socket.socket, socket.socket] | None = None
        if "PMI_FD" in os.environ:
            self._pmi2 = socket.socketpair()

    def stream_files(self) -> list[str]:
        """Return the names of the input, output and error files. An empty name means Slurm's own stream."""
        request = self.request
        return [expand_filename(name, os.environ) for name in (request.input, request.output, request.error)]

    def step_folders(self) -> list[Path]:
        """Return the folders that the site's plug-ins made for this step (sandbox.step_folders)."""
        names = self.context.settings.sandbox.step_folders
        return [Path(os.environ[name]) for name in names if os.environ.get(name)]

    @contextlib.contextmanager
    def open_workbench(self, extra_mounts: Sequence[Mount] = ()) -> Iterator[list[int]]:
        """Start a workbench, and yield the descriptors of its root and its namespaces."""
        mounts = [*extra_mounts, *(Mount(path.resolve(), path, writable=True) for path in self.step_folders())]
        node = {"%n": os.environ["SLURMD_NODENAME"], "%h": socket.gethostname().partition(".")[0]}
        temporary = re.sub("%[nh]", lambda match: node[match[0]], self.request.slurm_temporary_folder)
        with workbench(
            self.context,
            (0, 1, 2),
            extra_mounts=mounts,
            network=self.has_network,
            for_job=True,
            temporary_at=[temporary],
            descriptors=[self._pmi2[0].fileno()] if self._pmi2 and not self.can_join else [],
        ) as opened:
            self._workbench = opened
            self.add_service(lambda: self._serve_slurm(opened.broker))
            yield socket.recv_fds(opened.guest_socket, 16, 16)[1]

    def add_service(self, service: Callable[[], object]) -> None:
        """Register a background task. No thread may start until Apptainer and the command have been forked."""
        self._services.append(service)

    def start_services(self) -> None:
        while self._services:
            in_background(self._services.pop())

    def run(self, namespace_fds: Sequence[int], argv: Sequence[str], append: bool) -> int:
        """Run the command in the workbench, passing on signals. Return its status, which is negative for a signal."""
        command = self._command(argv, append)
        relay = functools.partial(pmi.relay_pmix, port=self._pmix_port) if self._pmix_port else None
        if self._pmi2:
            server = socket.socket(fileno=int(os.environ["PMI_FD"]))
            self.add_service(functools.partial(pmi.relay_pmi2, self._pmi2[1], server))
        if self.can_join:
            joined_command = JoinedCommand(namespace_fds, command, relay)
            send, wait = joined_command.signal, joined_command.wait
        else:
            assert self._workbench
            self._workbench.start(command.replace(own_terminal=False), relay)
            send, wait = self._workbench.container.signal, self._workbench.container.wait
        for number in JOB_SIGNALS:
            signal.signal(number, lambda received, _: send(received))
        self.start_services()
        return wait()

    def _command(self, argv: Sequence[str], append: bool) -> Command:
        request = self.request
        environment = {
            **request.environment,
            **variables_from_slurm(os.environ),
            "SLURM_SUBMIT_DIR": request.submit_folder,
        }
        descriptors = [self._pmi2[0].fileno()] if self._pmi2 else []
        if descriptors:
            environment["PMI_FD"] = str(descriptors[0])
        if self._pmix_port:
            environment.update(pmi.PMIX_SETTINGS)
        environment["BASH_ENV_"] = environment.pop("BASH_ENV", "")  # it is for the job's bash, not for _REDIRECT's
        redirect = ["/bin/bash", "--norc", "-c", _REDIRECT, "ofa", *self.stream_files(), "append" if append else ""]
        command = Command(
            argv=[*redirect, *argv],
            environment=environment,
            folder=request.folder,
            own_terminal=os.isatty(0),
            descriptors=descriptors,
            relayed=pmi.address_variables(os.environ),
            umask=request.umask,
            soft_limits=[(resource.RLIMIT_STACK, request.stack_limit)],
        )
        return with_filters(self.context, command, self.has_network)

    def _serve_slurm(self, listener: socket.socket) -> None:
        """Answer the Slurm commands that the job itself runs."""
        from ofa.slurm.broker.server import Broker

        Broker(self.context, may_give_network=self.request.may_have_network).serve(listener)


def join_socket(context: Context) -> Path:
    """Return the socket at which a job's tasks on this node can join its batch script's workbench."""
    return context.project_state(JOIN_SOCKETS) / f"{os.environ['SLURM_JOB_ID']}-{os.environ['SLURMD_NODENAME']}"


def _wait_for_admission(spool: Path) -> None:
    deadline = time.monotonic() + _ADMISSION_SECONDS
    while ADMITTED not in os.listdir(spool):  # NFS remembers for a while that a name was missing
        if time.monotonic() > deadline:
            raise SlurmError("This job started without ofa having checked it. Submit it again.")
        time.sleep(0.02)


def run_and_exit(program: Callable[[], int]) -> NoReturn:
    """Run a wrapper and exit as its command did, by the same signal if need be, so that Slurm reports that."""
    status = exit_status(program)
    sys.stderr.flush()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(abs(status))
