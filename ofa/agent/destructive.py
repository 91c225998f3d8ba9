"""Recognising commands that destroy work which the trash cannot restore. This catches mistakes, not attacks."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
# Each of these runs its trailing arguments as a command.
_WRAPPERS = (
    *("builtin", "busybox", "command", "doas", "env", "exec", "flock", "ionice", "mpiexec", "mpirun", "nice"),
    *("nohup", "setsid", "srun", "stdbuf", "sudo", "taskset", "time", "timeout", "watch"),
)
_JOB_STARTERS = ("srun", "sbatch")  # the trash does not cover what they start
_PER_FILE_RUNNERS = ("find", "parallel", "xargs")  # wrappers that run their command for any number of files
_BUILD_PRODUCT_SUFFIXES = (".o", ".mod", ".pyc")
_MAX_NESTING = 8
# A git subcommand, and the argument that makes it lose work.
_GIT_DESTRUCTIVE_ARGUMENTS = {
    "branch": r"-D",
    "checkout": r"--|\.|-f|--force",
    "clean": r"-[a-z]*f[a-z]*|--force",
    "push": r"-f|--force.*|--delete|--mirror|[+:].+",
    "reset": r"--hard",
    "restore": r".*",
    "rm": r"-[a-z]*[fr][a-z]*|--force",
    "stash": r"drop|clear",
    "switch": r"-f|--force|--discard-changes",
}
_GIT_HISTORY = ("branch", "push", "stash")  # these lose commits, which undo does not bring back


def find_destructive_action(script: str, has_trash: bool = False, nesting: int = 0) -> str | None:
    """Describe the first destructive command in a script, or return None.

    With `has_trash`, commands whose files would go to the trash do not count.
    """
    if nesting > _MAX_NESTING:
        return "nests shells too deeply to be checked"
    tree = Parser(_BASH).parse(script.encode(errors="replace"))
    for command in _descendants(tree.root_node, "command"):
        parts = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
        for redirect in _descendants(_statement(command), "file_redirect"):  # it takes the arguments after it
            parts += redirect.children_by_field_name("destination")[1:]
        if found := _check_command([_unquoted(part) for part in parts], _stdin_texts(command), has_trash, nesting):
            return found
    return None


def _descendants(root: Node, *kinds: str) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in kinds:
            yield node
        pending += reversed(node.children)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _unquoted(node: Node) -> str:
    try:
        return " ".join(shlex.split(_text(node).replace("$'", "'")))
    except ValueError:
        return _text(node)


def _statement(command: Node) -> Node:
    """Return the command together with its redirections."""
    return command.parent if command.parent and command.parent.type == "redirected_statement" else command


def _stdin_texts(command: Node) -> list[str]:
    """Return the command's here-documents and here-strings."""
    nodes = _descendants(_statement(command), "heredoc_body", "herestring_redirect")
    return [_text(node) if node.type == "heredoc_body" else _unquoted(node.children[-1]) for node in nodes]


def _check_command(argv: Sequence[str], stdin_texts: Sequence[str], has_trash: bool, nesting: int) -> str | None:
    if not argv:
        return None
    is_wrapped = posixpath.basename(argv[0]) in (*_WRAPPERS, *_PER_FILE_RUNNERS)
    runs_per_file = False
    for start in range(len(argv) if is_wrapped else 1):
        name = posixpath.basename(argv[start])
        has_trash = has_trash and name not in _JOB_STARTERS
        if runs_per_file and not has_trash and name in ("rm", "unlink"):
            return "deletes every file that it is handed"
        runs_per_file = runs_per_file or name in _PER_FILE_RUNNERS
        if found := _describe_damage(name, argv, start + 1, has_trash):
            return found
        for script in _nested_scripts(name, argv, start + 1, stdin_texts):
            if found := find_destructive_action(script, has_trash, nesting + 1):
                return found
    return None


def _nested_scripts(name: str, argv: Sequence[str], first_argument: int, stdin_texts: Sequence[str]) -> list[str]:
    """Return the texts that this program may run as shell scripts."""
    if name == "eval":
        return [" ".join(argv[first_argument:])]
    if name in (*_SHELLS, "sbatch"):
        return [*(argument.removeprefix("--wrap=") for argument in argv[first_argument:]), *stdin_texts]
    return []


def _describe_damage(name: str, argv: Sequence[str], first_argument: int, has_trash: bool) -> str | None:
    arguments = argv[first_argument:]

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, argument) for argument in arguments)

    match name:
        case "chmod" | "chown" | "chgrp" if has("-[a-z]*R[a-z]*|--recursive") and not (has_trash and name == "chmod"):
            return "changes who may use a whole tree"
        case "git" if not has("--staged|--cached") or has("--worktree"):
            for index, argument in enumerate(arguments):
                is_risky = argument in (_GIT_HISTORY if has_trash else _GIT_DESTRUCTIVE_ARGUMENTS)
                if is_risky and any(
                    re.fullmatch(_GIT_DESTRUCTIVE_ARGUMENTS[argument], later) for later in arguments[index + 1 :]
                ):
                    return "discards work that git cannot bring back"
        case _ if has_trash:
            return None
        case "rm":
            valuable = [path for path in arguments if not path.startswith("-") and not _is_expendable(path)]
            if valuable and has(r"-[a-zA-Z]*[rR][a-zA-Z]*|--r[a-z]*"):
                return "deletes folders with all that they hold"
            if any(re.search(r"[*?\[]|\$\(|`", path) for path in valuable):
                return "deletes every file that matches"
        case "find" if has("-delete"):
            return "deletes every file that it finds"
        case "rsync" if has("--del.*|--remove-source-files"):
            return "deletes files while it copies"
        case "shred" | "truncate" | "wipefs" | "mkfs":
            return "destroys the contents of files"
        case "dd" if has("of=(?!/dev/null$|/tmp/).*"):
            return "overwrites a file in place"
        case _ if name.startswith(("$", "`")) and has("-rf|-fr"):
            return "may delete folders with all that they hold"
    return None


def _is_expendable(path: str) -> bool:
    """Return whether the path is a build product, or is in /tmp, which is private to the workbench."""
    return "$" not in path and (posixpath.normpath(path).startswith("/tmp/") or path.endswith(_BUILD_PRODUCT_SUFFIXES))
