"""The settings, paths and mounts of one run, which all host code starts from.

The host runs unconfined, so it must never run or obey a file that a workbench can write. This module therefore keeps
ofa's own files read-only, drops the writable folders from PATH and its like, and refuses a path setting that passes
through a link that a workbench could redirect.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.common.errors import ConfigError, SandboxError, suppress
from ofa.common.state_files import read_state
from ofa.config.paths import Paths, expand_scratch, within
from ofa.config.settings import load_settings
from ofa.sandbox.autorun.find import Autorun, find_autorun
from ofa.sandbox.modules import LOADED_MARK, search_paths_with
from ofa.sandbox.mounts import Mount, first_link_within
from ofa.sandbox.policy import container_paths, find_view

_SEARCH_CACHE_SECONDS = 0.5  # so that one start searches once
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
    """One run's settings and paths, its view of the user's folders, and an environment that is safe for the host."""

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
        # This version's folder. It holds python/, and libexec/apptainer, a link to the Apptainer that installed it.
        own = Path(sys.prefix).parent
        self.install = own if own.parent.name == "versions" else (self.paths.root / "current").resolve()
        named = {name: self.folder / environ[name] for name in _PATH_VARIABLES if environ.get(name)}
        if site_scratch := expand_scratch(self.settings.site.scratch, environ):
            named.setdefault("OFA_SCRATCH", site_scratch)
        self.protected = self._protected_paths(list(named.values()))
        self.read_only = read_only
        binds = remembered_binds(self.paths, self.folder) if with_remembered_binds else []
        self.view = find_view(self.folder, self.paths, self.settings, environ, self.protected, read_only, binds or [])
        if binds is None:
            self.view.notices.append(damaged_binds_notice(self.paths, self.folder))
        self._last_search: tuple[float, Autorun] | None = None
        for name, path in named.items():
            link = first_link_within(path, self.view.writable_sources())
            if link and not self._is_protected(link):
                raise SandboxError(
                    f"{name} passes through {link}, which the assistant could redirect. Use the real path."
                )
        self.environ = {
            **environ,
            **{name: self._without_writable_entries(environ[name]) for name in _SEARCH_PATHS if name in environ},
        }
        self.environ.update({name: str(path) for name, path in named.items()})
        self.environ["PATH"] = ":".join(filter(None, [self.environ.get("PATH"), os.defpath]))
        if self.settings.modules.load and LOADED_MARK not in environ:
            trusted = {**self.environ, "MODULEPATH": self._without_writable_entries(environ.get("MODULEPATH", ""))}
            loaded = search_paths_with(self.settings.modules.load, trusted)
            self.environ.update(
                {name: self._without_writable_entries(path) for name, path in loaded.items()}, **{LOADED_MARK: "1"}
            )

    def _protected_paths(self, named: list[Path]) -> list[Path]:
        """Return ofa's own files and the site's protected folders, which stay read-only within any bind."""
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

    def _without_writable_entries(self, search_path: str) -> str:
        """Return a search path without the entries that a workbench can write, such as the project's activated venv."""
        writable = self.view.writable_sources() + ([self.view.project] if self.view.project else [])
        kept = []
        for entry in search_path.split(":"):
            real = Path(os.path.realpath(entry))
            exposed = any(within(real, folder) for folder in writable) or first_link_within(Path(entry), writable)
            if entry.startswith("/") and (not exposed or self._is_protected(Path(entry))):
                kept.append(entry)
        return ":".join(kept)

    def find_program(self, name: str) -> str | None:
        """Find a program on PATH, outside every folder that a workbench can write."""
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

    def autorun(self, refresh: bool = False) -> Autorun:
        """Return the files in the writable folders that the user's other tools run unasked."""
        if refresh or not self._last_search or time.monotonic() - self._last_search[0] > _SEARCH_CACHE_SECONDS:
            records = self.paths.state / "searches"
            found = find_autorun(
                self.view.writable_sources(), self.paths, self.environ, lambda top: records / f"{project_key(top)}.json"
            )
            self._last_search = time.monotonic(), found
        return self._last_search[1]

    def granted_git_folders(self) -> list[Path]:
        """Return the git folders that the git grant may make writable: those that nothing else protects."""
        autorun = self.autorun()
        fixed = self.view.read_only_mounts([*self.view.policy.read_only, *self.view.policy.hidden, *autorun.run_by_git])
        return [path for path in autorun.git_folders if not any(within(path, mount.source) for mount in fixed)]

    def mounts(self, granted: Sequence[Mount] = ()) -> list[Mount]:
        """Return the bound folders, and the mounts that protect parts of them. `granted` comes from the git grant."""
        view, autorun = self.view, self.autorun()
        if any(within(self.paths.user_config, source) for source in view.writable_sources()):
            self.paths.user_config.mkdir(parents=True, exist_ok=True)  # otherwise a workbench could create it
        writable = {mount.source for mount in granted if mount.writable}
        # A link cannot be mounted over, so protect its target, if the container sees that at all.
        named = [Path(os.path.realpath(path)) for path in autorun.named]
        fixed = [*view.policy.read_only, *autorun.run_by_git, *(set(autorun.git_folders) - set(named) - writable)]
        read_only = view.read_only_mounts([*fixed, *(path for path in named if path not in writable)])
        masks = self.masks(view.policy.hidden, view.folders)
        pinned = view.pinned_parents(
            [*fixed, *view.policy.hidden], [mount.source for mount in (*read_only, *granted) if not mount.writable]
        )
        unmasked = [mount for mount in read_only if not any(within(mount.target, mask.target) for mask in masks)]
        return [*view.folders, *masks, *pinned, *unmasked, *granted]

    def masks(self, hidden: Sequence[Path], trees: Sequence[Mount]) -> list[Mount]:
        """Return mounts that put an empty folder or file over each hidden path that the trees would show."""
        conversations = Path(os.path.realpath(self.paths.conversations))
        masks: list[Mount] = []
        for path, target in container_paths(sorted(hidden), trees):
            if path == conversations:  # otherwise a later chat would make it, unmasked
                with suppress(OSError):
                    path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.path.exists(path) and not any(within(target, mask.target) for mask in masks):
                empty = self.paths.state_folder("root", "empty")
                if not path.is_dir():
                    empty = self.paths.state_folder("generated") / "empty"
                    empty.touch()
                masks.append(Mount(empty, target))
        return masks

    def project_state(self, *names: str) -> Path:
        """Return a folder of this project's state, made if need be."""
        return self.paths.state_folder("projects", project_key(self.view.project), *names)


def binds_file(paths: Paths, project: Path) -> Path:
    """Return the file in which `ofa bind` keeps a project's extra folders."""
    return paths.state / "projects" / project_key(project) / "binds.json"


def remembered_binds(paths: Paths, project: Path) -> list[Mount] | None:
    """Return the folders that `ofa bind` has added, or None if their file is damaged."""
    entries = read_state(binds_file(paths, project), {str: bool})
    if entries is None or not all(map(os.path.isabs, entries)):
        return None if os.path.exists(binds_file(paths, project)) else []
    return [Mount.in_place(Path(path), writable) for path, writable in entries.items()]


def damaged_binds_notice(paths: Paths, project: Path) -> str:
    return (
        f"This project's list of bound folders, {binds_file(paths, project)}, is damaged, so none of them is bound. "
        "`ofa bind DIR` starts a new list."
    )


def project_key(project: Path | None) -> str:
    """Return the name under which a project's state is kept."""
    return hashlib.sha256(os.fsencode(project or "")).hexdigest()[:16]
