"""Parsing a workbench's Slurm options against the allowlist, and writing a new command line from the result.

Slurm never sees the text that a workbench wrote, whether a command line, #SBATCH lines or input variables. So a
spelling that this parser and Slurm would read differently cannot bring in a refused option.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Optional

from ofa.common.errors import SlurmError, did_you_mean
from ofa.slurm.options import ALIASES, ALTERNATIVES, HETEROGENEOUS, NAMES, OPTIONS, REFUSALS, VARIABLES, Option

Options = dict[str, Optional[str]]  # keyed by long name; a flag's value is None
_RUNS_A_PROGRAM = ("sbatch", "srun")
_MAX_DIRECTIVE_CHARS = 100_000


class Grammar:
    """The options of one Slurm command. Each method raises SlurmError for a refused option or value."""

    def __init__(self, command: str, plugin_options: Sequence[str] = ()) -> None:
        self.command = command
        self.options = {option.name: option for option in OPTIONS[command]}
        for spelling in plugin_options if command in _RUNS_A_PROGRAM else ():
            name = spelling.strip("-=")
            # Slurm accepts abbreviations, so it would read a prefix of another option's name as that option.
            if not any(taken.startswith(name) for taken in (*self.options, *REFUSALS)):
                self.options[name] = Option(name, value_type=NAMES if spelling.endswith("=") else None)

    def parse(self, argv: Sequence[str]) -> tuple[Options, list[str]]:
        """Return the options and the operands. As in Slurm, options end at a script's or program's name."""
        options: Options = {}
        operands: list[str] = []
        rest = list(reversed(argv))
        while rest:
            argument = rest.pop()
            if argument == "--":
                break
            if argument.startswith("--"):
                name, equals, attached = argument[2:].partition("=")
                option = self._long(name)
                options[option.name] = self._value(option, attached if equals else None, rest)
            elif argument.startswith("-") and argument != "-":
                for position, letter in enumerate(argument[1:], start=2):
                    option = self._short(letter)
                    attached = argument[position:] if option.value_type else ""
                    options[option.name] = self._value(option, attached or None, rest)
                    if option.value_type:
                        break
            else:
                operands.append(argument)
                if self.command in _RUNS_A_PROGRAM:
                    break
        return options, operands + rest[::-1]

    def directives(self, script: str) -> Options:
        """Return the options in the #SBATCH lines before the script's first command."""
        options: Options = {}
        length = 0
        for number, line in enumerate(script.split("\n"), start=1):
            if line.strip() and not line.lstrip().startswith("#"):
                break
            if not line.startswith("#SBATCH"):
                continue
            if (length := length + len(line)) > _MAX_DIRECTIVE_CHARS:
                raise SlurmError(f"the #SBATCH lines are over {_MAX_DIRECTIVE_CHARS} characters. Shorten them.")
            try:
                found, extra = self.parse(list(split_directive(line[len("#SBATCH") :])))
                if extra and extra[0].lower() in ("hetjob", "packjob", ":"):
                    raise SlurmError(f"{HETEROGENEOUS}.")
                if extra:
                    raise SlurmError(f"{extra[0][:60]!r} is not an option. Quote a value that has spaces.")
            except SlurmError as error:
                raise SlurmError(f"line {number} of the script: {error}") from None
            options.update(found)
        return options

    def variables(self, environment: Mapping[str, str]) -> Options:
        """Return the options that input variables such as SBATCH_PARTITION set."""
        options: Options = {}
        for variable, name in VARIABLES.get(self.command, {}).items():
            if (value := environment.get(variable)) is None:
                continue
            option = self.options[name]
            if option.value_type is None or (option.optional and not value):
                if re.fullmatch(r"|(?i:yes)|0*[1-9][0-9]*", value):
                    options[name] = None
            elif value:
                try:
                    options[name] = self._value(option, value, [])
                except SlurmError as error:
                    raise SlurmError(f"{variable} is set, and {error}") from None
        return options

    def command_line(self, options: Options) -> list[str]:
        """Return arguments for Slurm, as full names with attached values, which it can read in one way only."""
        return [
            f"--{name}" if value is None else f"--{name}={value}"
            for name, value in options.items()
            if name in self.options and not self.options[name].handled_by_ofa
        ]

    def _long(self, name: str) -> Option:
        """Return the option with this name, alias or unique abbreviation."""
        if option := self.options.get(name) or self.options.get(ALIASES.get(name, "")):
            return option
        candidates = [known for known in (*self.options, *REFUSALS) if known.startswith(name)]
        meant = candidates[0] if len(candidates) == 1 else name
        if meant in self.options:
            return self.options[meant]
        if meant in REFUSALS:
            raise SlurmError(f"--{meant} is not allowed in ofa's sandbox: {REFUSALS[meant]}.")
        advice = did_you_mean(f"--{name[:60]}", [f"--{known}" for known in self.options])
        raise SlurmError(f"--{name[:60]} is not available in ofa's sandbox. {advice}")

    def _short(self, letter: str) -> Option:
        for option in self.options.values():
            if option.short == letter:
                return option
        raise SlurmError(f"-{letter} is not available in ofa's sandbox. `{self.command} --help` lists what is.")

    def _value(self, option: Option, attached: str | None, rest: list[str]) -> str | None:
        """Return the option's checked value, taking it from the end of `rest` if none is attached."""
        if option.value_type is None:
            if attached is not None:
                raise SlurmError(f"--{option.name} takes no value.")
            return None
        # An optional value must be attached, except that squeue and sprio also accept `-j 12`.
        lenient = self.command not in _RUNS_A_PROGRAM and rest and not rest[-1].startswith("-")
        if attached is None and option.optional and not lenient:
            return None
        if attached is None and not rest:
            raise SlurmError(f"--{option.name} needs a value: {option.value_type.description}.")
        value = rest.pop() if attached is None else attached
        if not re.fullmatch(option.value_type.pattern, value, re.ASCII):
            raise SlurmError(f"--{option.name} must be {option.value_type.description}, not {value[:60]!r}.")
        return value


def split_directive(line: str) -> Iterator[str]:
    """Split an #SBATCH line as Slurm does: a backslash works within single quotes, but does not escape a space."""
    argument, quote, escaped = "", "", False
    for character in line:
        if not quote and character in " \t\r\f\v":
            if argument:
                yield argument
            argument, escaped = "", False
        elif escaped:
            argument, escaped = argument + character, False
        elif character == "\\":
            escaped = True
        elif character == quote or (not quote and character in "'\""):
            quote = "" if quote else character
        elif character == "#" and not quote:
            break
        else:
            argument += character
    if quote:
        raise SlurmError(f"a {quote} is not closed.")
    if argument:
        yield argument


def merge_options(*sources: Options) -> Options:
    """Combine options from several sources, of which the later ones win."""
    options: Options = {}
    for source in sources:
        replaced = {name for names in ALTERNATIVES if names & source.keys() for name in names}
        options = {**{name: value for name, value in options.items() if name not in replaced}, **source}
    return options


def array_size(indexes: str | None) -> int:
    """Return how many tasks a value of --array makes. A job that is not an array counts as one."""
    ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?", (indexes or "0").partition("%")[0])
    return sum(len(range(int(first), int(last or first) + 1, int(step or 1) or 1)) for first, last, step in ranges)


def max_nodes(options: Options) -> int:
    """Return the most nodes that --nodes allows, or 0 if it is not given."""
    return int((options.get("nodes") or "0").rpartition("-")[2])
