"""Starting the agent's container for a request, and waiting for it."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.common.errors import ConfigError, tell
from ofa.common.log import log_descriptor
from ofa.common.protocol import ModelChoice, ProjectView, ServerSocket, StartAgent
from ofa.common.requests import Request
from ofa.config.models import choose_model, installed_models, model_parameters
from ofa.config.paths import within
from ofa.host import certificates
from ofa.host.terminal import TerminalModes, suspended_together
from ofa.listener.registry import ending_signals
from ofa.sandbox.container import Container, Streams, describe_fatal_signal
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.storage.memory import LESSONS, PREFERENCES, Memory, memory_folder

if TYPE_CHECKING:
    from ofa.host.rpc_server import RpcServer

_PASSED_PREFIXES = ("OFA_", "HF_", "SLURMD_", "SLURM_CPUS_", "PROMPT_TOOLKIT_")
_PASSED = ("TERM", "COLORTERM", "NO_COLOR", "TZ", "USER", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
log = logging.getLogger(__name__)


def writable_mount(folder: Path, variable: str) -> Mount:
    """Make the folder if need be, and return its mount. `variable` is the setting that names it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make {folder}: {error.strerror}. Set {variable} to a folder of your own.") from None
    if not os.access(folder, os.W_OK):
        raise ConfigError(f"You cannot write to {folder}. Ask its owner, or set {variable} to a folder of your own.")
    return Mount.in_place(folder, writable=True)


def refuse_visible_private_index(context: Context) -> None:
    store = context.paths.private_vectordb
    for folder in context.view.folders:
        if within(store, folder.source) or within(folder.source, store):
            raise ConfigError(
                f"The model's commands could read the private index {store}, since {folder.source} is bound. "
                "Set OFA_PRIVATE_VECTORDB to a folder outside it, or unset it."
            )


def memory_mounts(context: Context) -> list[Mount]:
    """Return the mount of the user's memory, or nothing if its folder cannot be made."""
    folder = memory_folder(context.paths)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        tell(f"Nothing can be remembered: {folder}: {error.strerror}. Set XDG_CONFIG_HOME to a folder you can write.")
        return []
    for notice in filter(None, (Memory(context.paths, kind).import_from_scratch() for kind in (PREFERENCES, LESSONS))):
        tell(notice)
    return [Mount(folder.resolve(), folder, writable=True)]


def select_model(context: Context, name: str | None) -> ModelChoice:
    """Return the named model or the default. Whatever can be wrong is found here, before anything is allocated."""
    context.apptainer()
    context.image()
    name = choose_model(name, context.settings.model, context.paths.models)
    parameters = model_parameters(name, context.environ)
    return ModelChoice(name=name, parameters=parameters, installed=installed_models(context.paths.models))


def run_agent(
    context: Context,
    request: Request,
    mounts: Sequence[Mount] = (),
    *,
    rpc: RpcServer | None = None,
    model: ModelChoice | None = None,
    view: ProjectView | None = None,
    server: ServerSocket | None = None,
    stdin: int = 0,
    sees_private_index: bool = True,
) -> int:
    """Run the request in the agent's container, on the user's terminal, and return its exit status."""
    if (rpc or server) and sees_private_index:  # it serves a model, whose commands must not read that index
        refuse_visible_private_index(context)
    terminal = TerminalModes()
    start = StartAgent(request=request, model=model, view=view, server=server)
    agent = start_agent(context, start, mounts, rpc, (stdin, 1, 2), sees_private_index)
    for number in (signal.SIGINT, *ending_signals()):
        signal.signal(number, lambda received, _: agent.signal(received))
    try:
        with suspended_together(agent.process.pid, terminal):
            status = agent.wait()
    finally:
        agent.close()
    log.info("The agent's container ended with status %d", status)
    if death := describe_fatal_signal(status):
        terminal.restore()
        tell(f"ofa's container {death}. What it had saved is kept: run the command again, or a chat with --resume.")
    return status


def start_agent(
    context: Context,
    start: StartAgent,
    mounts: Sequence[Mount],
    rpc: RpcServer | None,
    streams: Streams,
    sees_private_index: bool,
) -> Container:
    """Start the agent's container. It also gets the site's files, read-only, and a few of the user's variables."""
    paths = context.paths
    site_files = [paths.site_toml, paths.user_config / "settings.toml", paths.vectordb]
    site_files += [paths.root / "prompts", paths.root / "AGENTS.md"]
    if sees_private_index:
        site_files.append(paths.private_vectordb)
    unbound = [path for path in site_files if not any(within(path, mount.target) for mount in mounts)]
    mounts = [*mounts, *(Mount(path.resolve(), path) for path in unbound if path.exists())]
    environment = {
        name: value
        for name, value in context.environ.items()
        if name.startswith(_PASSED_PREFIXES) or name.upper() in _PASSED
    }
    environment.update(paths.as_environment())
    if bundle := certificates.ca_bundle(context.environ):
        environment["SSL_CERT_FILE"] = certificates.CONTAINER_PATH
        mounts.append(Mount(bundle, Path(certificates.CONTAINER_PATH)))
    start = start.replace(environment=environment, log_fd=log_descriptor(), rpc_fd=rpc and rpc.agent_socket.fileno())
    inherited = (start.log_fd, start.rpc_fd, start.server.socket_fd if start.server else None)
    agent = Container(
        context,
        "ofa.app.main",
        mounts,
        start,
        network=True,
        streams=streams,
        descriptors=[descriptor for descriptor in inherited if descriptor is not None],
        keep_terminal=start.server is None,
    )
    # Our copies would keep these open once the agent has ended.
    if rpc:
        rpc.agent_socket.close()
    if start.server:
        os.close(start.server.socket_fd)
    return agent
