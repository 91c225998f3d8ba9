"""The mount policy: which of the user's folders a container sees, and what in them is read-only or hidden.

A container sees the project and the folders that the user or the site has bound, and nothing else of the user's. No
bind may show the whole home folder, keys, ofa's state, or a socket that would run a command unconfined. None may make
ofa's own files or the user's start-up files writable.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import ConfigError, SandboxError
from ofa.config.paths import AUTORUN_NAMES, IMAGE_ROOT, Paths, within
from ofa.config.settings import Settings
from ofa.sandbox.auth_sockets import auth_folders, is_auth_socket_or_its_folder
from ofa.sandbox.mounts import Mount, first_link_within
from ofa.sandbox.personal_files import personal_files

BIND_VARIABLES = ("SINGULARITY_BIND", "APPTAINER_BIND")
# They hold the sockets of munge, Slurm, ssh-agent, tmux and the desktop, each a way to run unconfined.
_NEVER_ANY_PART = (Path("/run/munge"), Path("/run/slurm"), Path("/run/user"), Path("/proc"))
_NEVER_WHOLE = (Path("/tmp"), Path("/dev/shm"), Path("/usr"), Path("/etc"))


class BindPolicy:
    """The rules for what may be bound, and for what of that may be written."""

    def __init__(self, folder: Path, paths: Paths, environ: Mapping[str, str], protected: Sequence[Path]) -> None:
        self._paths = paths
        self._protected = protected
        self._personal = personal_files(paths, environ, folder)
        self._conversations = Path(os.path.realpath(paths.conversations))
        # A socket that lies loose in a folder such as /tmp must not rule out the projects there.
        self._auth = [path for path in auth_folders(environ) if not within(folder, path) or path == folder]
        # These two lists apply to paths within a folder that is bound.
        self.read_only = [*protected, *self._personal.settings]
        self.hidden = [self._conversations, *self._personal.keys, *self._auth]

    def refusal(self, mount: Mount) -> str:
        """Return why this may not be bound, as a clause, or an empty string if it may."""
        source, paths = mount.source, self._paths
        if within(paths.home, source):
            return "would show your whole home folder"
        if within(paths.scratch, source) or within(source, paths.state) or within(source, self._conversations):
            return "would show ofa's state or all of your scratch"
        if any(within(source, path) for path in self._personal.keys):
            return "holds keys or passwords"
        if any(within(path, source) for path in (*_NEVER_WHOLE, *_NEVER_ANY_PART)) or any(
            within(source, path) for path in _NEVER_ANY_PART
        ):
            return "is a system folder, through which a command could leave the sandbox"
        if any(within(source, path) for path in self._auth) or is_auth_socket_or_its_folder(source):
            return "would let a command use Slurm directly, and so leave the sandbox"
        if within(mount.target, IMAGE_ROOT) or within(IMAGE_ROOT, mount.target):
            return "would cover ofa's own files"
        return ""

    def why_read_only(self, source: Path) -> str:
        """Return why this folder may not be writable, as a clause, or an empty string if it may."""
        if any(within(source, path) for path in self._protected):
            return "is protected"
        if self._personal.holds_settings(source) or set(source.parts) & set(AUTORUN_NAMES):
            return "is among the start-up files and settings that your other programs run or obey"
        return ""


class View(NamedTuple):
    """The user's folders that a container sees, with notices for the user about them."""

    project: Path | None
    folders: list[Mount]  # the project, then the extra binds
    notices: list[str]
    policy: BindPolicy

    def writable_sources(self) -> list[Path]:
        return [folder.source for folder in self.folders if folder.writable]

    def placements(self, mount: Mount) -> list[Mount]:
        """Return a mount of a host path for each place where a writable folder shows that path."""
        return [
            mount._replace(target=folder.target / mount.source.relative_to(folder.source))
            for folder in self.folders
            if folder.writable and within(mount.source, folder.source)
        ]

    def read_only_mounts(self, paths: Sequence[Path]) -> list[Mount]:
        """Return mounts that make these paths read-only, for those that exist within a writable folder."""
        present = {path for path in paths if self.placements(Mount.in_place(path)) and os.path.exists(path)}
        outermost = [path for path in sorted(present) if present.isdisjoint(path.parents)]
        return [mount for path in outermost for mount in self.placements(Mount.in_place(path))]

    def pinned_parents(self, paths: Sequence[Path], read_only: Sequence[Path]) -> list[Mount]:
        """Return mounts that make a mount point of each parent of these paths.

        A mount point cannot be renamed, so a command cannot move a protected file's folder away and put its own in its
        place.
        """
        inside = [path for path in paths if self.placements(Mount.in_place(path)) and os.path.exists(path)]
        parents = {parent for path in inside for parent in path.parents}
        writable = [parent for parent in sorted(parents) if not any(within(parent, path) for path in read_only)]
        return [mount for parent in writable for mount in self.placements(Mount.in_place(parent, writable=True))]


