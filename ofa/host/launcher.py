"""Running a command of ofa's in the agent's container."""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import ConfigError, tell
from ofa.config.paths import within
from ofa.host import certificates
from ofa.host.terminal import TerminalModes, suspended_together
from ofa.listener.registry import ending_signals
from ofa.sandbox.container import Container, Streams, describe_fatal_signal
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount

_PASSED_PREFIXES = ("OFA_", "HF_", "SLURMD_", "SLURM_CPUS_", "PROMPT_TOOLKIT_")
_PASSED = ("TERM", "COLORTERM", "NO_COLOR", "TZ", "USER", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def writable_mount(folder: Path, variable: str) -> Mount:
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


def run_agent(
    context: Context,
    argv: Sequence[str],
    mounts: Sequence[Mount],
    session: object = None,
    shared: Sequence[socket.socket] = (),
    stdin: int = 0,
    private: bool = True,
    keep_terminal: bool = True,
) -> int:
    if session and private:  # it can ask for a workbench
        refuse_visible_private_index(context)
    terminal = TerminalModes()
    agent = start_agent(
        context, argv, mounts, session, shared, (stdin, 1, 2), private=private, keep_terminal=keep_terminal
    )
    for number in (signal.SIGINT, *ending_signals()):
        signal.signal(number, lambda received, _: agent.signal(received))
    try:
        with suspended_together(agent.process.pid, terminal):
            status = agent.wait()
    finally:
        agent.close()
    if death := describe_fatal_signal(status):
        terminal.restore()
        tell(f"ofa's container {death}. What it had saved is kept: run the command again, or a chat with --resume.")
    return status


def start_agent(
    context: Context,
    argv: Sequence[str],
    mounts: Sequence[Mount],
    session: object,
    shared: Sequence[socket.socket],
    streams: Streams,
    *,
    private: bool,
    keep_terminal: bool,
) -> Container:
    """`private` is whether it sees the user's private index."""
    paths = context.paths
    site_files = [paths.site_toml, paths.user_config / "settings.toml", paths.vectordb]
    site_files += [paths.root / "prompts", paths.root / "AGENTS.md", *[paths.private_vectordb] * private]
    unbound = [path for path in site_files if not any(within(path, mount.target) for mount in mounts)]
    mounts = [*mounts, *(Mount(path.resolve(), path) for path in unbound if path.exists())]
    environment = {
        name: value
        for name, value in context.environ.items()
        if name.startswith(_PASSED_PREFIXES) or name.upper() in _PASSED
    }
    environment.update(paths.as_environment())
    if bundle := certificates.authorities(context.environ):
        environment["SSL_CERT_FILE"] = certificates.IN_A_CONTAINER
        mounts.append(Mount(bundle, Path(certificates.IN_A_CONTAINER)))
    setup = {"argv": list(argv), "environment": environment, "session": session}
    agent = Container(
        context,
        "ofa.app.main",
        mounts,
        setup,
        network=True,
        streams=streams,
        shared=shared,
        keep_terminal=keep_terminal,
    )
    for connection in shared:
        connection.close()
    return agent
