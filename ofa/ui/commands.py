"""Recognising and completing the slash commands and @PATH mentions that are typed at the prompt."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from ofa.common.errors import ConfigError, did_you_mean

_OTHER_INPUT_HELP = {
    "$ COMMAND": "run a command in the sandbox yourself",
    "@PATH": "attach a file or an image to a question",
    "Alt-Enter": "start a new line; so does \\ at a line's end",
    "Ctrl-C": "stop the reply or the command",
    "Ctrl-Z": "suspend the chat; fg resumes it",
    "quit": "leave; so do exit, q and Ctrl-D",
}


class Command(NamedTuple):
    """A slash command. `run` takes the typed argument and returns the text to show."""

    name: str
    meaning: str
    run: Callable[[str], str]
    argument: str = ""  # its name in /help, in brackets if it is optional
    choices: Callable[[], Sequence[str]] = list  # completions for the argument

    @property
    def usage(self) -> str:
        return f"{self.name} {self.argument}".strip()


def help_text(commands: Sequence[Command]) -> str:
    listing = {**{command.usage: command.meaning for command in commands}, **_OTHER_INPUT_HELP}
    return "\n".join(f"{usage:15} {meaning}" for usage, meaning in listing.items())


def find_command(text: str, commands: Sequence[Command]) -> tuple[Command, str] | None:
    """Return the command that the text names, with its argument.

    Return None for a question, which may well start with a path or with the word "save".
    """
    text = "/help" if text.lower() in ("help", "?") else text
    match = re.fullmatch(r"(/[a-z]+)(?:\s+(.*))?|(save) +(\S+)", text, re.DOTALL)
    if not match:
        return None
    name, argument = match[1] or match[3], match[2] or match[4] or ""
    by_name = {command.name: command for command in commands}
    if name not in by_name:
        raise ConfigError(f"There is no {name}. {did_you_mean(name, by_name)}")
    command = by_name[name]
    if bool(argument) != bool(command.argument) and not command.argument.startswith("["):
        raise ConfigError(f"Write it as: {command.usage}")
    return command, argument


class ChatCompleter(Completer):
    """Completes slash commands, their arguments and @PATH mentions."""

    def __init__(self, commands: Sequence[Command], paths_in: Callable[[str], Sequence[str]]) -> None:
        self._commands = commands
        self._paths_in = paths_in

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        word = document.get_word_before_cursor(WORD=True)
        if word.startswith("@"):
            folder, slash, prefix = word[1:].rpartition("/")
            for name in self._paths_in(folder + slash):
                if name.startswith(prefix) and name.isprintable() and (prefix or not name.startswith(".")):
                    path = folder + slash + name
                    yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(word), display=name)
        elif text.startswith("/"):
            for command in self._commands:
                if command.name.startswith(text):
                    yield Completion(command.name, -len(text), display_meta=command.meaning)
                elif text.startswith(f"{command.name} "):
                    yield from (
                        Completion(choice, -len(word)) for choice in command.choices() if choice.startswith(word)
                    )
