"""Listing skills, and turning them on and off: /skills and /skill."""

from __future__ import annotations

from ofa.agent.history.conversation import EntryKind
from ofa.agent.prompt.skills import installed_skills
from ofa.app.session import Session
from ofa.app.slash_commands.registry import slash_command
from ofa.common.errors import ConfigError


@slash_command("/skills", "list the skills", order=140)
def list_skills(session: Session, _: str) -> str:
    skills, active = installed_skills(session.options.paths), session.agent().conversation.skills()
    return "\n".join(f"{'*' if name in active else ' '} {name:16} {skills.summary(name)}" for name in skills.names())


@slash_command(
    "/skill",
    "turn one on; `off NAME` or `off all` ends it",
    "NAME",
    completions=lambda session: installed_skills(session.options.paths).names(),
    order=150,
)
def switch_skill(session: Session, argument: str) -> str:
    conversation = session.agent().conversation
    first_word, _, name = argument.partition(" ")
    if first_word != "off":
        if argument not in conversation.skills():
            conversation.add_skill(argument, installed_skills(session.options.paths).text(argument))
        return f"{argument} is on."
    ended = [skill for skill in conversation.skills() if name in (skill, "all")]
    if not ended:
        raise ConfigError("No such skill is on. /skills marks those that are.")
    conversation.rewrite(
        [entry for entry in conversation.entries if entry.kind is not EntryKind.SKILL or entry.label not in ended]
    )
    return f"Turned off {', '.join(ended)}."
