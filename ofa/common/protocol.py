"""Every message that passes between the launcher, the agent, the model daemon and a workbench.

ipc.Channel carries them. What the user asked for is in requests.py. An `int` named `..._fd` is a descriptor that the
receiver has inherited. Only the workbench's Slurm commands speak another protocol (sandbox/guest/slurm_client.py).
"""

from __future__ import annotations

import time

from ofa.common.struct import Struct

TYPE_CHECKING = False  # every container's start loads this module, and typing is slow to load
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from pathlib import Path
    from typing import Any, Literal

    from ofa.common.requests import Request

    ModelState = Literal["stopped", "queued", "starting", "ready", "ending", "ended"]


# Replies that any process may send.


class Ready(Struct):
    """The step succeeded, and has no result."""


class Failure(Struct):
    message: str
    errno: int | None = None


# From the launcher to a container, over the socket whose closing ends that container.


class ContainerSetup(Struct):
    """The first message. The container checks its mounts against it before it does anything else."""

    mounts: Sequence[tuple[str, int, int, bool]]  # the target, device and inode, and whether it is writable
    stderr_fd: int


class SendSignal(Struct):
    number: int


# From the launcher to the agent's container.


class ModelChoice(Struct):
    name: str
    parameters: Mapping[str, float]
    installed: Sequence[str] = ()


class ProjectView(Struct):
    """The user's folders, as the agent's container sees them."""

    project: Path | None
    folders: Mapping[str, bool]  # whether the model's tools may write each
    protected: Sequence[str] = ()  # read-only paths within those folders
    state: Path | None = None  # the agent's folder for this project, in scratch
    conversations: Path | None = None  # this project's conversations in the home folder
    has_slurm: bool = False
    covers_commands: bool = False  # whether the trash keeps what commands destroy


class AuthPolicy(Struct):
    """Whom a server answers."""

    key: str
    admits: Literal["key", "owner", "anyone"]
    names: Sequence[str] = ()  # this machine's, if the server listens beyond loopback


class ServerSocket(Struct):
    """A socket to serve on. Whoever gets this message owns the descriptor."""

    socket_fd: int
    auth: AuthPolicy
    is_for_workbench: bool = False  # then the socket leads to the launcher, which sends the listening one later


class StartAgent(Struct):
    request: Request
    environment: Mapping[str, str] = {}
    log_fd: int | None = None
    rpc_fd: int | None = None
    model: ModelChoice | None = None
    view: ProjectView | None = None
    server: ServerSocket | None = None


# From the agent to the launcher (host/rpc_server.py). This is all that the agent can have done on the host.


class AcquireModel(Struct):
    """Answered by a ModelStatus for each change, until the model is ready. Its socket comes as a descriptor."""


class GetStatus(Struct):
    """Answered by a ModelStatus, and starts no model. A running server answers it with its ServerInfo."""


class OpenWorkbench(Struct):
    """Answered by Ready. The launcher then sends ApproveJob and ApproveLoss as they come up."""

    grants: Sequence[str]  # "network" or "git", which the user has approved


class CallHistory(Struct):
    """Call a method of the trash's History, as for /undo. Answered by a Result."""

    method: str
    arguments: Sequence[Any]


class CreateStateFile(Struct):
    """Make a file for the agent, whose own state folder has been purged. The file comes as a descriptor."""

    name: str
    text: str


class DescribeJobs(Struct):
    """Answered by a Result that holds text."""

    job_id: str  # empty for all of the project's jobs
    wait_seconds: float


class WatchJobs(Struct):
    """Answered by a Notice whenever one of the project's jobs ends."""


class GetNotices(Struct):
    """Answered by a Notice for each new file that the user's other tools would run."""


class Result(Struct):
    value: Any


class Notice(Struct):
    text: str


class ApproveJob(Struct):
    request: str
    script: str


class ApproveLoss(Struct):
    """Ask whether a command may destroy a file that the trash cannot keep."""

    path: str
    reason: str


class Verdict(Struct):
    refusal: str | None  # None for a yes


# Between the launcher and the model daemon, and from there to the model's node.

WORKER_SOCKET_VARIABLE = "OFA_WORKER_SOCKET"  # where the model's node listens for steps from other login nodes


