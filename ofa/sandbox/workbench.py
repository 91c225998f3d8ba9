"""The workbench: the one container for whatever the model chose, in a chat or in a job."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ofa.common.ipc import hang_up, in_background, report_shortage
from ofa.common.protocol import Command, StartWorkbench
from ofa.config.paths import trash_name, user_name
from ofa.sandbox import host_software
from ofa.sandbox.apptainer import has_network_namespaces, is_setuid
from ofa.sandbox.autorun.git_grant import git_grant
from ofa.sandbox.container import Container, Streams
from ofa.sandbox.context import Context
from ofa.sandbox.gpu import NO_GPUS, Gpus, visible_gpus
from ofa.sandbox.modules import after_loading, loaded_modules, modules_for_release
from ofa.sandbox.mounts import Mount
from ofa.sandbox.stubs import BROKER_SOCKET, STUBS
from ofa.sandbox.workbench_files import hosts_file, temporary_folder

if TYPE_CHECKING:
    from ofa.sandbox.supervisor.notifications import FileCalls

WORKBENCH_HOME = Path("/var/home")
HOST_ONLY_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")
_ALWAYS_PASSED = ("TERM", "TZ", "NO_COLOR", "SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SLURM_*")
Relay = Callable[[socket.socket], object]  # given the socket that listens inside


class Workbench(NamedTuple):
    container: Container
    broker: socket.socket  # on which its Slurm commands call
    from_inside: socket.socket
    mounts: Sequence[Mount]

    def start(self, command: Command, relay: Relay | None = None, watch: FileCalls | None = None) -> None:
        """The workbench ends when this command does."""
        in_background(serve_command, self.from_inside, relay, watch)
        self.container.lifeline.send(command.replace(watched=watch is not None))


def workbench_environment(context: Context) -> dict[str, str]:
    """Built up from nothing, so that no secret of the user's is inherited."""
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


def confined(context: Context, command: Command, network: bool = False) -> Command:
    """With the filters and the GPU settings that this node calls for."""
    network = network or context.settings.sandbox.network == "host"
    blocked = not network and not has_network_namespaces()
    gated = False
    if network or blocked:
        from ofa.sandbox.supervisor import connect_filter

        gated = connect_filter.is_supported()
    environment = dict(command.environment)
    if (gpus := _gpus(context)).flags:
        libraries = filter(None, [environment.get("LD_LIBRARY_PATH"), "/.singularity.d/libs"])
        environment.update(gpus.environment, LD_LIBRARY_PATH=":".join(libraries))
    return command.replace(environment=environment, gated=gated, blocked=blocked)


def user_command(context: Context, words: Sequence[str], own_terminal: bool = False, network: bool = False) -> Command:
    """In the project, with the user's modules."""
    if context.settings.sandbox.software == "host" and "MODULESHOME" in context.environ:
        words = after_loading([*loaded_modules(context.environ), *modules_for_release(context.settings.modules)], words)
    folder = str(context.view.project or WORKBENCH_HOME)
    return confined(
        context,
        Command(argv=words, environment=workbench_environment(context), folder=folder, own_terminal=own_terminal),
        network,
    )


def serve_command(from_inside: socket.socket, relay: Relay | None, watch: FileCalls | None = None) -> None:
    """Take what the command hands over just before it starts."""
    with from_inside:
        while (parcel := socket.recv_fds(from_inside, 16, 1))[0]:
            if not parcel[1]:
                report_shortage("A command's connection to the host was lost")
            elif parcel[0] == b"calls":
                from ofa.sandbox.supervisor.notifications import supervise

                in_background(supervise, parcel[1][0], watch)
            elif relay:
                in_background(relay, socket.socket(fileno=parcel[1][0]))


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
    sandbox = context.settings.sandbox
    on_host = sandbox.software == "host"
    network = network or sandbox.network == "host" or not has_network_namespaces()
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # The container binds the broker's socket in its own memory, so it has no name on the host.
    grant = git_grant(context, is_granted=".git" in unprotected)
    with temporary_folder(context, for_job) as temporary, socket.socket(socket.AF_UNIX) as broker, grant as granted:
        devices = [Path(path) for pattern in sandbox.devices for path in glob.glob(pattern) if for_job]
        mounts = [
            *(host_software.mounts(context) if on_host else ()),
            *([] if network else [hosts_file(context)]),
            *(Mount(temporary, Path(name), writable=True) for name in ("/tmp", "/var/tmp", *temporary_at)),
            Mount(context.project_state("home"), WORKBENCH_HOME, writable=True),
            *context.mounts(granted),
            *_trash_covers(context),
            *(Mount(device.resolve(), device, writable=True) for device in devices),
            *extra_mounts,
        ]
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
                gpus=_gpus(context),
                root=host_software.root(context) if on_host else None,
                shielded=for_job and not is_setuid(context.apptainer()),
            )
        try:
            yield Workbench(container, broker, ours, mounts)
        finally:
            hang_up(broker)
            container.close()


def run_in_workbench(context: Context, script: str, *arguments: str, stdin: bytes = b"", **options: Any) -> bytes:
    """A shell script of ours, for files that a workbench controls and the host therefore must not open."""
    folder = context.paths.state_folder()
    with tempfile.TemporaryFile(dir=folder) as given, tempfile.TemporaryFile(dir=folder) as said:
        given.write(stdin)
        given.seek(0)
        words = ["timeout", "10", "sh", "-c", f"exec 2>/dev/null; {script}", "sh", *arguments]
        with workbench(context, (given.fileno(), said.fileno(), 2), **options) as bench:
            bench.start(confined(context, Command(argv=words, environment={"PATH": os.defpath}, folder="/")))
            bench.container.wait()
        said.seek(0)
        return said.read()


def _trash_covers(context: Context) -> list[Mount]:
    """A bound folder holds its own trash where its file system has no other place for one."""
    return [
        Mount(context.paths.state_folder("root", "empty"), folder.target / trash_name())
        for folder in context.view.folders
        if os.path.isdir(folder.source / trash_name()) and not os.path.islink(folder.source / trash_name())
    ]


def _gpus(context: Context) -> Gpus:
    return visible_gpus(context.environ) if "SLURMD_NODENAME" in context.environ else NO_GPUS
