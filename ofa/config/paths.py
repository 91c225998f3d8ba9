"""Where ofa's files are, on the host and in the image."""

from __future__ import annotations

import os
import pwd
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import ConfigError, cause, suppress

IMAGE_ROOT = Path("/ofa")
IMAGE_PYTHON = IMAGE_ROOT / "python/bin/python3"
# The user's other tools run what these files and folders hold, without asking.
AUTORUN_NAMES = (".git", ".vscode", ".envrc", ".opencode", "opencode.json")
TRASH_PREFIX = ".ofa-trash-"
_VARIABLE = r"\$(?:\{(\w+)\}|(\w+))"


def in_image() -> bool:
    """Return whether this process runs on the image's own Python."""
    return Path(sys.prefix) == IMAGE_ROOT / "python"


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # This node cannot reach the directory service.
        return os.environ.get("USER", str(os.getuid()))


def trash_name() -> str:
    """Return the name of the user's trash folder beside or inside a project."""
    return f"{TRASH_PREFIX}{os.getuid()}"


def within(path: Path, folder: Path) -> bool:
    """Return whether `path` is `folder` or lies below it. Links are not resolved."""
    return path.parts[: len(folder.parts)] == folder.parts


def expand_scratch(pattern: str, environ: Mapping[str, str]) -> Path | None:
    """Return the folder that a value of site.scratch names, or None if this user can neither write nor make it."""
    if not pattern:
        return None
    values = {**environ, "USER": user_name()}
    if not all(values.get(braced or bare) for braced, bare in re.findall(_VARIABLE, pattern)):
        return None
    folder = Path(re.sub(_VARIABLE, lambda match: values[match[1] or match[2]], pattern))
    is_writable = os.access(folder if os.path.lexists(folder) else folder.parent, os.W_OK)
    return folder if folder.is_absolute() and is_writable else None


def _usual_scratch(site_toml: Path, environ: Mapping[str, str]) -> Path | None:
    """Return this user's folder under site.scratch, or else in /scratch, if they have either."""
    from ofa.config.toml_files import read_toml

    with suppress(ConfigError, AttributeError, TypeError):  # loading the settings reports a bad file
        if folder := expand_scratch(read_toml(site_toml).get("site", {}).get("scratch", ""), environ):
            return folder
    folder = Path("/scratch") / user_name()
    return folder if os.access(folder, os.W_OK) else None


class Paths(NamedTuple):
    """The places of ofa's install, configuration and state. All are absolute, with links resolved."""

    home: Path
    root: Path
    image: Path
    site_toml: Path
    user_config: Path
    scratch: Path
    models: Path
    vectordb: Path
    private_vectordb: Path
    conversations: Path  # for all projects; it is not in scratch, because sites purge that

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> Paths:
        """Work out the paths from environment variables and their defaults."""

        def path_from(name: str, default: Path) -> Path:
            value = environ.get(name)
            return Path(os.path.realpath(os.path.expanduser(value) if value else default))

        home = path_from("HOME", Path(os.path.expanduser("~")))
        running_image = environ.get("SINGULARITY_CONTAINER") if in_image() else None
        user_data = path_from("XDG_DATA_HOME", home / ".local/share") / "ofa"
        image_folder = Path(running_image).parent if running_image else user_data
        root = path_from(
            "OFA_ROOT", image_folder.parents[1] if image_folder.parent.name == "versions" else image_folder
        )
        has_weights = in_image() and (IMAGE_ROOT / "models").exists()
        user_state = path_from("XDG_STATE_HOME", home / ".local/state") / "ofa"
        site_toml = path_from("OFA_SITE_TOML", root / "site.toml")
        scratch = path_from("OFA_SCRATCH", user_state)
        if not environ.get("OFA_SCRATCH"):
            scratch = Path(os.path.realpath(_usual_scratch(site_toml, environ) or user_state))
        return cls(
            home=home,
            root=root,
            image=path_from("OFA_IMAGE", Path(running_image or root / "ofa.sif")),
            site_toml=site_toml,
            user_config=path_from("XDG_CONFIG_HOME", home / ".config") / "ofa",
            scratch=scratch,
            models=path_from("OLLAMA_MODELS", (IMAGE_ROOT if has_weights else root) / "models"),
            vectordb=path_from("OFA_VECTORDB", root / "vectordb"),
            private_vectordb=path_from("OFA_PRIVATE_VECTORDB", scratch / ".ofa/private"),
            conversations=user_state / "conversations",
        )

    def as_environment(self) -> dict[str, str]:
        """Return variables from which `find` gives these paths again, in a container or a job."""
        values = {
            "HOME": self.home,
            "OFA_ROOT": self.root,
            "OFA_IMAGE": self.image,
            "XDG_CONFIG_HOME": self.user_config.parent,
            "XDG_STATE_HOME": self.conversations.parents[1],
            "OFA_SCRATCH": self.scratch,
            "OLLAMA_MODELS": self.models,
            "OFA_VECTORDB": self.vectordb,
            "OFA_PRIVATE_VECTORDB": self.private_vectordb,
        }
        if self.site_toml.exists():
            values["OFA_SITE_TOML"] = self.site_toml
        return {name: str(path) for name, path in values.items()}

    @property
    def state(self) -> Path:
        return self.scratch / ".ofa"

    def state_folder(self, *names: str) -> Path:
        """Return a private folder below the state folder, and create it if it is missing."""
        folder = self.state
        try:
            self.scratch.mkdir(parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            status = folder.lstat()
            if status.st_uid != os.getuid() or folder.is_symlink():
                raise ConfigError(
                    f"{folder} is a link or belongs to another user. Set OFA_SCRATCH to a folder of your own."
                )
            if status.st_mode & 0o077:
                folder.chmod(0o700)
            folder = folder.joinpath(*names)
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot keep state in {folder}: {cause(error)}. Set OFA_SCRATCH to a folder you can write."
            ) from None
        return folder

    def collections_toml(self, named: Path | None) -> Path:
        """Return the file that the user named, or else the site's collections.toml."""
        return (named or self.root / "collections.toml").expanduser().resolve()

    def private_store(self) -> Path:
        """Return the private index's folder, which only its owner can enter, and create it if it is missing."""
        folder = self.private_vectordb
        if not folder.exists():
            self.state_folder()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # A purge may have removed the lock file, so the default folder counts as ofa's without it.
        is_ours = folder == self.state / "private" or (folder / ".lock").exists() or not any(folder.iterdir())
        if status.st_uid != os.getuid() or not is_ours or folder == self.vectordb:
            raise ConfigError(
                f"{folder} is already used for something else. Set OFA_PRIVATE_VECTORDB to a new folder of your own."
            )
        if status.st_mode & 0o077:
            folder.chmod(0o700)
        return folder
