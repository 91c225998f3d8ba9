"""Finding the user's start-up files, settings and keys, which no bind may make writable or show.

A changed ~/.bashrc would run unconfined at the next login, and a key could be copied out. Either can lie inside a
project, through a link or a variable.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import suppress
from ofa.config.paths import Paths, within

# Variables that move such files out of the home folder.
SETTINGS_VARIABLES = ("ZDOTDIR", "GIT_CONFIG_GLOBAL", "PYTHONSTARTUP", "CONDARC", "R_PROFILE_USER")
KEY_VARIABLES = ("GNUPGHOME", "KUBECONFIG", "AWS_SHARED_CREDENTIALS_FILE", "X509_USER_PROXY")
_KEYS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".globus", ".pki", ".password-store", ".Xauthority"),
    *(".netrc", ".git-credentials", ".pgpass", ".pypirc", ".s3cfg", ".vault-token", ".local/share/keyrings"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface", ".cargo/credentials.toml"),
)
_KEYS_IN_CONFIG = ("gh", "gcloud", "rclone", "git/credentials")
_START_UP_FILES = (".bashrc", ".bash_profile", ".bash_aliases", ".profile", ".zshrc", ".zshenv", ".cshrc", ".tcshrc")
_SOURCED = re.compile(r"""(?m)^[^#\n]*?(?<!\S)(?:source|\.)[ \t]+["']?(~|\$HOME|\$\{HOME\}|)"?(/[^\s"';]+)""")
_MAX_START_UP_BYTES = 1 << 18
_DATA_FOLDERS = (".cache", ".julia/dev")  # hidden, but the folders in them hold data and projects


class PersonalFiles(NamedTuple):
    """The user's settings, which stay read-only, and keys, which stay hidden. All paths have their links resolved."""

    settings: list[Path]
    keys: list[Path]
    data_folders: list[Path]  # exceptions within the settings, such as ~/.cache, whose subfolders may be writable

    def holds_settings(self, path: Path) -> bool:
        """Return whether the path is within the user's settings."""
        exceptions = [folder for folder in self.data_folders if within(path, folder) and path != folder]
        # An exception lifts only a rule that covers all of it, and not one for a file inside it.
        return any(
            within(path, setting) and not any(within(folder, setting) for folder in exceptions)
            for setting in self.settings
        )


def personal_files(paths: Paths, environ: Mapping[str, str], folder: Path) -> PersonalFiles:
    """Return the user's files. All that is hidden in the home folder counts, since no list could name every tool."""
    home, config = paths.home, paths.user_config.parent
    hidden = [path for path in _entries(home) if path.name.startswith(".")]
    links = [path for path in (*hidden, *_entries(config)) if os.path.islink(path)]
    # A link such as ~/.work may lead to a whole file system of projects.
    linked = [target for target in map(_real, links) if target not in folder.parents]
    present = {path.name for path in hidden}  # this saves each of a job's tasks many look-ups
    start_up_files = [home / name for name in _START_UP_FILES if name in present]
    named = [
        home / "bin",
        home / ".local",
        config,
        *_sourced(start_up_files, home),
        *_paths_in(SETTINGS_VARIABLES, environ),
    ]
    settings = [*(path for path in hidden if path not in links), *linked, *map(_real, named)]
    keys = [home / name for name in _KEYS if name.partition("/")[0] in present]
    keys += [config / name for name in _KEYS_IN_CONFIG]
    keys = [_real(path) for path in (*keys, *_paths_in(KEY_VARIABLES, environ)) if os.path.exists(path)]
    return PersonalFiles(
        [path for path in settings if not within(home, path)],
        [path for path in keys if not within(home, path) and not path.is_char_device()],
        [paths.scratch, *(_real(home / name) for name in _DATA_FOLDERS)],
    )


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.iterdir())
    return []


def _paths_in(variables: tuple[str, ...], environ: Mapping[str, str]) -> list[Path]:
    return [Path(environ[name]) for name in variables if environ.get(name, "").startswith("/")]


def _sourced(start_up_files: list[Path], home: Path) -> Iterator[Path]:
    """Yield the files that the shell's start-up files run, which may well be in a project."""
    for path in filter(os.path.isfile, start_up_files):
        with suppress(OSError), path.open("rb") as file:
            for start, rest in _SOURCED.findall(os.fsdecode(file.read(_MAX_START_UP_BYTES).replace(b"\0", b""))):
                yield Path(f"{home if start else ''}{rest}")
