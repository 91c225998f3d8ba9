"""The git grant, which makes a repository's history writable for one command that the user has approved.

Its hooks and settings stay read-only, so the command cannot make the user's own git run a program later.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from ofa.common.errors import SandboxError, suppress
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount

_FOLDERS = ("hooks", "modules", "worktrees")  # the last two hold more git folders, with settings of their own
# The placeholder for each missing file, since only what exists can be made read-only. `commondir` names the folder
# from which git takes its settings and hooks.
_FILES = {"config": b"", "config.worktree": b"# ofa\n", "commondir": b"././\n"}
_DATA_FOLDERS = ("objects", "lfs", "annex")
_REBASE_STEPS = "rebase-merge/git-rebase-todo"
_MAX_STEPS_BYTES = 16 << 20


@contextlib.contextmanager
def git_grant(context: Context, is_granted: bool) -> Iterator[list[Mount]]:
    """Yield the mounts that make the git folders writable, and afterwards undo what those mounts cannot prevent."""
    if not is_granted:
        yield []
        return
    with contextlib.ExitStack() as stack:
        lock = stack.enter_context((context.project_state() / "git-grant.lock").open("a+"))
        fcntl.flock(lock, fcntl.LOCK_SH)
        paths = _with_nested(context.granted_git_folders())
        folders = [
            stack.enter_context(contextlib.closing(_GitFolder(path))) for path in paths if os.access(path, os.W_OK)
        ]
        stack.callback(_remove_placeholders, folders, lock.fileno())
        mounts = []
        for folder in folders:
            mounts += [placed for mount in folder.protect() for placed in context.view.placements(mount)]
            stack.callback(folder.repair)
        yield mounts


def _remove_placeholders(folders: list[_GitFolder], lock: int) -> None:
    with suppress(BlockingIOError):  # another grant still needs them, and then removes them
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for folder in folders:
            folder.remove_placeholders()


def _with_nested(folders: list[Path]) -> list[Path]:
    """Return the git folders, with those of their submodules and linked work trees."""
    folders = list(folders)
    for folder in folders:  # the list grows during the loop
        for top in (folder / "modules", folder / "worktrees"):
            for place, subfolders, files in () if top.is_symlink() else os.walk(top):
                if "HEAD" in files and place != str(top):
                    folders.append(Path(place))
                    subfolders.clear()
    return list(dict.fromkeys(folders))


class _GitFolder:
    """A git folder, held by a descriptor, since the command can move it and leave a link in its place."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
        self._fd_path = Path(f"/proc/self/fd/{self._descriptor}")
        self._links: dict[str, str] = {}
        self._steps = b""

    def close(self) -> None:
        os.close(self._descriptor)

    def protect(self) -> list[Mount]:
        """Return mounts that make the folder writable and its hooks and settings read-only."""
        if self._fd_path.readlink() != self._path:
            raise SandboxError(f"{self._path} has become a link. Put the real folder back.")
        self._links, self._steps = self._find_links(), self._rebase_steps()
        for name in (name for name in (*_FOLDERS, *_FILES) if name not in self._links):
            entry = self._fd_path / name
            if name in _FOLDERS:
                entry.mkdir(exist_ok=True)
            else:
                with suppress(FileExistsError), entry.open("xb") as file:
                    file.write(_FILES[name])
        fixed = [self._path / name for name in (*_FOLDERS, *_FILES) if name not in self._links]
        return [Mount.in_place(self._path, writable=True), *map(Mount.in_place, fixed)]

    def repair(self) -> None:
        """Remove what no mount can prevent: new links, through which git would write, and a rebase's new commands."""
        links = self._find_links()
        for name in (name for name in links if links[name] != self._links.get(name)):
            (self._fd_path / name).unlink()
        for name in (name for name in (*_FOLDERS, *_FILES) if name in self._links):
            entry = self._fd_path / name
            if not entry.is_symlink():
                with suppress(FileNotFoundError):
                    entry.rename(f"{entry}.refused-{os.urandom(4).hex()}")
                entry.symlink_to(self._links[name])
        known, steps = set(self._steps.split(b"\n")), self._rebase_steps()
        kept = re.sub(rb"(?m)^[ \t]*(?:exec|x)\s.*", lambda step: step[0] if step[0] in known else b"", steps)
        if kept != steps or len(steps) == _MAX_STEPS_BYTES:
            (self._fd_path / _REBASE_STEPS).unlink()
            with (self._fd_path / _REBASE_STEPS).open("xb") as file:
                file.write(kept)

    def _find_links(self) -> dict[str, str]:
        """Return each link's target. Unlock any folder that a command has locked to hide its links."""
        links, folders = {}, [self._fd_path]
        for folder in folders:  # the list grows during the loop
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK) and folder.stat().st_uid == os.getuid():
                folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
            with suppress(PermissionError, FileNotFoundError), os.scandir(folder) as entries:
                for entry in entries:
                    name = os.path.relpath(entry.path, self._fd_path)
                    if entry.is_symlink():
                        links[name] = os.readlink(entry)
                    elif entry.is_dir() and name not in (*_FOLDERS, *_DATA_FOLDERS):
                        folders.append(Path(entry.path))
        return links

    def remove_placeholders(self) -> None:
        for name in ("modules", "worktrees"):
            with suppress(OSError):  # it is in use
                (self._fd_path / name).rmdir()
        for name, content in _FILES.items():
            entry = self._fd_path / name
            with suppress(OSError):
                if name not in self._links and entry.is_file() and entry.read_bytes() == content:
                    entry.unlink()

    def _rebase_steps(self) -> bytes:
        path = self._fd_path / _REBASE_STEPS
        if not os.path.isfile(path):
            return b""
        with path.open("rb") as file:
            return file.read(_MAX_STEPS_BYTES)
