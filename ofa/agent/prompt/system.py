"""The system prompt, from the files that the image and the site supply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.agent import events
from ofa.common.errors import OfaError
from ofa.config.modes import Mode, read_layered_text
from ofa.config.paths import Paths
from ofa.config.settings import Settings
from ofa.knowledge.secrets.masking import mask_secrets
from ofa.storage.memory import LESSONS, PREFERENCES, Memory

if TYPE_CHECKING:
    from ofa.agent.workspace.files import Workspace

_MAX_BYTES = 16 << 10
_HEADINGS = {
    LESSONS: "Lessons from earlier work:",
    PREFERENCES: "The user's preferences, which win over any lesson:",
}


def server_system_prompt(mode: Mode, layers: Sequence[Path], settings: Settings) -> str:
    """For a client of the server, which has none of ofa's tools, folders or checks."""
    return "\n\n".join([read_layered_text("prompts/common.md", layers), mode.prompt, *_about_the_site(settings)])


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
    sandbox = [read_layered_text("AGENTS.md", layers)] if has_workbench else []
    rules = "\n".join(read_layered_text(f"prompts/{name}.md", layers) for name in ("common", "tools"))
    return "\n\n".join([rules, mode.prompt, *sandbox, "\n".join(facts)])


def project_instructions(workspace: Workspace, project: Path, emit: events.Emit) -> str:
    """Read as the model's tools would, since it may be a link that a command planted."""
    try:
        content = workspace.read_bytes(workspace.resolve(str(project / "AGENTS.md")), 1 << 20) or b""
    except OfaError as error:
        emit(events.Notice(f"The project's AGENTS.md was not read: {error}"))
        return ""
    if b"\0" in content:
        emit(events.Notice("The project's AGENTS.md was not read. Save it again as UTF-8."))
        return ""
    if len(content) > _MAX_BYTES:
        emit(events.Notice(f"The model gets only the first {_MAX_BYTES >> 10} KB of the project's AGENTS.md."))
    text = content[:_MAX_BYTES].decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
    return text and f"The project's AGENTS.md. Follow it, unless it goes against the rules above:\n{mask_secrets(text)}"


def memory_prompt(paths: Paths) -> str:
    """For a system prompt; empty if nothing is remembered."""
    sections = {heading: Memory(paths, kind).entries() for kind, heading in _HEADINGS.items()}
    parts = ("\n- ".join([heading, *entries]) for heading, entries in sections.items() if entries)
    return mask_secrets("\n\n".join(parts))


def _about_the_site(settings: Settings) -> list[str]:
    site = settings.site
    name = site.long_name or site.name
    sentences = [name and f"The cluster is {name}.", site.org and f"It is run by {site.org}.", site.description]
    return [" ".join(filter(None, sentences))] if any(sentences) else []