def find_view(
    folder: Path,
    paths: Paths,
    settings: Settings,
    environ: Mapping[str, str],
    protected: Sequence[Path],
    read_only: bool = False,
    remembered: Sequence[Mount] = (),
) -> View:
    """Apply the policy to the project and the requested binds. `folder` is the current one, with links resolved."""
    folders, notices = [], []
    policy = BindPolicy(folder, paths, environ, protected)

    def as_allowed(mount: Mount) -> Mount:
        return mount._replace(writable=mount.writable and not read_only and not policy.why_read_only(mount.source))

    project = None
    if reason := policy.refusal(Mount.in_place(folder)):
        notices.append(f"No project is bound: {folder} {reason}. Start ofa in a project's own folder.")
    else:
        project = folder
        folders.append(as_allowed(Mount.in_place(folder, writable=True)))
        if not folders[0].writable and not read_only:
            notices.append(f"{folder} {policy.why_read_only(folder)}, so it is read-only here.")

    requested = [Mount.in_place(Path(path)) for path in settings.sandbox.read_only]
    requested += remembered
    requested += [bind for name in BIND_VARIABLES for bind in parse_binds(environ.get(name, ""), folder, name)]
    writable = [Path(os.path.realpath(bind.source)) for bind in requested if bind.writable]
    for bind in dict.fromkeys(requested):
        if link := first_link_within(bind.source, [*writable, *([project] if project else [])]):
            raise SandboxError(
                f"The bind {bind.source} passes through {link}, a link that the assistant could redirect. "
                "Bind the real path."
            )
        mount = as_allowed(bind._replace(source=Path(os.path.realpath(bind.source))))
        if reason := policy.refusal(mount) or ("" if mount.source.exists() else "does not exist"):
            notices.append(f"Not bound: {bind.source} {reason}.")
        else:
            folders.append(mount)
            place = "" if bind.source == bind.target else f" at {bind.target}"
            notices.append(f"Also bound: {bind.source}{place} ({'writable' if mount.writable else 'read-only'}).")
    return View(project, folders, notices, policy)


def container_paths(paths: Sequence[Path], trees: Sequence[Mount]) -> Iterator[tuple[Path, Path]]:
    """Yield each host path that lies inside a bound tree, with its path in the container."""
    for path in paths:
        for tree in trees:
            if within(path, tree.source) and path != tree.source:
                yield path, tree.target / path.relative_to(tree.source)


def parse_binds(text: str, folder: Path, variable: str) -> Iterator[Mount]:
    """Yield the mounts in a value of APPTAINER_BIND. Relative sources start at `folder`."""
    for entry in filter(None, map(str.strip, text.split(","))):
        source, target, option = [*entry.split(":", 2), "", ""][:3]
        if target in ("ro", "rw") and not option:
            target, option = "", target
        if not source or option not in ("", "ro", "rw") or (target and not target.startswith("/")):
            raise ConfigError(f"{variable} has the entry {entry!r}. Write each as src[:/dest[:ro]].")
        path = folder / os.path.expanduser(source)
        yield Mount(path, Path(os.path.normpath(target or path)), option != "ro")
