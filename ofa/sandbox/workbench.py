"""The workbench: the container in which every command of the model's runs, in a chat or in a job.

It has the bound folders, a private home and /tmp, and none of the user's variables but an allowlist. It has no network
unless that was granted, and reaches Slurm only through the broker. Nothing that runs in it is trusted.
"""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ofa.common.ipc import hang_up, in_background, report_shortage
from ofa.common.protocol import Command, StartWorkbench
from ofa.config.paths import trash_name, user_name
from ofa.sandbox import host_software
from ofa.sandbox.apptainer import can_join, has_network_namespaces
from ofa.sandbox.autorun.git_grant import git_grant
from ofa.sandbox.container import Container, Streams
from ofa.sandbox.context import Context
from ofa.sandbox.etc_links import with_link_targets
from ofa.sandbox.gpu import NO_GPUS, Gpus, visible_gpus
from ofa.sandbox.modules import loaded_modules, modules_for_release, with_modules
from ofa.sandbox.mounts import Mount
from ofa.sandbox.stubs import BROKER_SOCKET, STUBS
from ofa.sandbox.workbench_files import hosts_file, temporary_folder

if TYPE_CHECKING:
    from ofa.sandbox.supervisor.notifications import FileCalls

WORKBENCH_HOME = Path("/var/home")
HOST_ONLY_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")
_ALWAYS_PASSED = ("TERM", "TZ", "NO_COLOR", "SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SLURM_*")
_FABRICS = ("infiniband", "hfi1", "cxi")  # how the device files of InfiniBand, Omni-Path and Slingshot begin
Relay = Callable[[socket.socket], object]  # serves a socket that listens inside the workbench


class Workbench(NamedTuple):
    """A running workbench, and the host's ends of its sockets."""

    container: Container
    broker: socket.socket  # its Slurm commands connect to this
    guest_socket: socket.socket  # it sends descriptors to the host over this
    mounts: Sequence[Mount]

    def start(self, command: Command, relay: Relay | None = None, watch: FileCalls | None = None) -> None:
        """Run the workbench's one command. The workbench ends when that does."""
        in_background(receive_descriptors, self.guest_socket, relay, watch)
        self.container.lifeline.send(command.replace(watched=watch is not None))


def workbench_environment(context: Context) -> dict[str, str]:
    """Return a command's variables. They come from an allowlist, so that no secret of the user's is inherited."""
    sandbox = context.settings.sandbox
    on_host = sandbox.software == "host"
    patterns = (*_ALWAYS_PASSED, *sandbox.pass_env, *(host_software.MODULE_VARIABLES if on_host else ()))
    passed = {
        name: value
        for name, value in context.environ.items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns) and name not in HOST_ONLY_VARIABLES
    }
    return {
        "LANG": "C.UTF-8",
        **passed,
        **(host_software.environment(context.environ) if on_host else {}),
        "PATH": f"{STUBS}:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(WORKBENCH_HOME),
        "USER": user_name(),
        "LOGNAME": user_name(),
        "SHELL": "/bin/bash",
    }


def with_filters(
    context: Context, command: Command, network: bool = False, environ: Mapping[str, str] | None = None
) -> Command:
    """Return the command with the network filters and the GPU variables that this node calls for.

    `environ` is that of the task which is to run it, if that is not this process.
    """
    network = network or context.settings.sandbox.network == "host"
    blocked = not network and not has_network_namespaces()
    gated = False
    if network or blocked:
        from ofa.sandbox.supervisor import connect_filter

        gated = connect_filter.is_supported()
    environment = dict(command.environment)
    if (gpus := _gpus(environ or context.environ)).flags:
        libraries = filter(None, [environment.get("LD_LIBRARY_PATH"), "/.singularity.d/libs"])
        environment.update(gpus.environment, LD_LIBRARY_PATH=":".join(libraries))
    return command.replace(environment=environment, gated=gated, blocked=blocked)


def user_command(context: Context, argv: Sequence[str], own_terminal: bool = False, network: bool = False) -> Command:
    """Return a command that runs in the project, with the user's modules loaded."""
    if context.settings.sandbox.software == "host" and "MODULESHOME" in context.environ:
        argv = with_modules([*loaded_modules(context.environ), *modules_for_release(context.settings.modules)], argv)
    folder = str(context.view.project or WORKBENCH_HOME)
    return with_filters(
        context,
        Command(argv=argv, environment=workbench_environment(context), folder=folder, own_terminal=own_terminal),
        network,
    )


