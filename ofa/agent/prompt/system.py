"""The system prompt, from the files that the image and the site supply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.config.modes import Mode, layered_text
from ofa.config.settings import Settings


def served_prompt(mode: Mode, layers: Sequence[Path], settings: Settings) -> str:
    """For a client of the server, which has none of ofa's tools, folders or checks."""
    return "\n\n".join([layered_text("prompts/common.md", layers), mode.prompt, *_about_the_site(settings)])


def system_prompt(
    mode: Mode, layers: Sequence[Path], settings: Settings, folders: Mapping[Path, bool], has_workbench: bool
) -> str:
    """`folders` are those besides the project. Its own path is left out, so that the server's cache serves them all."""
    facts = _about_the_site(settings)
    if bound := ", ".join(f"{path}{'' if writable else ' (read-only)'}" for path, writable in folders.items()):
        facts.append(f"You also see: {bound}.")
    if not has_workbench:
        facts.append("You cannot run commands in this session. Give the user the commands to run.")
    elif settings.sandbox.network == "host":
        facts.append("At this site, your commands and jobs do have the network.")
    if has_workbench and settings.sandbox.software == "host":
        facts.append("`module` and the site's MPI work.")
    elif has_workbench:
        facts.append("You have git, make, gcc, g++, gfortran and python3, but no modules or MPI.")
    sandbox = [layered_text("AGENTS.md", layers)] if has_workbench else []
    rules = "\n".join(layered_text(f"prompts/{name}.md", layers) for name in ("common", "tools"))
    return "\n\n".join([rules, mode.prompt, *sandbox, "\n".join(facts)])


def _about_the_site(settings: Settings) -> list[str]:
    site = settings.site
    name = site.long_name or site.name
    sentences = [name and f"The cluster is {name}.", site.org and f"It is run by {site.org}.", site.description]
    return [" ".join(filter(None, sentences))] if any(sentences) else []
