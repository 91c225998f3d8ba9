"""Reading a Slurm command line or #SBATCH lines into typed options, and writing a new one."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Optional

from ofa.errors import SlurmError, did_you_mean
from ofa.slurm.options import ALIASES, OPTIONS, REFUSALS, Option

Options = dict[str, Optional[str]]  # by long name; a flag's value is None


def parse(command: str, words: Sequence[str]) -> tuple[Options, list[str]]:
    """The options, and the other words. As in Slurm, sbatch's options end at the script's name."""
    options: Options = {}
    operands: list[str] = []
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        if word == "--":
            break
        if word.startswith("--"):
            name, equals, attached = word[2:].partition("=")
            option = _long(command, name)
            options[option.name] = _value(option, attached if equals else None, rest)
        elif word.startswith("-") and word != "-":
            for position, letter in enumerate(word[1:], start=2):
                option = _short(command, letter)
                options[option.name] = _value(option, (option.kind and word[position:]) or None, rest)
                if option.kind:
                    break
        else:
            operands.append(word)
            if command == "sbatch":
                break
    return options, operands + rest[::-1]


def directives(script: str) -> Options:
    """The #SBATCH lines before the script's first command."""
    options: Options = {}
    for number, line in enumerate(script.split("\n"), start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if not line.startswith("#SBATCH"):
            continue
        try:
            found, stray = parse("sbatch", shlex.split(line[len("#SBATCH") :], comments=True))
            if stray[:1] in (["hetjob"], ["packjob"]):
                raise SlurmError("heterogeneous jobs are not supported. Submit each part as a job.")
            if stray:
                raise SlurmError(f"{stray[0]!r} is not an option. Quote a value that has spaces.")
        except (SlurmError, ValueError) as error:
            raise SlurmError(f"line {number} of the script: {error}") from None
        options.update(found)
    return options


def input_variables(environment: Mapping[str, str]) -> Options:
    names = {"ACCOUNT": "account", "PARTITION": "partition", "QOS": "qos", "TIMELIMIT": "time"}
    found = {option: environment.get(f"SBATCH_{variable}") for variable, option in names.items()}
    return parse("sbatch", [f"--{option}={value}" for option, value in found.items() if value])[0]


def command_line(command: str, options: Options) -> list[str]:
    """Full names with attached values, which Slurm can read in one way only."""
    forwarded = {option.name for option in OPTIONS[command] if not option.local}
    return [
        f"--{name}" if value is None else f"--{name}={value}"
        for name, value in options.items()
        if name in forwarded
    ]


def _long(command: str, name: str) -> Option:
    by_name = {option.name: option for option in OPTIONS[command]}
    if option := by_name.get(name) or by_name.get(ALIASES.get(name, "")):
        return option
    if name in REFUSALS:
        raise SlurmError(f"--{name} is not allowed in ofa's sandbox: {REFUSALS[name]}.")
    advice = did_you_mean(f"--{name[:60]}", [f"--{known}" for known in by_name])
    raise SlurmError(f"--{name[:60]} is not available in ofa's sandbox. {advice}")


def _short(command: str, letter: str) -> Option:
    for option in OPTIONS[command]:
        if option.short == letter:
            return option
    raise SlurmError(f"-{letter} is not available in ofa's sandbox. `{command} --help` lists what is.")


def _value(option: Option, attached: str | None, rest: list[str]) -> str | None:
    if option.kind is None:
        if attached is not None:
            raise SlurmError(f"--{option.name} takes no value.")
        return None
    if attached is None and option.optional:
        return None
    if attached is None and not rest:
        raise SlurmError(f"--{option.name} needs a value: {option.kind.description}.")
    value = rest.pop() if attached is None else attached
    if not re.fullmatch(option.kind.pattern, value, re.ASCII):
        raise SlurmError(f"--{option.name} must be {option.kind.description}, not {value[:60]!r}.")
    return value
