"""Parsing a workbench's Slurm options against the allowlist, and writing a new command line from the result.

Slurm never sees the text that a workbench wrote, whether a command line, #SBATCH lines or input variables. So a
spelling that this parser and Slurm would read differently cannot bring in a refused option.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Optional

from ofa.common.errors import SlurmError, did_you_mean
from ofa.slurm.options import (
    ALTERNATIVES,
    COMMAND_REFUSALS,
    CUMULATIVE,
    NAMES,
    OPTIONS,
    REFUSALS,
    VARIABLES,
    Option,
    ValueType,
)

Options = dict[str, Optional[str]]  # keyed by long name; a flag's value is None
Setting = tuple[str, Optional[str]]  # one use of an option
USAGE_STATUS = 255  # that of sbatch and srun after a UsageError
_REPEAT = "\n"  # between the values of a cumulative option, none of which can hold it
_NODE_LISTS = ("nodelist", "exclude")
_RUNS_A_PROGRAM = ("sbatch", "srun", "salloc")
_MAX_DIRECTIVE_CHARS = 100_000


class UsageError(SlurmError):
    """An option or a value that Slurm would not understand either."""


class Grammar:
    """The options of one Slurm command. Each method raises SlurmError for a refused option or value.

    `read_file` has the caller read a file of node names, which Slurm would read on the host.
    """

    def __init__(
        self, command: str, plugin_options: Sequence[str] = (), read_file: Callable[[str], str] | None = None
    ) -> None:
        self.command = command
        self.options = {option.name: option for option in OPTIONS[command]}
        self.refusals = dict(REFUSALS) if command in _RUNS_A_PROGRAM else {}
        self._read_file = read_file if command in _RUNS_A_PROGRAM else None
        self._letters = {letter: option.name for option in OPTIONS[command] for letter in option.short}
        for spelling, reason in COMMAND_REFUSALS.get(command, {}).items():
            name, _, letters = spelling.partition("/")
            self.refusals[name] = reason
            self._letters.update(dict.fromkeys(letters, name))
        self._names = {name: name for name in (*self.options, *self.refusals) if len(name) > 1}
        self._names.update((alias, option.name) for option in OPTIONS[command] for alias in option.aliases)
        for spelling in plugin_options if command in _RUNS_A_PROGRAM else ():
            name = spelling.strip("-=")
            # Slurm accepts abbreviations, so it would read a prefix of another option's name as that option.
            if not any(taken.startswith(name) for taken in self._names):
                self.options[name] = Option(name, value_type=NAMES if spelling.endswith("=") else None)
                self._names[name] = name

    def parse(self, argv: Sequence[str]) -> tuple[Options, list[str]]:
        """Return the options that count, and the operands."""
        settings, operands = self.parse_in_order(argv)
        return combine(settings), operands

    def parse_in_order(self, argv: Sequence[str]) -> tuple[list[Setting], list[str]]:
        """Return each use of an option, and the operands. As in Slurm, options end at a script's or program's name."""
        settings: list[Setting] = []
        operands: list[str] = []
        rest = list(reversed(argv))
        while rest:
            argument = rest.pop()
            if argument == "--":
                break
            if argument.startswith("--"):
                name, equals, attached = argument[2:].partition("=")
                settings.append(self._setting(self._long(name), attached if equals else None, rest))
            elif argument.startswith("-") and argument != "-":
                for position, letter in enumerate(argument[1:], start=2):
                    option = self._short(letter)
                    attached = argument[position:] if option.value_type else ""
                    settings.append(self._setting(option, attached or None, rest))
                    if option.value_type:
                        break
            else:
                operands.append(argument)
                if self.command in _RUNS_A_PROGRAM:
                    break
        return settings, operands + rest[::-1]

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
                if extra:
                    raise SlurmError(f"{extra[0][:60]!r} is not an option. Quote a value that has spaces.")
            except SlurmError as error:
                raise type(error)(f"line {number} of the script: {error}") from None
            options = combine([*options.items(), *found.items()])
        return options

    def variables(self, environment: Mapping[str, str]) -> Options:
        """Return the options that input variables such as SBATCH_PARTITION set."""
        options: Options = {}
        for variable, name in VARIABLES.get(self.command, {}).items():
            if (value := environment.get(variable)) is None:
                continue
            option = self.options[name]
            is_switch = option.optional and not (value and option.value_type and _matches(option.value_type, value))
            if (option.value_type is None or is_switch) and re.fullmatch(r"\w{0,9}", value, re.ASCII):
                if re.fullmatch(r"|(?i:yes|true)|0*[1-9][0-9]*", value):
                    options[name] = None
            elif value:
                try:
                    options.update([self._setting(option, value, [])])
                except SlurmError as error:
                    raise SlurmError(f"{variable} is set, and {error}") from None
        return options

    def command_line(self, options: Options) -> list[str]:
        """Return arguments for Slurm, as full names with attached values, which it can read in one way only."""
        return self.arguments(
            (name, each)
            for name, value in options.items()
            for each in (value.split(_REPEAT) if value and name in CUMULATIVE else [value])
        )

    def arguments(self, settings: Iterable[Setting]) -> list[str]:
        """Return an argument for each setting, in order, so that Slurm itself decides what a repetition means."""
        arguments = []
        for name, value in settings:
            if (option := self.options.get(name)) and not option.handled_by_ofa:
                dashes, equals = ("--", "=") if len(name) > 1 else ("-", "")
                has_value = option.value_type is not None and value is not None
                arguments.append(f"{dashes}{name}{equals}{value}" if has_value else f"{dashes}{name}")
        return arguments

    def _long(self, name: str) -> Option:
        """Return the option with this name, alias or unique abbreviation."""
        candidates = {meant for spelling, meant in self._names.items() if spelling.startswith(name)}
        if name in self._names or len(candidates) == 1:
            return self._allowed(self._names.get(name) or candidates.pop())
        advice = did_you_mean(f"--{name[:60]}", [f"--{known}" for known in self.options])
        raise UsageError(f"--{name[:60]} is not available in ofa's sandbox. {advice}")

    def _short(self, letter: str) -> Option:
        if letter not in self._letters:
            raise UsageError(f"-{letter} is not available in ofa's sandbox. `{self.command} --help` lists what is.")
        return self._allowed(self._letters[letter])

    def _allowed(self, name: str) -> Option:
        if name not in self.options:
            raise SlurmError(f"--{name} is not allowed in ofa's sandbox: {self.refusals[name]}.")
        return self.options[name]

    def _setting(self, option: Option, attached: str | None, rest: list[str]) -> Setting:
        """Return the option with its checked value, taking that from the end of `rest` if none is attached."""
        if option.value_type is None:
            if attached is not None:
                raise UsageError(f"--{option.name} takes no value.")
            return option.name, None
        if attached is None and option.optional:
            return option.name, None
        if attached is None and not rest:
            raise UsageError(f"--{option.name} needs a value: {option.value_type.description}.")
        name, value_type, value = option.name, option.value_type, rest.pop() if attached is None else attached
        if self._read_file and value and (name == "nodefile" or (name in _NODE_LISTS and "/" in value)):
            try:
                value = node_list(self._read_file(value))
            except SlurmError as error:
                raise UsageError(f"--{name}: {error}") from None
            name, value_type = name.replace("nodefile", "nodelist"), NAMES
        return name, checked(f"--{name}", value_type, value)


def _matches(value_type: ValueType, value: str) -> bool:
    return bool(re.fullmatch(value_type.pattern, value, re.ASCII))


def checked(subject: str, value_type: ValueType, value: str) -> str:
    """Return the value, or raise SlurmError if it is not of that type."""
    if not _matches(value_type, value):
        raise UsageError(f"{subject} must be {value_type.description}, not {value[:60]!r}.")
    return value


def node_list(host_file: str) -> str:
    """Return the names in a file of nodes as one list. Such a file may have comments, and NAME*COUNT for repeats."""
    names: list[str] = []
    length = 0
    for line in host_file.splitlines():
        for entry in line.partition("#")[0].replace(",", ", ").split():
            repeated = re.fullmatch(r"(.+)\*([0-9]{1,5}),?", entry)
            name, count = (repeated[1], int(repeated[2])) if repeated else (entry.rstrip(","), 1)
            if (length := length + (len(name) + 1) * count) > _MAX_DIRECTIVE_CHARS:
                raise SlurmError("the file of nodes is too long. Write ranges, such as node[1-900].")
            names += [name] * count
    return ",".join(filter(None, names))


def split_directive(line: str) -> Iterator[str]:
    """Split an #SBATCH line as Slurm does: a backslash escapes any character, within single quotes too."""
    argument, quote, escaped = "", "", False
    for character in line:
        if escaped:
            argument, escaped = argument + character, False
        elif not quote and character in " \t\r\f\v":
            if argument:
                yield argument
            argument = ""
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


