"""Bash completion, generated from the parsers."""

from __future__ import annotations

import argparse

from ofa.cli import chat
from ofa.cli.registry import command_names, load_command

_SCRIPT = """_ofa() {{
    local typed=${{COMP_WORDS[COMP_CWORD]}} words
    case $COMP_CWORD:${{COMP_WORDS[1]}} in
    1:*) words="{commands} {flags}" ;;
{cases}
    *) words="{flags}" ;;
    esac
    [ "${{COMP_WORDS[COMP_CWORD - 1]}}" != --approve ] || words="{approval_modes}"
    COMPREPLY=($(compgen -W "$words" -- "$typed"))
}}
complete -o default -F _ofa ofa
"""


def bash_completion() -> str:
    commands = command_names()
    return _SCRIPT.format(
        commands=" ".join(commands),
        flags=_options(chat.make_parser()),
        cases="\n".join(
            f'    *:{name}) [[ $typed != -* ]] || words="{_options(load_command(name)[1])}" ;;' for name in commands
        ),
        approval_modes=" ".join(chat.APPROVAL_MODES),
    )


def _options(parser: argparse.ArgumentParser) -> str:
    shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    return " ".join(name for action in shown for name in action.option_strings)
