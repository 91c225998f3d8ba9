"""Reading a Slurm command line, #SBATCH lines or input variables into typed options, and writing a new one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Optional

from ofa.common.errors import SlurmError, did_you_mean
from ofa.slurm.options import ALIASES, ALTERNATIVES, HETEROGENEOUS, OPTIONS, REFUSALS, VARIABLES, WORDS, Option

Options = dict[str, Optional[str]]  # by long name; a flag's value is None
_RUNS_A_PROGRAM = ("sbatch", "srun")
_MAX_DIRECTIVE_CHARS = 100_000


class Grammar:
    def __init__(self, command: str, plugin_options: Sequence[str] = ()) -> None:
        self.command = command
        self.options = {option.name: option for option in OPTIONS[command]}
        for spelling in plugin_options if command in _RUNS_A_PROGRAM else ():
            name = spelling.strip("-=")
            # Slurm would take the start of a name for that option.
            if not any(taken.startswith(name) for taken in (*self.options, *REFUSALS)):
                self.options[name] = Option(name, kind=WORDS if spelling.endswith("=") else None)

    def parse(self, words: Sequence[str]) -> tuple[Options, list[str]]:
        """The options, and the other words. As in Slurm, options end at a script's or program's name."""
        options: Options = {}
        operands: list[str] = []
        rest = list(reversed(words))
        while rest:
            word = rest.pop()
            if word == "--":
                break
            if word.startswith("--"):
                name, equals, attached = word[2:].partition("=")
                option = self._long(name)
                options[option.name] = self._value(option, attached if equals else None, rest)
            elif word.startswith("-") and word != "-":
                for position, letter in enumerate(word[1:], start=2):
                    option = self._short(letter)
                    options[option.name] = self._value(option, (option.kind and word[position:]) or None, rest)
                    if option.kind:
                        break
            else:
                operands.append(word)
                if self.command in _RUNS_A_PROGRAM:
                    break
        return options, operands + rest[::-1]

    def directives(self, script: str) -> Options:
        """The #SBATCH lines before the script's first command."""
        options: Options = {}
        read = 0
        for number, line in enumerate(script.split("\n"), start=1):
            if line.strip() and not line.lstrip().startswith("#"):
                break
            if not line.startswith("#SBATCH"):
                continue
            if (read := read + len(line)) > _MAX_DIRECTIVE_CHARS:
                raise SlurmError(f"the #SBATCH lines are over {_MAX_DIRECTIVE_CHARS} characters. Shorten them.")
            try:
                found, stray = self.parse(list(directive_words(line[len("#SBATCH") :])))
                if stray and stray[0].lower() in ("hetjob", "packjob", ":"):
                    raise SlurmError(f"{HETEROGENEOUS}.")
                if stray:
                    raise SlurmError(f"{stray[0][:60]!r} is not an option. Quote a value that has spaces.")
            except SlurmError as error:
                raise SlurmError(f"line {number} of the script: {error}") from None
            options.update(found)
        return options

    def variables(self, environment: Mapping[str, str]) -> Options:
        options: Options = {}
        for variable, name in VARIABLES.get(self.command, {}).items():
            if (value := environment.get(variable)) is None:
                continue
            option = self.options[name]
            if option.kind is None or (option.optional and not value):
                if re.fullmatch(r"|(?i:yes)|0*[1-9][0-9]*", value):
                    options[name] = None
            elif value:
                try:
                    options[name] = self._value(option, value, [])
                except SlurmError as error:
                    raise SlurmError(f"{variable} is set, and {error}") from None
        return options

    def command_line(self, options: Options) -> list[str]:
        """Full names with attached values, which Slurm can read in one way only."""
        return [
            f"--{name}" if value is None else f"--{name}={value}"
            for name, value in options.items()
            if name in self.options and not self.options[name].local
        ]

    def _long(self, name: str) -> Option:
        if option := self.options.get(name) or self.options.get(ALIASES.get(name, "")):
            return option
        starting = [known for known in (*self.options, *REFUSALS) if known.startswith(name)]
        meant = starting[0] if len(starting) == 1 else name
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
        if option.kind is None:
            if attached is not None:
                raise SlurmError(f"--{option.name} takes no value.")
            return None
        # squeue and sprio do take `-j 12`, though the value is optional.
        lenient = self.command not in _RUNS_A_PROGRAM and rest and not rest[-1].startswith("-")
        if attached is None and option.optional and not lenient:
            return None
        if attached is None and not rest:
            raise SlurmError(f"--{option.name} needs a value: {option.kind.description}.")
        value = rest.pop() if attached is None else attached
        if not re.fullmatch(option.kind.pattern, value, re.ASCII):
            raise SlurmError(f"--{option.name} must be {option.kind.description}, not {value[:60]!r}.")
        return value


def directive_words(line: str) -> Iterator[str]:
    """Slurm's quoting, which is not the shell's: a backslash works in single quotes, but not on a space."""
    word, quote, escaped = "", "", False
    for character in line:
        if not quote and character in " \t\r\f\v":
            if word:
                yield word
            word, escaped = "", False
        elif escaped:
            word, escaped = word + character, False
        elif character == "\\":
            escaped = True
        elif character == quote or (not quote and character in "'\""):
            quote = "" if quote else character
        elif character == "#" and not quote:
            break
        else:
            word += character
    if quote:
        raise SlurmError(f"a {quote} is not closed.")
    if word:
        yield word


def merged(*sources: Options) -> Options:
    """Later sources win."""
    options: Options = {}
    for source in sources:
        replaced = {name for names in ALTERNATIVES if names & source.keys() for name in names}
        options = {**{name: value for name, value in options.items() if name not in replaced}, **source}
    return options


def array_size(indexes: str | None) -> int:
    ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?", (indexes or "0").partition("%")[0])
    return sum(len(range(int(first), int(last or first) + 1, int(step or 1) or 1)) for first, last, step in ranges)


def most_nodes(options: Options) -> int:
    """0 if the options leave it open."""
    return int((options.get("nodes") or "0").rpartition("-")[2])
