"""A chat under `apptainer run`: a model of its own, file tools, and no commands."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ofa.app.launcher_client import Surroundings
from ofa.common.errors import ConfigError, ModelError, tell
from ofa.common.ipc import accept_forever, in_background, listen
from ofa.common.tunnel import Tunnel, read_greeting
from ofa.config.models import choose_model, installed_models, model_parameters
from ofa.config.paths import Paths
from ofa.config.settings import SandboxSettings, Settings
from ofa.sandbox.autorun.find import find_autorun
from ofa.sandbox.context import project_key
from ofa.sandbox.gpu import gpu_flag, worker_variables
from ofa.sandbox.policy import container_paths, find_view
from ofa.storage.conversations import ChatStore, chat_store, make_persistent_folder, rebalance_chats


def without_launcher(paths: Paths, settings: Settings, requested_model: str | None, read_only: bool) -> Surroundings:
    flag = gpu_flag()
    driver_missing = flag and not any(Path("/.singularity.d/libs").iterdir())
    if not settings.model.endpoint and (driver_missing or not paths.models.is_dir()):
        weights = paths.models if paths.models.is_dir() or "OLLAMA_MODELS" in os.environ else "WEIGHTS"
        line = " ".join(
            filter(None, ["apptainer run", flag, f"-B {weights} --env OLLAMA_MODELS={weights} {paths.image}"])
        )
        if not paths.models.is_dir():
            raise ModelError(f"No weights are visible at {paths.models}. Run: {line}")
        tell(f"The GPU's driver is not visible. To use it, run: {line}")
    model = choose_model(requested_model, settings.model, paths.models)
    protected = [
        paths.models,
        paths.user_config,
        paths.site_toml,
        paths.image,
        *map(Path, settings.site.protected_roots),
    ]
    view = find_view(Path.cwd(), paths, settings._replace(sandbox=SandboxSettings()), {}, protected, read_only)
    for path, _ in container_paths(view.policy.hidden, view.folders):  # only the launcher can cover it
        raise ConfigError(f"This folder holds {path}, which the model must not read. Start in a project's own folder.")
    for notice in view.notices:
        tell(notice)
    tell("No command can run without the launcher, which makes their sandbox. `unpack PREFIX` writes it.")
    worker = _ChildWorker(paths.models)
    folders = {mount.target: mount.writable for mount in view.folders}
    autorun = find_autorun(view.writable_sources(), paths, os.environ, lambda _: None)
    fixed = [*view.policy.read_only, *autorun.git_folders, *autorun.run_by_git]
    folders.update({path: False for path in fixed if view.project and path.is_relative_to(view.project)})
    parameters, installed = model_parameters(model, os.environ), installed_models(paths.models)
    return Surroundings(model, parameters, worker.socket, worker.states, folders, view.project, installed)


def own_state(paths: Paths, project: Path | None) -> tuple[Path, ChatStore]:
    """The folders that the launcher would bind, so that a chat can be resumed either way."""
    lasting = make_persistent_folder(paths, project_key(project), tell)
    try:
        state = paths.state_folder("projects", project_key(project), "agent")
        rebalance_chats(paths, tell)
    except ConfigError:
        lost = "Undo ends with this chat" if lasting else "This chat is not saved"
        tell(f"{lost}, since {paths.scratch} cannot be written. Add: -B {paths.scratch}")
        folder = tempfile.TemporaryDirectory(prefix="ofa-")
        atexit.register(folder.cleanup)
        state = Path(folder.name)
    return state, chat_store(state, lasting)


class _ChildWorker:
    """The same worker that the keeper starts, here as a child."""

    def __init__(self, weights: Path) -> None:
        self._weights = weights
        self._folder = tempfile.TemporaryDirectory(prefix="ofa-")
        self.socket = f"{self._folder.name}/model.sock"
        self._starting = threading.Lock()
        self._greeting: Mapping[str, Any] | None = None

    def states(self) -> Iterator[Mapping[str, Any]]:
        with self._starting:
            if self._greeting is None:
                yield {"state": "starting"}
                self._greeting = self._start()
        yield {"state": "ready", **self._greeting}

    def _start(self) -> Mapping[str, Any]:
        variables = json.dumps(worker_variables(os.environ, self._weights))
        command = [sys.executable, "-I", "-m", "ofa.model.ollama.worker", variables, "--private-network"]
        pipe = subprocess.PIPE
        worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        assert worker.stdin and worker.stdout and worker.stderr
        greeting = read_greeting(worker.stdout)
        if greeting is None:
            raise ModelError(worker.stderr.read().decode(errors="replace").strip().removeprefix("ofa: "))
        atexit.register(worker.wait)
        atexit.register(worker.terminate)
        tunnel = Tunnel(worker.stdout, worker.stdin)
        in_background(tunnel.run)
        in_background(accept_forever, listen(self.socket), tunnel.carry)
        return greeting
