"""Finding the hooks, settings and programs that git would run for a repository.

Its settings are parsed as text. Running git on the host would itself obey settings that a workbench may have written.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import suppress

_MAX_BYTES = 1 << 20
_MAX_INCLUDES = 50
_SECTION = re.compile(r'\s*\[([\w-]+)(?:"(?:[^"\\]|\\.)*"|[^\]"])*\]')
_SETTING = re.compile(r"\s*([A-Za-z][\w-]*)\s*=(.*)")
_VALUE_PIECE = re.compile(r'"((?:[^"\\]|\\.)*)"|((?:[^"\\#;]|\\.)+)|[#;].*')
# Each names a command, whatever its section.
_COMMAND_KEYS = (
    *("fsmonitor", "sshcommand", "editor", "pager", "askpass", "helper", "program"),
    *("clean", "smudge", "process", "textconv", "command", "external", "driver", "cmd"),
)
# What the hooks of pre-commit and Lefthook go on to run.
_HOOK_MANAGERS = (".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml")


class Repository(NamedTuple):
    """The paths through which one repository can make git run a program."""

    git_folders: list[Path]  # its own, and for a linked work tree the shared one
    run_folders: list[Path]  # folders of hooks, which need not exist
    settings_files: list[Path]  # included settings, which need not exist
    programs: list[Path]


def read_repository(marker: Path, home: Path, user_settings: Sequence[Path]) -> Repository:
    """Read a repository's settings. `marker` is its .git, whether a folder or a file, or else a bare repository."""
    tree = marker.parent if marker.name == ".git" else marker
    own = tree / _read_text(marker).removeprefix("gitdir:").strip() if os.path.isfile(marker) else marker
    shared = own / _read_text(own / "commondir").strip()
    files = [shared / "config", own / "config.worktree", *user_settings]
    included: list[Path] = []
    hooks: list[Path] = []
    programs: list[Path] = []

    def path_from(start: Path, text: str) -> Path:
        return home / text[2:] if text.startswith("~/") else start / text

    for file in files:  # the list grows with each include, which counts whatever its condition
        for section, key, value in settings_in(_read_text(file)):
            if section in ("include", "includeif") and key == "path" and value and len(included) < _MAX_INCLUDES:
                included.append(path_from(file.parent, value))
                files.append(included[-1])
            elif (section, key) == ("core", "hookspath") and value:
                hooks.append(path_from(tree, value))
            elif key in _COMMAND_KEYS or (section == "alias" and value.startswith("!")):
                programs += [path_from(tree, word) for word in re.findall(r"[^\s\"'!;&|]+", value)]
    for folder in (shared / "hooks", *hooks):
        with suppress(OSError), os.scandir(folder) as entries:
            active = [entry for entry in entries if not entry.name.endswith(".sample")]
            programs += [Path(entry.path) for entry in active if entry.is_symlink()]
            programs += [tree / name for name in _HOOK_MANAGERS if active]
    # Each of Husky's hooks runs the file of the same name one folder up.
    hooks += [folder.parent for folder in hooks if folder.name == "_"]
    if os.path.islink(shared / "hooks"):
        hooks.append(shared / "hooks")
    if os.path.islink(shared / "config"):
        included.append(shared / "config")
    folders = [path for path in (own, shared) if os.path.isdir(path) and os.path.lexists(path / "HEAD")]
    return Repository(*map(_real, (folders, hooks, included, [path for path in programs if os.path.isfile(path)])))


def settings_in(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each setting's section and key, in lower case, and its value, as git-config(1) describes the file."""
    section = ""
    lines = iter(text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"))
    for line in lines:
        rest = line
        while header := _SECTION.match(rest):
            section, rest = header[1].lower(), rest[header.end() :]
        if setting := _SETTING.match(rest):
            value = setting[2]
            while _is_continued(value):
                value = value[:-1] + next(lines, "")
            yield section, setting[1].lower(), _unquoted(value)


def _is_continued(value: str) -> bool:
    return bool(re.fullmatch(r'(?:"(?:[^"\\]|\\.)*"|[^"\\#;]|\\.)*(?:"(?:[^"\\]|\\.)*)?\\', value))


def _unquoted(value: str) -> str:
    pieces = [piece for piece in _VALUE_PIECE.finditer(value.lstrip(" \t")) if piece.lastindex]
    texts = [piece[1] or piece[2] or "" for piece in pieces]
    if pieces and pieces[-1][2]:
        texts[-1] = texts[-1].rstrip(" \t")
    escapes = {"n": "\n", "t": "\t", "b": "\b"}
    return re.sub(r"\\(.)", lambda match: escapes.get(match[1], match[1]), "".join(texts))


def _real(paths: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in paths))


def _read_text(path: Path) -> str:
    """Return a regular file's text, and else nothing: a workbench may have put a pipe or a device in its place."""
    with suppress(OSError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                return os.fsdecode(file.read(_MAX_BYTES) or b"").replace("\0", "")
    return ""
