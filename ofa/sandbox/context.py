"""Everything that host code needs to know about one run."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.config.paths import Paths, within
from ofa.config.site import load_settings
from ofa.errors import ConfigError, SandboxError
from ofa.sandbox.modules import LOADED_MARK, search_paths_with
from ofa.sandbox.mounts import Mount, link_within
from ofa.sandbox.view import find_view

BINDS_FILE = "binds.json"
_PATH_VARIABLES = (
    "OFA_ROOT",
    "OFA_IMAGE",
    "OFA_SITE_TOML",
    "OFA_SCRATCH",
    "OFA_MODELS_JSON",
    "OFA_APPTAINER",
    "OFA_VECTORDB",
    "OLLAMA_MODELS",
    "SLURM_CONF",
)
_PREFIX_PARTS = ("bin", "etc", "lib", "libexec", "modulefiles", "prompts", "vectordb", "versions")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


class Context:
    def __init__(
        self,
        environ: Mapping[str, str],
        folder: Path | None = None,
        read_only: bool = False,
        with_remembered_binds: bool = True,
    ) -> None:
        try:
            self.folder = folder or Path.cwd()
        except FileNotFoundError:
            raise ConfigError("The current folder no longer exists. Change to one that does.") from None
        self.paths = Paths.find(environ)
        self.settings = load_settings(self.paths, environ)
        # The folder of one version: python/, and libexec/apptainer, a link to the Apptainer that installed it.
        own = Path(sys.prefix).parent
        self.install = own if own.parent.name == "versions" else (self.paths.root / "current").resolve()
        named = {name: self.folder / environ[name] for name in _PATH_VARIABLES if environ.get(name)}
        self.protected = self._protected_paths(list(named.values()))
        self.read_only = read_only
        binds = remembered_binds(self.paths, self.folder) if with_remembered_binds else []
        self.view = find_view(self.folder, self.paths, self.settings, environ, self.protected, read_only, binds)
        for name, path in named.items():
            link = link_within(path, self.view.writable_sources())
            if link and not self._is_protected(link):
                raise SandboxError(
                    f"{name} passes through {link}, which the assistant could redirect. Use the real path."
                )
        self.environ = {**environ, **{name: self._trusted(environ[name]) for name in _SEARCH_PATHS if name in environ}}
        self.environ.update({name: str(path) for name, path in named.items()})
        self.environ["PATH"] = ":".join(filter(None, [self.environ.get("PATH"), os.defpath]))
        if self.settings.modules.load and LOADED_MARK not in environ:
            trusted = {**self.environ, "MODULEPATH": self._trusted(environ.get("MODULEPATH", ""))}
            loaded = search_paths_with(self.settings.modules.load, trusted)
            self.environ.update({name: self._trusted(path) for name, path in loaded.items()}, **{LOADED_MARK: "1"})

    def _protected_paths(self, named: list[Path]) -> list[Path]:
        paths = self.paths
        prefixes = [paths.root]
        if (self.install / "libexec/apptainer").exists():
            prefixes += [self.install.parents[1], (self.install / "libexec/apptainer").resolve().parents[1]]
        own = [prefix / part for prefix in prefixes for part in _PREFIX_PARTS]
        own += [paths.image, paths.models, paths.user_config, Path(sys.prefix), Path(__file__).parents[1]]
        own += [path for path in named if path.resolve() not in (paths.root, paths.scratch)]
        # A prefix such as ~ or /projects/ours may also hold projects, which must stay writable.
        own += [prefix for prefix in prefixes if prefix not in self.folder.parents]
        own += map(Path, self.settings.site.protected_roots)
        return list(dict.fromkeys(Path(os.path.realpath(path)) for path in own))

    def _is_protected(self, path: Path) -> bool:
        return any(within(path, protected) for protected in self.protected)

    def _trusted(self, search_path: str) -> str:
        """Without the entries that a workbench can write, such as an activated venv of the project."""
        writable = self.view.writable_sources() + ([self.view.project] if self.view.project else [])
        kept = []
        for entry in search_path.split(":"):
            real = Path(os.path.realpath(entry))
            exposed = any(within(real, folder) for folder in writable) or link_within(Path(entry), writable)
            if entry.startswith("/") and (not exposed or self._is_protected(Path(entry))):
                kept.append(entry)
        return ":".join(kept)

    def find_program(self, name: str) -> str | None:
        return shutil.which(name, path=self.environ["PATH"])

    def apptainer(self) -> Path:
        named = self.environ.get("OFA_APPTAINER")
        installed, on_path = [str(self.install / "libexec/apptainer")], ["apptainer", "singularity"]
        usual = on_path + installed if self.settings.modules.load else installed + on_path
        for candidate in [named] if named else usual:
            if found := self.find_program(candidate):
                return Path(os.path.realpath(found))
        raise SandboxError(
            f"Apptainer was not found{f' at {named}' if named else ''}. Put it on PATH "
            "(often `module load apptainer`), or set OFA_APPTAINER to the program."
        )

    def image(self) -> Path:
        if not self.paths.image.exists():
            raise SandboxError(
                f"There is no image at {self.paths.image}. Run `ofa install PREFIX --image SIF`, or `ofa build`."
            )
        return self.paths.image

    def mounts(self, unprotected: Sequence[str] = ()) -> list[Mount]:
        if any(within(self.paths.user_config, source) for source in self.view.writable_sources()):
            self.paths.user_config.mkdir(parents=True, exist_ok=True)  # or a workbench could create it
        return self.view.mounts(self.protected, unprotected)

    def project_state(self, *names: str) -> Path:
        return self.paths.state_folder("projects", _key(self.view.project), *names)


def remembered_binds(paths: Paths, project: Path) -> list[Mount]:
    """Those of `ofa bind`."""
    try:
        entries = json.loads((paths.state / "projects" / _key(project) / BINDS_FILE).read_text())
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [Mount.in_place(Path(path), writable) for path, writable in entries.items()]


def _key(project: Path | None) -> str:
    return hashlib.sha256(os.fsencode(project or "")).hexdigest()[:16]
