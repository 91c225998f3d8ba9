"""A chat under `apptainer run`: a model of its own, file tools, and no commands."""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ofa.app.environment import Environment
from ofa.common.errors import ConfigError, ModelError, tell
from ofa.common.ipc import accept_forever, in_background, listen
from ofa.common.log import log_relayed
from ofa.common.once import once
from ofa.common.protocol import ModelChoice, ModelStatus, ProjectView, StartWorker, WorkerInfo
from ofa.common.struct import encode
from ofa.common.tunnel import Tunnel, read_greeting
from ofa.config.models import choose_model, installed_models, model_parameters
from ofa.config.paths import Paths
from ofa.config.settings import SandboxSettings, Settings
from ofa.model.connection import ModelConnection
from ofa.sandbox.autorun.find import find_autorun
from ofa.sandbox.context import project_key
from ofa.sandbox.gpu import gpu_flag, worker_variables
from ofa.sandbox.policy import container_paths, find_view
from ofa.storage.conversations import make_persistent_folder, rebalance_chats
from ofa.storage.trash.history import UndoHistory
from ofa.storage.trash.store import Trash, trash_roots


def standalone_model(paths: Paths, settings: Settings, requested: str | None) -> ModelConnection:
    """Return a model that runs as our own child. Print the command line that is needed to see the GPU or weights."""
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
    name = choose_model(requested, settings.model, paths.models)
    choice = ModelChoice(
        name=name, parameters=model_parameters(name, os.environ), installed=installed_models(paths.models)
    )
    return _ChildWorker(choice, paths.models)


class StandaloneEnvironment(Environment):
    """The current folder, for the file tools. It keeps the trash itself, which then records only edits."""

    def __init__(self, paths: Paths, settings: Settings, read_only: bool) -> None:
        project, folders = _bound_folders(paths, settings, read_only)
        state, conversations = _state_folders(paths, project)
        super().__init__(
            ProjectView(
                project=project, folders=folders, state=state, conversations=conversations, covers_commands=True
            )
        )
        self._history = once(lambda: self._open_history(paths, settings))

    def call_history(self, method: str, *arguments: Any) -> Any:
        return self._history().call(method, *arguments)

    def _open_history(self, paths: Paths, settings: Settings) -> UndoHistory:
        home, scratch = trash_roots(paths)
        places = [home, scratch if self.state.is_relative_to(paths.state) else self.state / "trash"]
        folders = [folder for folder, writable in self.folders.items() if writable]
        protected = [folder for folder, writable in self.folders.items() if not writable]
        # A link cannot cross Apptainer's binds, and what an edit touches is small enough to copy.
        trash = Trash(places, project_key(self.project), folders, settings.trash, protected, has_side_places=False)
        history = UndoHistory(trash, {}, self.conversations.scratch)
        atexit.register(history.close)
        return history


def _bound_folders(paths: Paths, settings: Settings, read_only: bool) -> tuple[Path | None, dict[str, bool]]:
    """Return the project, and whether the tools may write each folder, by the launcher's own policy."""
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
    folders = {mount.target: mount.writable for mount in view.folders}
    autorun = find_autorun(view.writable_sources(), paths, os.environ, lambda _: None)
    fixed = [*view.policy.read_only, *autorun.git_folders, *autorun.run_by_git]
    folders.update({path: False for path in fixed if view.project and path.is_relative_to(view.project)})
    return view.project, {str(path): writable for path, writable in folders.items()}


def _state_folders(paths: Paths, project: Path | None) -> tuple[Path, Path | None]:
    """Return the folders that the launcher would bind, so that a chat can be resumed either way."""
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
    return state, lasting


class _ChildWorker(ModelConnection):
    """The same worker that the model daemon starts, here as a child."""

    def __init__(self, choice: ModelChoice, weights: Path) -> None:
        self._weights = weights
        self._folder = tempfile.TemporaryDirectory(prefix="ofa-")
        self._starting = threading.Lock()
        self._worker: WorkerInfo | None = None
        super().__init__(choice, f"{self._folder.name}/model.sock")

    def _start(self) -> Iterator[ModelStatus]:
        with self._starting:
            if self._worker is None:
                yield ModelStatus(state="starting")
                self._worker = self._spawn()
        yield ModelStatus(state="ready", worker=self._worker)

    def _spawn(self) -> WorkerInfo:
        start = StartWorker(environment=worker_variables(os.environ, self._weights), needs_private_network=True)
        argv = [sys.executable, "-I", "-m", "ofa.model.ollama.worker", encode(start)]
        pipe = subprocess.PIPE
        process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        assert process.stdin and process.stdout and process.stderr
        lines = (line.decode(errors="replace") for line in process.stderr)
        errors: list[str] = []
        reader = in_background(errors.extend, (line for line in lines if not log_relayed(line.rstrip())))
        worker = read_greeting(process.stdout)
        if worker is None:
            reader.join()
            raise ModelError("".join(errors).strip().removeprefix("ofa: "))
        atexit.register(process.wait)
        atexit.register(process.terminate)
        tunnel = Tunnel(process.stdout, process.stdin)
        in_background(tunnel.run)
        in_background(accept_forever, listen(self.socket_path), tunnel.carry)
        return worker
