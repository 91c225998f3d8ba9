"""Recognising commands that destroy work where the trash does not reach. It guards against slips, not intent."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
# Each runs some tail of its arguments as a command.
_WRAPPERS = (
    *("builtin", "busybox", "command", "doas", "env", "exec", "flock", "ionice", "mpiexec", "mpirun", "nice"),
    *("nohup", "setsid", "srun", "stdbuf", "sudo", "taskset", "time", "timeout", "watch"),
)
_JOB_STARTERS = ("srun", "sbatch")  # what they start has no trash
_FEEDERS = ("find", "parallel", "xargs")  # the same, once for each of any number of files
_REMADE_BY_A_BUILD = (".o", ".mod", ".pyc")
_MAX_NESTING = 8
# A git subcommand, and the argument that makes it lose work.
_GIT = {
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
    """What the first destructive command in a script does, in words. `is_kept`: the trash gets its files."""
    if nesting > _MAX_NESTING:
        return "nests shells too deeply to be checked"
    tree = Parser(_BASH).parse(script.encode(errors="replace"))
    for command in _descendants(tree.root_node, "command"):
        parts = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
        for redirect in _descendants(_statement(command), "file_redirect"):  # which swallows the words after it
            parts += redirect.children_by_field_name("destination")[1:]
        if found := _in_words([_unquoted(part) for part in parts], _fed_text(command), has_trash, nesting):
            return found
    return None


def _descendants(top: Node, *kinds: str) -> Iterator[Node]:
    pending = [top]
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
    """With its redirections."""
    return command.parent if command.parent and command.parent.type == "redirected_statement" else command


def _fed_text(command: Node) -> list[str]:
    """Its here-documents and here-strings."""
    fed = _descendants(_statement(command), "heredoc_body", "herestring_redirect")
    return [_text(node) if node.type == "heredoc_body" else _unquoted(node.children[-1]) for node in fed]


def _in_words(words: Sequence[str], fed: Sequence[str], has_trash: bool, nesting: int) -> str | None:
    if not words:
        return None
    wrapped = posixpath.basename(words[0]) in (*_WRAPPERS, *_FEEDERS)
    on_many = False
    for start in range(len(words) if wrapped else 1):
        name = posixpath.basename(words[start])
        has_trash = has_trash and name not in _JOB_STARTERS
        if on_many and not has_trash and name in ("rm", "unlink"):
            return "deletes every file that it is handed"
        on_many = on_many or name in _FEEDERS
        if found := _harm(name, words, start + 1, has_trash):
            return found
        for script in _scripts(name, words, start + 1, fed):
            if found := find_destructive_action(script, has_trash, nesting + 1):
                return found
    return None


def _scripts(name: str, words: Sequence[str], first: int, fed: Sequence[str]) -> list[str]:
    if name == "eval":
        return [" ".join(words[first:])]
    if name in (*_SHELLS, "sbatch"):
        return [*(word.removeprefix("--wrap=") for word in words[first:]), *fed]
    return []


def _harm(name: str, words: Sequence[str], first: int, has_trash: bool) -> str | None:
    arguments = words[first:]

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, argument) for argument in arguments)

    match name:
        case "chmod" | "chown" | "chgrp" if has("-[a-z]*R[a-z]*|--recursive") and not (has_trash and name == "chmod"):
            return "changes who may use a whole tree"
        case "git" if not has("--staged|--cached") or has("--worktree"):
            for index, word in enumerate(arguments):
                is_risky = word in (_GIT_HISTORY if has_trash else _GIT)
                if is_risky and any(re.fullmatch(_GIT[word], later) for later in arguments[index + 1 :]):
                    return "discards work that git cannot bring back"
        case _ if has_trash:
            return None
        case "rm":
            precious = [each for each in arguments if not each.startswith("-") and not _is_expendable(each)]
            if precious and has(r"-[a-zA-Z]*[rR][a-zA-Z]*|--r[a-z]*"):
                return "deletes folders with all that they hold"
            if any(re.search(r"[*?\[]|\$\(|`", each) for each in precious):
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
    """The workbench's /tmp is its own."""
    return "$" not in path and (posixpath.normpath(path).startswith("/tmp/") or path.endswith(_REMADE_BY_A_BUILD))
