"""Splitting a heterogeneous request into its components, at each `:` and each `#SBATCH hetjob`.

The real command gets a `:` only from `joined`, so no component can go without its wrapper.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from ofa.common.errors import SlurmError
from ofa.slurm.grammar import Grammar, Options, merge_options

MAX_COMPONENTS = 128  # as in Slurm
_SEPARATOR = re.compile(r"#SBATCH\s+(?:hetjob|packjob)\s*(?:#.*)?", re.IGNORECASE)
# Slurm carries options such as these on to the next component. ofa needs to know these ones itself.
_CARRIED = ("time", "account", "qos", "job-name", "chdir", "export", "input", "output", "error", "open-mode")


def split_options(grammar: Grammar, options: Options, operands: Sequence[str]) -> tuple[list[Options], list[str]]:
    """Return the options of each component of an sbatch or a salloc, and the operands after the last."""
    components, rest = [options], list(operands)
    while rest[:1] == [":"]:
        options, rest = grammar.parse(rest[1:])
        _add(components, options)
    return components, rest


def split_commands(grammar: Grammar, options: Options, operands: Sequence[str]) -> list[tuple[Options, list[str]]]:
    """Return the options and the command of each component of an srun. One with no command has the next one's."""
    components, commands, rest = [options], [], list(operands)
    while ":" in rest:
        commands.append(rest[: rest.index(":")])
        options, rest = grammar.parse(rest[rest.index(":") + 1 :])
        _add(components, options)
    commands.append(rest)
    filled = [next(filter(None, commands[index:]), []) for index in range(len(commands))]
    return list(zip(components, filled))


def split_directives(grammar: Grammar, script: str) -> list[Options]:
    """Return the options in each component's #SBATCH lines."""
    header = list(itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), script.split("\n")))
    components: list[Options] = []
    start = 0
    for end in [*(number for number, line in enumerate(header) if _SEPARATOR.fullmatch(line)), len(header)]:
        # The empty lines keep the line numbers in an error right.
        _add(components, grammar.directives("\n" * start + "\n".join(header[start:end])))
        start = end + 1
    return components


def carried_on(components: Iterable[Options]) -> list[Options]:
    """Return each component's options, with those that it takes from the one before."""

    def after(earlier: Options, options: Options) -> Options:
        return merge_options({name: earlier[name] for name in _CARRIED if name in earlier}, options)

    return list(itertools.accumulate(components, after))


def joined(command_lines: Iterable[Sequence[str]]) -> list[str]:
    """Return the components' arguments as one command line."""
    return [word for arguments in command_lines for word in (":", *arguments)][1:]


def _add(components: list[Options], options: Options) -> None:
    if len(components) == MAX_COMPONENTS:
        raise SlurmError(f"a heterogeneous job can have at most {MAX_COMPONENTS} components.")
    components.append(options)
