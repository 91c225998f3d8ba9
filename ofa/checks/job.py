"""Job scripts. The sandbox's sbatch is the broker, so one call applies its grammar and then Slurm's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import tree_sitter_bash
from rapidfuzz.distance import OSA
from tree_sitter import Language, Node, Parser

from ofa.checks.environment import CheckEnvironment, read_text, run_if_installed
from ofa.checks.openfoam.decomposition import check_rank_count
from ofa.checks.registry import CheckDefinition
from ofa.checks.results import CannotCheckError, Finding, Result, collect_findings
from ofa.checks.syntax import check_shell_syntax, is_bash
from ofa.common.lookalikes import LOOKALIKE, lookalike_advice

_DIRECTIVE = "#SBATCH"
_LIKE_A_DIRECTIVE = re.compile(r"([ \t]*)([#!$]*[A-Za-z]{5,7})[ \t]*--?[A-Za-z]")
_NO_SLURM = re.compile(r"Unable to contact|timed out|no answer|machine's PATH|no Slurm|no project|is read-only")
_HINT = re.compile(r"(?m)^sbatch: ofa: (.*)")
_MAX_DIRECTIVES_TRIED = 30
_MODULE_ACTIONS = {"load", "add", "unload", "rm", "swap", "switch", "purge", "reset", "use", "unuse"}


def is_job_script(path: Path, text: str) -> bool:
    could_be = text.startswith("#!") or path.suffix in ("", ".sh")
    return path.suffix in (".sbatch", ".slurm") or (could_be and bool(re.search(r"(?m)^[ \t]*#SBATCH", text)))


def check_job_script(path: Path, environment: CheckEnvironment) -> Iterator[Result]:
    text = read_text(path, environment)
    tree = Parser(Language(tree_sitter_bash.language())).parse(text.encode()).root_node
    yield collect_findings(
        "shell syntax", path, chain(check_shell_syntax(path, environment), _pasted_characters(path, text, tree))
    )
    yield collect_findings("#SBATCH lines", path, _directives(path, text, tree))
    yield collect_findings("sbatch --test-only", path, _test_submission(path, text, environment))
    if rank_count := list(check_rank_count(path, text, environment)):
        yield Result("ranks of the decomposed case", path, rank_count)
    statements = tree.children if is_bash(text) else []
    if any(_module_argv(node) for node in statements):
        yield collect_findings("modules", path, _replay_modules(path, statements, environment))


def _directives(path: Path, text: str, tree: Node) -> Iterator[Finding]:
    """Find the #SBATCH lines that Slurm would ignore."""
    if not text.startswith("#!"):
        yield Finding(path, 1, "The first line must name the interpreter, as #!/bin/bash does.")
    first_command = 0
    for row, line in enumerate(text.split("\n")):
        match = _LIKE_A_DIRECTIVE.match(line)
        if match and not _is_quoted(tree, row, len(match[1])):
            indent, word = match.groups()
            if word == _DIRECTIVE and first_command:
                yield Finding(path, row + 1, f"Slurm ignores this, as it follows line {first_command}. Move it up.")
            elif word == _DIRECTIVE and indent:
                yield Finding(path, row + 1, "Slurm ignores an indented #SBATCH line. Remove the indent.")
            elif word not in (_DIRECTIVE, "sbatch", f"#{_DIRECTIVE}") and OSA.distance(word.upper(), _DIRECTIVE) < 2:
                # `#sbatch --x script` may be a command that was commented out.
                is_error = not (word == "#sbatch" and first_command)
                yield Finding(path, row + 1, f"Slurm does not read {word}. Write {_DIRECTIVE}.", is_error)
        if not first_command and line.strip() and not line.lstrip().startswith("#"):
            first_command = row + 1


def _pasted_characters(path: Path, text: str, tree: Node) -> Iterator[Finding]:
    """Find lookalike spaces, dashes and quotes. The script still parses with them, but does something else."""
    for row, line in enumerate(text.split("\n") if is_bash(text) else ()):
        code = re.sub(r"(^|[ \t])#(?!SBATCH).*", "", line)
        for found in LOOKALIKE.finditer(code):
            if not _is_quoted(tree, row, len(code[: found.start()].encode())):
                yield Finding(path, row + 1, lookalike_advice(found[0]), is_error=found[0].isspace())
                break


