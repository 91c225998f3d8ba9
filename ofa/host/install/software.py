"""Finding the folders that hold the site's software, from its module system."""

from __future__ import annotations

import itertools
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from ofa.common.errors import suppress
from ofa.config.paths import within
from ofa.sandbox.context import Context
from ofa.sandbox.host_software import SYSTEM_FOLDERS
from ofa.sandbox.mounts import Mount

_MAX_MODULEFILES, _MAX_BYTES = 3000, 16384
_TREE_NAME = re.compile(r"(?i)app[sl]?|applications|sw|soft|software|n?opt|packages|pkgs?|spack|easybuild")
_PACKAGE_PARTS = ("bin", "lib", "lib64")


def software_trees(context: Context) -> list[str]:
    """Guess the folders that a workbench needs, besides the system's own, for `module load` to work."""

    def may_bind(folder: Path) -> bool:
        return not context.view.policy.refusal(Mount.in_place(folder))

    entries = [context.environ["MODULESHOME"], *context.environ.get("MODULEPATH", "").split(":")]
    module_folders = [Path(entry) for entry in entries if os.path.isabs(entry)]
    trees = set()
    # Software usually lies beside its modulefiles, so /apps/modules/all gives /apps.
    for folder in _with_real_paths(module_folders):
        named = [part for part in (*folder.parents, folder) if re.search("module|lmod", part.name, re.IGNORECASE)]
        tree = min(named, default=folder, key=lambda part: len(part.parts))
        trees.add(tree.parent if named and may_bind(tree.parent) else tree)
    # Other folders may hold people's data, so a package is widened only to a folder that is named for software.
    public = [folder for folder in module_folders if _is_public(folder) and not within(folder, context.paths.home)]
    for package in _with_real_paths(list(_packages_named_in(public))):
        wider = (part for part in reversed(package.parents) if _TREE_NAME.fullmatch(part.name) and may_bind(part))
        trees.add(next(wider, package))
    trees = {tree for tree in trees if _is_public(tree) and may_bind(tree)}
    covered = [*map(Path, SYSTEM_FOLDERS), context.paths.home]
    return sorted(
        str(tree) for tree in trees if trees.isdisjoint(tree.parents) and not any(within(tree, top) for top in covered)
    )


def _packages_named_in(module_folders: Sequence[Path]) -> set[Path]:
    """Return the folders with a bin or a lib that the modulefiles name. They are read as text, and never run."""
    files = (Path(top, name) for folder in module_folders for top, _, names in os.walk(folder) for name in names)
    named: set[str] = set()
    for file in itertools.islice(filter(os.path.isfile, files), _MAX_MODULEFILES):
        with suppress(OSError), file.open(errors="replace") as text:
            code = re.sub(r"(?m)^\s*(#|--).*", "", text.read(_MAX_BYTES))
            named.update(re.findall(r"(?<![\w/.})$-])(?:/[\w+@-][\w.+@-]*)+", code))
    prefixes = {path.parent if path.name in _PACKAGE_PARTS else path for path in map(Path, named)}
    return {prefix for prefix in prefixes if any(os.path.isdir(prefix / part) for part in _PACKAGE_PARTS)}


def _with_real_paths(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from {folder, Path(os.path.realpath(folder))}


def _is_public(folder: Path) -> bool:
    return os.path.isdir(folder) and all(part.stat().st_mode & stat.S_IXOTH for part in (folder, *folder.parents))