def receive_descriptors(guest_socket: socket.socket, relay: Relay | None, watch: FileCalls | None = None) -> None:
    """Serve the descriptors that a command sends just before it starts: its seccomp listener and a relay's socket."""
    with guest_socket:
        while True:
            purpose, descriptors, _, _ = socket.recv_fds(guest_socket, 16, 1)
            if not purpose:
                return
            if not descriptors:
                report_shortage("A command's connection to the host was lost")
            elif purpose == b"calls":
                from ofa.sandbox.supervisor.notifications import supervise

                in_background(supervise, descriptors[0], watch)
            elif relay:
                in_background(relay, socket.socket(fileno=descriptors[0]))


@contextlib.contextmanager
def workbench(
    context: Context,
    streams: Streams,
    *,
    extra_mounts: Sequence[Mount] = (),
    network: bool = False,
    unprotected: Sequence[str] = (),
    for_job: bool = False,
    temporary_at: Sequence[str] = (),
    descriptors: Sequence[int] = (),
) -> Iterator[Workbench]:
    """Start a workbench, and end it when the block does.

    `unprotected` holds ".git" under the git grant. `temporary_at` names more places at which its /tmp is to appear.
    """
    sandbox = context.settings.sandbox
    on_host = sandbox.software == "host"
    may_use_fabric = network or sandbox.network == "host"
    network = may_use_fabric or not has_network_namespaces()
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    grant = git_grant(context, is_granted=".git" in unprotected)
    # The container binds the broker's socket in its own /dev/shm, so the socket has no name on the host.
    with temporary_folder(context, for_job) as temporary, socket.socket(socket.AF_UNIX) as broker, grant as granted:
        devices = job_devices(sandbox.devices, may_use_fabric) if for_job else []
        mounts = [
            *(host_software.mounts(context) if on_host else ()),
            # A job's is on its node, since each node needs another and scratch may be full by then.
            *([] if network else [hosts_file(context, temporary.parent if for_job else None)]),
            *(Mount(temporary, Path(name), writable=True) for name in ("/tmp", "/var/tmp", *temporary_at)),
            Mount(context.project_state("home"), WORKBENCH_HOME, writable=True),
            *context.mounts(granted),
            *_trash_masks(context),
            *(Mount(device.resolve(), device, writable=True) for device in devices),
            *extra_mounts,
        ]
        if on_host:
            mounts = with_link_targets(context, mounts, network)
        with theirs:
            container = Container(
                context,
                "ofa.sandbox.guest.init",
                mounts,
                StartWorkbench(
                    broker_fd=broker.fileno(), broker_path=BROKER_SOCKET, host_fd=theirs.fileno(), for_job=for_job
                ),
                network=network,
                streams=streams,
                shared=[broker, theirs],
                descriptors=descriptors,
                gpus=_gpus(context.environ),
                root=host_software.root(context) if on_host else None,
                shielded=for_job and can_join(context.apptainer(), context),
            )
        try:
            yield Workbench(container, broker, ours, mounts)
        finally:
            hang_up(broker)
            container.close()


def job_devices(patterns: Sequence[str], has_network: bool) -> list[Path]:
    """Return the site's device files. An interconnect's reach other nodes, so only a job with a network gets those."""
    found = [Path(path) for pattern in patterns for path in glob.glob(pattern)]
    return [path for path in found if has_network or not any(part.startswith(_FABRICS) for part in path.parts)]


def run_in_workbench(context: Context, script: str, *arguments: str, stdin: bytes = b"", **options: Any) -> bytes:
    """Run a shell script of ours in a new workbench, and return its output.

    This is for paths that a workbench controls. The host must not open those, since they may be links to private files.
    """
    folder = context.paths.state_folder()
    with tempfile.TemporaryFile(dir=folder) as input_file, tempfile.TemporaryFile(dir=folder) as output_file:
        input_file.write(stdin)
        input_file.seek(0)
        argv = ["timeout", "10", "sh", "-c", f"exec 2>/dev/null; {script}", "sh", *arguments]
        with workbench(context, (input_file.fileno(), output_file.fileno(), 2), **options) as opened:
            opened.start(with_filters(context, Command(argv=argv, environment={"PATH": os.defpath}, folder="/")))
            opened.container.wait()
        output_file.seek(0)
        return output_file.read()


def _trash_masks(context: Context) -> list[Mount]:
    """Return mounts that hide each trash that lies in a bound folder, as it does where there is no other place."""
    return [
        Mount(context.paths.state_folder("root", "empty"), folder.target / trash_name())
        for folder in context.view.folders
        if os.path.isdir(folder.source / trash_name()) and not os.path.islink(folder.source / trash_name())
    ]


def _gpus(environ: Mapping[str, str]) -> Gpus:
    return visible_gpus(environ) if "SLURMD_NODENAME" in environ else NO_GPUS
