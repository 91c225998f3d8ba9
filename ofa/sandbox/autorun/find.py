"""Collecting the files that the user's other tools run unasked, which a workbench therefore may not change."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import suppress
from ofa.config.paths import AUTORUN_NAMES, Paths, within
from ofa.sandbox.autorun.repositories import read_repository
from ofa.sandbox.autorun.search import search


class Autorun(NamedTuple):
    """The auto-run files in the writable folders."""

    named: list[Path]  # .git, .envrc and the like, and bare repositories
    git_folders: list[Path]  # with links resolved
    run_by_git: list[Path]  # hooks, settings and programs outside the git folders, with links resolved
    partly_searched: list[Path]  # writable folders that are too large to have been searched to the end yet


def find_autorun(
    writable: Sequence[Path], paths: Paths, environ: Mapping[str, str], record: Callable[[Path], Path | None]
) -> Autorun:
    """Search the writable folders. `record` gives the file in which an unfinished search of one is saved.

    Hook folders and included settings that git names but that are missing are created empty, since otherwise a
    workbench could create them.
    """
    searches = {top: search(top, record(top)) for top in writable}
    named = [path for result in searches.values() for path in result.found]
    above = [parent / ".git" for top in writable for parent in top.parents if os.path.lexists(parent / ".git")]
    user_settings = [paths.home / ".gitconfig", paths.user_config.parent / "git/config", Path("/etc/gitconfig")]
    user_settings += [Path(name) for name in [environ.get("GIT_CONFIG_GLOBAL")] if name]

    def in_writable(candidates: Sequence[Path]) -> list[Path]:
        return [path for path in candidates if any(within(path, top) for top in writable)]

    git_folders, run_by_git = [], []
    markers = [path for path in (*named, *above) if path.name == ".git" or path.name not in AUTORUN_NAMES]
    for marker in dict.fromkeys(markers):
        repository = read_repository(marker, paths.home, user_settings)
        git_folders += in_writable(repository.git_folders)
        run_by_git += in_writable([*repository.run_folders, *repository.settings_files, *repository.programs])
        for path in in_writable([*repository.run_folders, *repository.settings_files]):
            _create_empty(path, is_folder=path in repository.run_folders)
    partly_searched = [top for top, result in searches.items() if not result.is_complete]
    return Autorun(named, [*dict.fromkeys(git_folders)], [*dict.fromkeys(run_by_git)], partly_searched)


def _create_empty(path: Path, is_folder: bool) -> None:
    """Create a missing file or folder without following links, since a running command could put one on the way."""
    if os.path.lexists(path):
        return
    with suppress(OSError), contextlib.ExitStack() as opened:
        folder = None
        for name in path.parts if is_folder else path.parts[:-1]:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        if not is_folder:
            os.close(os.open(path.name, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))
