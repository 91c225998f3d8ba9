"""Commands that run in the agent's container: what each of them gets to see."""

from __future__ import annotations

import argparse
import os
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from ofa.config.collections import load_collections
from ofa.config.models import choose_model, installed_models, list_models, model_parameters
from ofa.config.paths import within
from ofa.errors import ConfigError, tell
from ofa.host.keeper_client import MODEL_SOCKET
from ofa.host.plan import keeper_folder
from ofa.host.services import Services, autorun_notices
from ofa.sandbox.container import Container
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.wire import in_background

_PASSED_PREFIXES = ("OFA_", "HF_", "SLURMD_", "SLURM_CPUS_", "PROMPT_TOOLKIT_")
_PASSED = ("TERM", "COLORTERM", "NO_COLOR", "TZ", "USER", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_CERTIFICATES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)
_AGENT_MODEL_FOLDER = Path("/var/model")
_AGENT_STATE = Path("/var/state")


def chat(arguments: argparse.Namespace) -> int:
    context = Context(os.environ, read_only=arguments.approve == "read-only")
    if arguments.list_models:
        return list_models(context.paths.models)
    # Whatever can be wrong is found before anything is allocated.
    context.apptainer()
    context.image()
    model = choose_model(arguments.model, context.settings.model, context.paths.models)
    parameters = model_parameters(model, context.environ)
    model_socket = keeper_folder(context) / MODEL_SOCKET
    model_socket.parent.mkdir(exist_ok=True)
    mounts = [
        *context.mounts(),
        Mount(model_socket.parent, _AGENT_MODEL_FOLDER),
        Mount(context.project_state("agent"), _AGENT_STATE, writable=True),
    ]
    for notice in (*context.view.notices, *autorun_notices(context)):
        tell(notice)
    view = context.view
    session: dict[str, object] = {
        "model": model,
        "parameters": parameters,
        "model_socket": str(_AGENT_MODEL_FOLDER / model_socket.name),
        "state": str(_AGENT_STATE),
        "project": view.project and str(view.project),
        "folders": {str(folder.target): folder.writable for folder in view.folders},
    }
    services = Services(context, arguments.local)
    requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    in_background(services.serve, requests)
    try:
        session["requests"] = theirs.fileno()
        return _run_agent(context, arguments.argv, mounts, session=session, shared=[theirs])
    finally:
        theirs.close()
        services.finish()
        for notice in autorun_notices(context):
            tell(notice)


def search(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    if arguments.batch in (None, Path("-")):
        return _run_agent(context, arguments.argv, [])
    with arguments.batch.open("rb") as questions:
        return _run_agent(context, [*arguments.argv, "--batch=-"], [], stdin=questions.fileno())


def index(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    config = (arguments.config or context.paths.root / "collections.toml").resolve()
    sources = [path for path in load_collections(config).paths() if path.exists()]
    mounts = [Mount(path.resolve(), path) for path in (config, *sources)]
    mounts.append(_writable(context.paths.vectordb, "OFA_VECTORDB"))
    return _run_agent(context, [*arguments.argv, f"--config={config}"], mounts)


def models(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    argv, mounts = list(arguments.argv), []
    if arguments.action == "setup":
        from ofa.host.hardware import model_memory_gb

        default = context.settings.model.default
        installed = installed_models(context.paths.models)
        if context.settings.model.endpoint or (default in installed if default else installed):
            return 0
        argv.append(f"--memory-gb={arguments.memory_gb or model_memory_gb(context)}")
    elif os.path.exists(arguments.name):
        given = Path(os.path.abspath(arguments.name))
        # A Hugging Face cache holds links to files elsewhere, so each file is bound by itself.
        files = [path for path in given.iterdir() if path.is_file()] if given.is_dir() else [given]
        argv, mounts = ["models", "pull", str(given)], [Mount(path.resolve(), path) for path in files]
    return _run_agent(context, argv, [*mounts, _writable(context.paths.models, "OLLAMA_MODELS")])


def _writable(folder: Path, variable: str) -> Mount:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"Cannot make {folder}: {error.strerror}. Set {variable} to a folder of your own."
        ) from None
    if not os.access(folder, os.W_OK):
        raise ConfigError(
            f"You cannot write to {folder}. Ask its owner, or set {variable} to a folder of your own."
        )
    return Mount.in_place(folder, writable=True)


def _run_agent(
    context: Context,
    argv: Sequence[str],
    mounts: Sequence[Mount],
    session: object = None,
    shared: Sequence[socket.socket] = (),
    stdin: int = 0,
) -> int:
    paths = context.paths
    site_files = [paths.site_toml, paths.user_config / "settings.toml", paths.vectordb]
    site_files += [paths.root / "prompts", paths.root / "AGENTS.md"]
    unbound = [path for path in site_files if not any(within(path, mount.target) for mount in mounts)]
    mounts = [*mounts, *(Mount(path.resolve(), path) for path in unbound if path.exists())]
    environment = {
        name: value
        for name, value in context.environ.items()
        if name.startswith(_PASSED_PREFIXES) or name.upper() in _PASSED
    }
    environment.update(paths.as_environment())
    # The host's authorities, since a site's proxy or inference service may have its own.
    for bundle in filter(os.path.isfile, [context.environ.get("SSL_CERT_FILE", ""), *_CERTIFICATES]):
        environment["SSL_CERT_FILE"] = "/var/certificates.pem"
        mounts.append(Mount(Path(bundle).resolve(), Path(environment["SSL_CERT_FILE"])))
        break
    setup = {"argv": list(argv), "environment": environment, "session": session}
    agent = Container(
        context,
        "ofa.image.launched",
        mounts,
        setup,
        network=True,
        streams=(stdin, 1, 2),
        shared=shared,
        keep_terminal=True,
    )
    for connection in shared:
        connection.close()
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # the agent is a process 1, which cannot be suspended
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: agent.signal(received))
    try:
        return agent.wait()
    finally:
        agent.close()