def combine(settings: Iterable[Setting]) -> Options:
    """Return the last value of each option, or all values of a cumulative one, in the order of their last uses."""
    uses: dict[str, list[str | None]] = {}
    for name, value in settings:
        uses[name] = uses.pop(name, [])
        uses[name].append(value)
    return {
        name: _REPEAT.join(value or "" for value in values) if name in CUMULATIVE and values[1:] else values[-1]
        for name, values in uses.items()
    }


def merge_options(*sources: Options) -> Options:
    """Combine options from several sources, of which the later ones win."""
    options: Options = {}
    for source in sources:
        replaced = {name for names in ALTERNATIVES if names & source.keys() for name in names}
        options = combine([*(setting for setting in options.items() if setting[0] not in replaced), *source.items()])
    return options


def array_size(indexes: str | None) -> int:
    """Return how many tasks a value of --array makes. A job that is not an array counts as one."""
    ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?", (indexes or "0").partition("%")[0])
    return sum(len(range(int(first), int(last or first) + 1, int(step or 1) or 1)) for first, last, step in ranges)


def max_nodes(options: Options) -> int:
    """Return the most nodes that --nodes allows, or 0 if it is not given."""
    return max(map(int, re.split("[,-]", (options.get("nodes") or "0").partition(":")[0])))
