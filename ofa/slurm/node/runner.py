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
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from ofa.common.errors import OfaError, SandboxError, SlurmError, exit_status, suppress
from ofa.common.ipc import in_background
from ofa.common.protocol import Command
from ofa.config.paths import Paths
from ofa.sandbox.apptainer import can_join
from ofa.sandbox.context import Context
from ofa.sandbox.guest.exec_command import JOB_SIGNALS
from ofa.sandbox.mounts import Mount
from ofa.sandbox.supervisor import connect_filter
from ofa.sandbox.workbench import Workbench, with_filters, workbench
from ofa.slurm.commands import parse_count
from ofa.slurm.environment import variables_from_slurm
from ofa.slurm.node import pmi
from ofa.slurm.node.holder import TaskConnection
from ofa.slurm.spool import ADMITTED, JobRequest, check_spool, expand_filename
from ofa.slurm.usage import job_nodes

_ADMISSION_SECONDS = 120
_NO_NETWORK = (
    "ofa: This job has several nodes but no network between them, since it was approved for one. "
    "To have one, submit it from the chat with --nodes."
)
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
        if (
            self.request.is_job
            and job_nodes(os.environ) > 1
            and not self.has_network
            and os.environ["SLURM_NODEID"] == "0"
        ):
            print(_NO_NETWORK, file=sys.stderr, flush=True)
        self._services: list[Callable[[], object]] = []
        self._workbench: Workbench | None = None
        self._namespace_fds: list[int] = []
        self._pmi2 = socket.socketpair() if "PMI_FD" in os.environ and not self.can_join else None

    def step_folders(self, environ: Mapping[str, str]) -> list[Path]:
        """Return the folders that the site's plug-ins made for a step (sandbox.step_folders)."""
        names = self.context.settings.sandbox.step_folders
        return [Path(environ[name]) for name in names if environ.get(name)]

    @contextlib.contextmanager
    def open_workbench(self, extra_mounts: Sequence[Mount] = ()) -> Iterator[None]:
        """Start the workbench, with a broker of its own among the services."""
        mounts = [
            *extra_mounts,
            *(Mount(path.resolve(), path, writable=True) for path in self.step_folders(os.environ)),
        ]
        node = {"%n": os.environ["SLURMD_NODENAME"], "%h": socket.gethostname().partition(".")[0]}
        temporary = re.sub("%[nh]", lambda match: node[match[0]], self.request.slurm_temporary_folder)
        with workbench(
            self.context,
            (0, 1, 2),
            extra_mounts=mounts,
            network=self.has_network,
            for_job=True,
            temporary_at=[temporary],
            descriptors=[self._pmi2[0].fileno()] if self._pmi2 else [],
        ) as opened:
            self._workbench = opened
            self.add_service(lambda: self._serve_slurm(opened.broker))
            self._namespace_fds = socket.recv_fds(opened.guest_socket, 16, 16)[1]
            yield

    def add_service(self, service: Callable[[], object]) -> None:
        """Register a background task. No thread may start until Apptainer has been forked."""
        self._services.append(service)

    def start_services(self) -> None:
        while self._services:
            in_background(self._services.pop())

    def serve_task(self, task: TaskConnection, request: JobRequest | None = None) -> None:
        """Run a step's task in the open workbench. The step is this runner's own unless another request is given."""
        request = request or self.request
        try:
            self.run_joined(task, request, request.argv, request.append or shares_files(request, task.environ))
        except OfaError as error:
            task.refuse(str(error))

    def run_joined(self, task: TaskConnection, request: JobRequest, argv: Sequence[str], append: bool) -> int:
        """Have a task join the workbench and run `argv`. Return its status, which is negative for a signal."""
        command = self._command(request, argv, append, task.environ).replace(own_terminal=task.has_terminal)
        return task.run(self._namespace_fds, command)

    def run_alone(self, argv: Sequence[str], append: bool) -> int:
        """Run `argv` as the workbench's only command, where nothing can join one. Pass signals on to it."""
        assert self._workbench
        command, container = self._command(self.request, argv, append, os.environ), self._workbench.container
        if self._pmi2:
            theirs, ours = self._pmi2
            environment = {**command.environment, "PMI_FD": str(theirs.fileno())}
            command = command.replace(environment=environment, descriptors=[theirs.fileno()])
            self.add_service(functools.partial(pmi.relay_pmi2, ours, socket.socket(fileno=int(os.environ["PMI_FD"]))))
        port = pmi.pmix_port(os.environ)
        self._workbench.start(command, functools.partial(pmi.relay_pmix, port=port) if port else None)
        for number in JOB_SIGNALS:
            signal.signal(number, lambda received, _: container.signal(received))
        self.start_services()
        return container.wait()

    def _command(self, request: JobRequest, argv: Sequence[str], append: bool, environ: Mapping[str, str]) -> Command:
        """Return the command of the task to which Slurm gave the variables `environ`."""
        environment = {
            **request.environment,
            **variables_from_slurm(environ),
            **request.slurm_overrides,
            "SLURM_SUBMIT_DIR": request.submit_folder,
        }
        if pmi.pmix_port(environ):
            if not (connect_filter.is_supported() or self.context.settings.sandbox.allow_unguarded_pmix):
                raise SandboxError(
                    "Before Linux 5.6, a task could have Slurm's PMIx server delete files outside the sandbox. "
                    "Use --mpi=pmi2, or accept that with sandbox.allow_unguarded_pmix."
                )
            environment.update(pmi.PMIX_SETTINGS)
        if job_nodes(environ) == 1 and environ["SLURMD_NODENAME"] != socket.gethostname().partition(".")[0]:
            # With only a loopback, Open MPI 5's mpirun crashes on a node whose name in Slurm is not its host name.
            slots = parse_count(environ.get("SLURM_TASKS_PER_NODE", "1"))
            environment.update(PRTE_MCA_ras="^slurm", PRTE_MCA_prte_set_default_slots=str(slots))
        environment["BASH_ENV_"] = environment.pop("BASH_ENV", "")  # it is for the job's bash, not for _REDIRECT's
        files = stream_files(request, environ)
        command = Command(
            argv=["/bin/bash", "--norc", "-c", _REDIRECT, "ofa", *files, "append" if append else "", *argv],
            environment=environment,
            folder=request.folder,
            relayed=pmi.address_variables(environ),
            umask=request.umask,
            soft_limits=[(resource.RLIMIT_STACK, request.stack_limit)],
        )
        return with_filters(self.context, command, self.has_network, environ)

    def _serve_slurm(self, listener: socket.socket) -> None:
        """Answer the Slurm commands that the job itself runs."""
        from ofa.slurm.broker.server import Broker

        Broker(self.context, may_give_network=self.request.may_have_network).serve(listener)


def stream_files(request: JobRequest, environ: Mapping[str, str]) -> list[str]:
    """Return the names of a task's input, output and error files. An empty name means Slurm's own stream."""
    return [expand_filename(name, environ) for name in (request.input, request.output, request.error)]


def shares_files(request: JobRequest, environ: Mapping[str, str]) -> bool:
    """Return whether several tasks write to one file. Then none may empty it, since another may have begun."""
    names = filter(None, (request.output, request.error))
    return environ["SLURM_STEP_NUM_TASKS"] != "1" and not all(re.search(r"%[0-9]*t", name) for name in names)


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