class ModelPlan(Struct):
    """How to start the model. The daemon answers as for AcquireModel, and keeps the model while we stay connected."""

    argv: Sequence[str]
    environment: Mapping[str, str]
    allocates: bool  # whether `argv` starts with salloc
    identity: str  # runs that agree on this can share a model
    idle_minutes: float
    linger_minutes: float


class KeepBusy(Struct):
    """Answered by a ModelStatus. The allocation does not count as idle while the sender stays connected."""


class Stop(Struct):
    """Release the model. A running server takes it too, and ends."""


class StartModel(Struct):
    """The argument of host/model_daemon/node.py."""

    apptainer: Path
    image: Path
    weights: Path
    may_share_network: bool


class StartWorker(Struct):
    """The first argument of model/ollama/worker.py. A second is a listening socket, for other login nodes."""

    environment: Mapping[str, str]
    needs_private_network: bool = False  # under `apptainer run`, which has the host's


class WorkerInfo(Struct):
    """The worker's greeting, once Ollama is up."""

    node: str = ""
    cores: int
    gpus: str | None  # as in CUDA_VISIBLE_DEVICES
    gpu_bytes: int | None = None


class ModelStatus(Struct):
    state: ModelState
    job: str | None = None
    reason: str | None = None  # why the job waits
    start: int | None = None  # when it is expected to start, in seconds since the epoch
    end: int | None = None  # when it reaches its time limit, likewise
    worker: WorkerInfo | None = None
    chats: int = 0
    lost: str = ""  # why the caller's previous model went away

    def describe(self) -> str:
        """Return the line that both `ofa status` and the chat show."""
        job = f" (job {self.job})" if self.job else ""
        if self.state == "queued":
            if not self.job:
                return "Asking Slurm for the model's allocation"
            expected = time.strftime("%a %H:%M", time.localtime(self.start)) if self.start else "not known yet"
            return f"Queued{job}: {self.reason or 'waiting for the scheduler'}; expected start {expected}"
        if self.state == "ready" and self.worker:
            left = f", {self.minutes_left():.0f} min left" if self.end else ""
            return f"Model ready on {self.worker.node}{job}{left}"
        if self.state == "stopped":
            return "No model is running"
        return f"Model {self.state}{job}"

    def minutes_left(self) -> float:
        return max(0, (self.end or 0) - time.time()) / 60


class ServerInfo(Struct):
    url: str
    key_file: str


class Announcement(Struct):
    """What a server or a model daemon tells the user's other login nodes (listener/heartbeats.py)."""

    host: str
    server: ServerInfo | None = None
    model: ModelStatus | None = None
    identity: str = ""  # as in ModelPlan
    submitted: str = ""  # when Slurm took the job that this daemon holds
    worker_socket: Path | None = None  # where a step of that job can reach the model
    lender: Path | None = None  # the file of the daemon whose model this one uses


# From the host to a workbench's process 1.


class StartWorkbench(Struct):
    broker_fd: int  # a socket to bind, on which the workbench's Slurm commands will call
    broker_path: str
    host_fd: int  # a socket over which the workbench sends descriptors to the host
    for_job: bool  # then it sends its namespaces, so that tasks can join them


class Command(Struct):
    """A program to run in a workbench, and the filters to put on it."""

    argv: Sequence[str]
    environment: Mapping[str, str]
    folder: str
    gated: bool = False  # the host makes its connections
    watched: bool = False  # the host sees each change to a file first
    blocked: bool = False  # it can open no network socket
    own_terminal: bool = False
    descriptors: Sequence[int] = ()  # kept open besides the standard three
    relayed: Sequence[str] = ()  # variables that end in a port, to be replaced by one that the host relays
    umask: int | None = None
    soft_limits: Sequence[Sequence[int]] = ()


# Between the agent and the workbench's shell. The agent cannot trust the types of what comes back.


class RunShellCommand(Struct):
    command: str
    environment: Mapping[str, str]  # an earlier shell's, to carry on from
    mark: int  # tells the trash which command changed a file


class KillShellCommand(Struct):
    """Kill the running command's process group."""


class ShellOutput(Struct):
    text: str


class ShellExit(Struct):
    status: int
    environment: Mapping[str, str]


class ShellPurged(Struct):
    """The command was not run, since a purge of scratch has removed the workbench's /tmp or $HOME."""
