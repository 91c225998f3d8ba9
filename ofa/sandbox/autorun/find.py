"""Files that the user's other tools run unasked, and that a workbench therefore may not change."""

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
    named: list[Path]  # .git, .envrc and the like, and bare repositories
    git_folders: list[Path]  # this and the next have links resolved
    run_by_git: list[Path]  # hooks, settings and programs outside those
    partly_searched: list[Path]


def find_autorun(
    writable: Sequence[Path], paths: Paths, environ: Mapping[str, str], record: Callable[[Path], Path | None]
) -> Autorun:
    """Hooks' folders and included settings that are missing are made, empty, or a workbench could make them."""
    searches = {top: search(top, record(top)) for top in writable}
    named = [path for each in searches.values() for path in each.found]
    above = [parent / ".git" for top in writable for parent in top.parents if os.path.lexists(parent / ".git")]
    user_settings = [paths.home / ".gitconfig", paths.user_config.parent / "git/config", Path("/etc/gitconfig")]
    user_settings += [Path(name) for name in [environ.get("GIT_CONFIG_GLOBAL")] if name]

    def in_reach(candidates: Sequence[Path]) -> list[Path]:
        return [path for path in candidates if any(within(path, top) for top in writable)]

    git_folders, run_by_git = [], []
    markers = [path for path in (*named, *above) if path.name == ".git" or path.name not in AUTORUN_NAMES]
    for marker in dict.fromkeys(markers):
        repository = read_repository(marker, paths.home, user_settings)
        git_folders += in_reach(repository.git_folders)
        run_by_git += in_reach([*repository.run_folders, *repository.settings_files, *repository.programs])
        for path in in_reach([*repository.run_folders, *repository.settings_files]):
            _make(path, is_folder=path in repository.run_folders)
    partly_searched = [top for top, each in searches.items() if not each.is_whole]
    return Autorun(named, [*dict.fromkeys(git_folders)], [*dict.fromkeys(run_by_git)], partly_searched)


def _make(path: Path, is_folder: bool) -> None:
    """By descriptors, since a running command could put a link on the way."""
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