def _is_quoted(tree: Node, row: int, column: int) -> bool:
    """Return whether a position is in a string or a here-document, as in a script that writes a script."""
    node = tree.descendant_for_point_range((row, column), (row, column + 1))
    return node is not None and node.type.startswith(("heredoc", "string", "raw_string"))


def _test_submission(path: Path, text: str, environment: CheckEnvironment) -> Iterator[Finding]:
    """Ask `sbatch --test-only`, and find the line that a refusal is about."""
    hints: list[str] = []

    def refusal(without_line: int = 0) -> str:
        source = f"sed {without_line}d" if without_line else "cat"
        folder, name = (shlex.quote(str(item)) for item in (path.parent, path))
        finished = environment.run(f"cd {folder} && {source} {name} | sbatch --test-only")
        hints[:] = _HINT.findall(finished.output)
        verdict = _HINT.sub("", finished.output)
        message = " ".join(re.sub(r"(?m)^(sbatch: (error: )?|allocation failure: )", "", verdict).split())
        return (message or "sbatch failed.") if finished.status else ""

    message = refusal()
    yield from (Finding(path, 0, hint, is_error=False) for hint in hints)
    if not message:
        return
    if _NO_SLURM.search(message):
        raise CannotCheckError(message)
    if located := re.match(r"line (\d+) of the script: (.*)", message):
        yield Finding(path, int(located[1]), located[2])
        return
    # Slurm names no line, so find the one without which it answers otherwise. A request for too much
    # may also be granted in another partition, so that line is the last to be blamed.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.startswith(_DIRECTIVE)]
    lines.sort(key=lambda item: bool(re.search(r" (-p|--partition)", item[1])) != ("partition name" in message))
    blamed = 0
    for number, _ in lines[:_MAX_DIRECTIVES_TRIED]:
        if not (other := refusal(number)):
            blamed = number
            break
        if not blamed and other != message:
            blamed = number
    yield Finding(path, blamed or 1, message)


def _module_argv(node: Node) -> list[str]:
    """Return a command's arguments if it changes which modules are loaded, and otherwise none."""
    argv = [(child.text or b"").decode() for child in node.children] if node.type == "command" else []
    is_change = argv[:1] == ["ml"] or (argv[:1] == ["module"] and _MODULE_ACTIONS.intersection(argv))
    return argv if is_change else []


def _replay_modules(path: Path, statements: list[Node], environment: CheckEnvironment) -> Iterator[Finding]:
    """Run the script's module commands in order, since one module may make others available."""
    replayed, uncertainty = list[str](), ""
    for node in statements:
        line, argv, code = node.start_point.row + 1, _module_argv(node), (node.text or b"").decode()
        plain = [word.strip("\"'") for word in argv]
        if argv and all(re.fullmatch(r"[\w./+@:=-]+", word) for word in plain):
            replayed.append(f"{shlex.join(plain)} >output 2>&1 || {{ echo {line}; cat output; exit 1; }}")
        elif node.type != "comment" and re.search(r"(?m)\b(module|ml|source)\s|^\s*\.\s|MODULEPATH", code):
            uncertainty = f"From line {line} on, the modules depend on what the script does when it runs."
            break
    script = "\n".join(replayed)
    # A modulefile is a program, and `use` may name the project's own.
    finished = run_if_installed(
        "module", script, environment, f"load the modules of {path}" if re.search(r"\buse\b", script) else ""
    )
    if failure := finished.status and re.search(r"(?ms)^(\d+)\n(.*)", finished.output):
        yield Finding(path, int(failure[1]), " ".join(failure[2].strip().split("\n\n")[0].split()))
    elif uncertainty or finished.status:
        raise CannotCheckError(uncertainty or finished.output.strip())


CHECK = CheckDefinition("job scripts", is_job_script, check_job_script, priority=1)
