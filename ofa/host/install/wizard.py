"""Writing a new site.toml from the shipped one and the proposals that the administrator accepts or changes."""

from __future__ import annotations

import json
import re
import shlex
import sys
from collections.abc import Callable, Sequence

from ofa.common.errors import ConfigError, did_you_mean, printable, tell
from ofa.config.settings import Settings, overlay_settings
from ofa.host.install.proposal import Proposal


def confirm_proposals(proposals: Sequence[Proposal]) -> list[Proposal]:
    """Ask about each proposal, and return those that were kept, with their final values."""
    tell("Press Enter to take a proposal, or type another value, or - to leave the setting out.")
    return [answer for proposal in proposals if (answer := _ask(proposal))]


def settle_allocation(
    proposals: Sequence[Proposal], refusal: Callable[[Sequence[Proposal]], str], may_ask: bool
) -> list[Proposal]:
    """Try the model's allocation, and ask about it again until Slurm accepts it or the answers stay the same."""
    settled = list(proposals)
    while reason := refusal(settled):
        tell(f"Slurm would not start the model's allocation. {reason}")
        answers = settled
        if may_ask:
            tell("Change a value, or keep them all to write them as they are.")
            answers = [answer for item in settled if (answer := _ask(item) if item.table == "scheduler" else item)]
        if answers == settled:
            tell("Correct [scheduler] in site.toml before users start.")
            return settled
        settled = answers
    tell("Slurm accepts the model's allocation.")
    return settled


def _ask(proposal: Proposal) -> Proposal | None:
    table, name = proposal.table, proposal.name
    shown = shlex.join(proposal.value) if isinstance(proposal.value, list) else proposal.value
    while True:
        print(printable(f"{proposal.question} [{shown}]: "), end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise ConfigError("The input ended, so nothing was installed. --non-interactive takes every proposal.")
        if (typed := line.strip()) in ("", "-"):
            return None if typed else proposal
        try:
            value: str | int | list[str] = typed
            if isinstance(proposal.value, list):
                value = [word.rstrip(",") for word in shlex.split(typed)]
            elif isinstance(proposal.value, int) and typed.isdecimal():
                value = int(typed)
            overlay_settings(Settings(), {table: {name: value}}, "That value is not valid")
            for unknown in set(typed.split(",")).difference(proposal.choices) if proposal.choices else ():
                raise ConfigError(f"Slurm lists no {name} {unknown}. {did_you_mean(unknown, proposal.choices)}")
            return proposal._replace(value=value)
        except (ConfigError, ValueError) as error:
            tell(str(error))


def fill_template(template: str, proposals: Sequence[Proposal]) -> str:
    """Return the template with each proposed setting in place of its commented example."""
    for proposal in proposals:
        name = proposal.name
        before, after = re.split(rf"(?m)^# {name} = .*$", template, maxsplit=1)
        template = f"{before}{name} = {json.dumps(proposal.value, ensure_ascii=False)}{after}"
    return template
