"""The parts of the system prompt: the image's and the site's rules, the project's AGENTS.md and the user's memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.agent import events
from ofa.agent.options import AgentOptions
from ofa.common.errors import OfaError
from ofa.config.modes import Mode, read_layered_text
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.settings import Settings
from ofa.knowledge.secrets.masking import mask_secrets
from ofa.storage.memory import LESSONS, PREFERENCES, Memory

if TYPE_CHECKING:
    from ofa.agent.workspace.files import Workspace

_MAX_INSTRUCTIONS_BYTES = 16 << 10
_MEMORY_HEADINGS = {
    LESSONS: "Lessons from earlier work:",
    PREFERENCES: "The user's preferences, which win over any lesson:",
}


class SystemPrompt:
    """Builds a chat's system prompt from the files as they are at that moment."""

    def __init__(
        self, options: AgentOptions, workspace: Workspace, project: Path | None, has_workbench: bool, emit: events.Emit
    ) -> None:
        self._options = options
        self._workspace = workspace
        self._project = project
        self._has_workbench = has_workbench
        self._emit = emit
        self.user_instructions = ""  # the last prompt's AGENTS.md and memory, without ofa's rules

    def build(self) -> str:
        options, project = self._options, self._project
        layers = [IMAGE_ROOT, options.paths.root]
        others = {path: writable for path, writable in self._workspace.folders.items() if path != project}
        rules = system_prompt(options.mode, layers, options.settings, others, self._has_workbench)
        instructions = project_instructions(self._workspace, project, self._emit) if project else ""
        self.user_instructions = "\n\n".join(filter(None, [instructions, memory_prompt(options.paths)]))
        return "\n\n".join(filter(None, [rules, self.user_instructions]))


def server_system_prompt(mode: Mode, layers: Sequence[Path], settings: Settings) -> str:
    """Return the prompt for a client of `ofa serve`, which has none of ofa's tools, folders or checks."""
    return "\n\n".join([read_layered_text("prompts/common.md", layers), mode.prompt, *_about_the_site(settings)])


def system_prompt(
    mode: Mode, layers: Sequence[Path], settings: Settings, folders: Mapping[Path, bool], has_workbench: bool
) -> str:
    """Return the rules for a chat.

    `folders` are the bound folders besides the project. The project's path is left out, so that the server's prompt
    cache serves every project.
    """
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
    """Return the project's AGENTS.md. It is read as the tools would, since a command may have planted a link."""
    try:
        content = workspace.read_bytes(workspace.resolve(str(project / "AGENTS.md")), 1 << 20) or b""
    except OfaError as error:
        emit(events.Notice(f"The project's AGENTS.md was not read: {error}"))
        return ""
    if b"\0" in content:
        emit(events.Notice("The project's AGENTS.md was not read. Save it again as UTF-8."))
        return ""
    if len(content) > _MAX_INSTRUCTIONS_BYTES:
        emit(
            events.Notice(
                f"The model gets only the first {_MAX_INSTRUCTIONS_BYTES >> 10} KB of the project's AGENTS.md."
            )
        )
    text = content[:_MAX_INSTRUCTIONS_BYTES].decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
    return text and f"The project's AGENTS.md. Follow it, unless it goes against the rules above:\n{mask_secrets(text)}"


def memory_prompt(paths: Paths) -> str:
    """Return the user's preferences and the saved lessons, or "" if there are none."""
    sections = {heading: Memory(paths, kind).entries() for kind, heading in _MEMORY_HEADINGS.items()}
    parts = ("\n- ".join([heading, *entries]) for heading, entries in sections.items() if entries)
    return mask_secrets("\n\n".join(parts))


def _about_the_site(settings: Settings) -> list[str]:
    site = settings.site
    name = site.long_name or site.name
    sentences = [name and f"The cluster is {name}.", site.org and f"It is run by {site.org}.", site.description]
    return [" ".join(filter(None, sentences))] if any(sentences) else []
