"""Which of the user's folders the agent and the workbench see, and what in them is read-only."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.config.paths import IMAGE_ROOT, Paths, within
from ofa.config.site import Settings
from ofa.errors import ConfigError, SandboxError
from ofa.sandbox.autorun import autorun_files
from ofa.sandbox.mounts import Mount, link_within

BIND_VARIABLES = ("SINGULARITY_BIND", "APPTAINER_BIND")
# They hold the sockets of munge, ssh-agent, tmux and the desktop, each a way to run unconfined.
_NEVER_ANY_PART = (Path("/run/munge"), Path("/run/user"), Path("/proc"))
_NEVER_WHOLE = (Path("/tmp"), Path("/dev/shm"), Path("/usr"), Path("/etc"))


class View(NamedTuple):
    project: Path | None
    folders: list[Mount]  # the project, then the extra binds
    notices: list[str]

    def writable_sources(self) -> list[Path]:
        return [folder.source for folder in self.folders if folder.writable]

    def autorun_files(self) -> list[Path]:
        return [
            path
            for source in self.writable_sources()
            for path in (autorun_files(source) if source == self.project else autorun_files(source, depth=0))
        ]

    def mounts(self, protected: Sequence[Path], unprotected: Sequence[str] = ()) -> list[Mount]:
        """The folders, with read-only mounts over what is protected in them right now.

        `unprotected` names the auto-run files, such as .git, that the person has granted.
        """
        mounts = list(self.folders)
        # A link cannot be mounted over, so guard what it leads to, if that is in view at all.
        autorun = [Path(os.path.realpath(path)) for path in self.autorun_files() if path.name not in unprotected]
        for folder in (folder for folder in self.folders if folder.writable):
            for path in (*protected, *autorun):
                if not within(path, folder.source) or not os.path.exists(path):
                    continue
                relative = path.relative_to(folder.source)
                if any(path != other and within(path, other) for other in protected):
                    continue
                # A mount point cannot be renamed, so nobody can swap a parent for a look-alike.
                parents = list(relative.parents)[:-1] if path in protected else []
                mounts += [Mount(folder.source / part, folder.target / part, True) for part in parents]
                mounts.append(Mount(path, folder.target / relative))
        return mounts


def find_view(
    folder: Path,
    paths: Paths,
    settings: Settings,
    environ: Mapping[str, str],
    protected: Sequence[Path],
    read_only: bool = False,
    remembered: Sequence[Mount] = (),
) -> View:
    """`folder` is where the user is, with links resolved."""
    folders, notices = [], []

    def as_allowed(mount: Mount) -> Mount:
        allowed = not read_only and not any(within(mount.source, path) for path in protected)
        return mount._replace(writable=mount.writable and allowed)

    project = None
    if reason := off_limits(Mount.in_place(folder), paths):
        notices.append(f"No project is bound: {folder} {reason}. Start ofa in a project's own folder.")
    else:
        project = folder
        folders.append(as_allowed(Mount.in_place(folder, writable=True)))
        if not folders[0].writable and not read_only:
            notices.append(f"{folder} is protected, so it is read-only here.")

    requested = [Mount.in_place(Path(path)) for path in settings.sandbox.read_only]
    requested += remembered
    requested += [bind for name in BIND_VARIABLES for bind in parse_binds(environ.get(name, ""), folder, name)]
    writable = [Path(os.path.realpath(bind.source)) for bind in requested if bind.writable]
    for bind in dict.fromkeys(requested):
        if link := link_within(bind.source, [*writable, *([project] if project else [])]):
            raise SandboxError(
                f"The bind {bind.source} passes through {link}, a link that the assistant could redirect. "
                "Bind the real path."
            )
        mount = as_allowed(bind._replace(source=Path(os.path.realpath(bind.source))))
        if reason := off_limits(mount, paths) or ("" if mount.source.exists() else "does not exist"):
            notices.append(f"Not bound: {bind.source} {reason}.")
        else:
            folders.append(mount)
            place = "" if bind.source == bind.target else f" at {bind.target}"
            notices.append(f"Also bound: {bind.source}{place} ({'writable' if mount.writable else 'read-only'}).")
    return View(project, folders, notices)


def parse_binds(text: str, folder: Path, variable: str) -> Iterator[Mount]:
    for entry in filter(None, map(str.strip, text.split(","))):
        source, target, option = [*entry.split(":", 2), "", ""][:3]
        if target in ("ro", "rw") and not option:
            target, option = "", target
        if not source or option not in ("", "ro", "rw") or (target and not target.startswith("/")):
            raise ConfigError(f"{variable} has the entry {entry!r}. Write each as src[:/dest[:ro]].")
        path = folder / os.path.expanduser(source)
        yield Mount(path, Path(os.path.normpath(target or path)), option != "ro")


def off_limits(mount: Mount, paths: Paths) -> str:
    source = mount.source
    if within(paths.home, source):
        return "would show your whole home folder"
    if within(paths.scratch, source) or within(source, paths.state):
        return "would show ofa's state or all of your scratch"
    if any(within(path, source) for path in (*_NEVER_WHOLE, *_NEVER_ANY_PART)) or any(
        within(source, path) for path in _NEVER_ANY_PART
    ):
        return "is a system folder, through which a command could leave the sandbox"
    if within(mount.target, IMAGE_ROOT) or within(IMAGE_ROOT, mount.target):
        return "would cover ofa's own files"
    return ""
