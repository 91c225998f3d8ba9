"""Where ofa's files are, on the host and in the image."""

from __future__ import annotations

import os
import pwd
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import ConfigError, cause

IMAGE_ROOT = Path("/ofa")
IMAGE_PYTHON = IMAGE_ROOT / "python/bin/python3"
# What the user's other tools run unasked.
AUTORUN_NAMES = (".git", ".vscode", ".envrc", ".opencode", "opencode.json")
TRASH_PREFIX = ".ofa-trash-"


def in_image() -> bool:
    return Path(sys.prefix) == IMAGE_ROOT / "python"


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a directory service that this node cannot reach
        return os.environ.get("USER", str(os.getuid()))


def trash_name() -> str:
    return f"{TRASH_PREFIX}{os.getuid()}"


def within(path: Path, folder: Path) -> bool:
    return path.parts[: len(folder.parts)] == folder.parts


class Paths(NamedTuple):
    """All absolute, with links resolved."""

    home: Path
    root: Path
    image: Path
    site_toml: Path
    user_config: Path
    scratch: Path
    models: Path
    vectordb: Path
    private_vectordb: Path
    conversations: Path  # of all projects; not in scratch, which sites purge

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> Paths:
        def setting(name: str, default: Path) -> Path:
            value = environ.get(name)
            return Path(os.path.realpath(os.path.expanduser(value) if value else default))

        home = setting("HOME", Path(os.path.expanduser("~")))
        running_image = environ.get("SINGULARITY_CONTAINER") if in_image() else None
        own_data = setting("XDG_DATA_HOME", home / ".local/share") / "ofa"
        beside = Path(running_image).parent if running_image else own_data
        root = setting("OFA_ROOT", beside.parents[1] if beside.parent.name == "versions" else beside)
        has_weights = in_image() and (IMAGE_ROOT / "models").exists()
        own_state = setting("XDG_STATE_HOME", home / ".local/state") / "ofa"
        scratch = Path("/scratch") / user_name()
        scratch = setting("OFA_SCRATCH", scratch if os.access(scratch, os.W_OK) else own_state)
        return cls(
            home=home,
            root=root,
            image=setting("OFA_IMAGE", Path(running_image or root / "ofa.sif")),
            site_toml=setting("OFA_SITE_TOML", root / "site.toml"),
            user_config=setting("XDG_CONFIG_HOME", home / ".config") / "ofa",
            scratch=scratch,
            models=setting("OLLAMA_MODELS", (IMAGE_ROOT if has_weights else root) / "models"),
            vectordb=setting("OFA_VECTORDB", root / "vectordb"),
            private_vectordb=setting("OFA_PRIVATE_VECTORDB", scratch / ".ofa/private"),
            conversations=own_state / "conversations",
        )

    def as_environment(self) -> dict[str, str]:
        """Variables from which `find` gives these paths again, in a container or a job."""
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
        """A private folder below the state folder, made if need be."""
        folder = self.state
        try:
            self.scratch.mkdir(parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            found = folder.lstat()
            if found.st_uid != os.getuid() or folder.is_symlink():
                raise ConfigError(
                    f"{folder} is a link or belongs to another user. Set OFA_SCRATCH to a folder of your own."
                )
            if found.st_mode & 0o077:
                folder.chmod(0o700)
            folder = folder.joinpath(*names)
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot keep state in {folder}: {cause(error)}. Set OFA_SCRATCH to a folder you can write."
            ) from None
        return folder

    def collections_toml(self, named: Path | None) -> Path:
        return (named or self.root / "collections.toml").expanduser().resolve()

    def private_store(self) -> Path:
        """The private index's folder, made if need be, which only its owner can enter."""
        folder = self.private_vectordb
        if not folder.exists():
            self.state_folder()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.stat()
        # A purge may have taken the lock.
        is_ours = folder == self.state / "private" or (folder / ".lock").exists() or not any(folder.iterdir())
        if found.st_uid != os.getuid() or not is_ours or folder == self.vectordb:
            raise ConfigError(f"{folder} is in other use. Set OFA_PRIVATE_VECTORDB to a new folder of your own.")
        if found.st_mode & 0o077:
            folder.chmod(0o700)
        return folder
