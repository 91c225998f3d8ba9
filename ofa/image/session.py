"""Putting a chat's parts together. The slow ones load in the background, each once."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.agent.prompt import system_prompt
from ofa.config.modes import Mode
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.site import Settings
from ofa.errors import OfaError, SandboxError, SlurmError
from ofa.image.kept_model import KeptModel
from ofa.image.once import once
from ofa.image.surroundings import Surroundings
from ofa.wire import in_background

if TYPE_CHECKING:
    from ofa.agent.loop import Agent
    from ofa.agent.tools.bash import BashTool
    from ofa.agent.workspace import Workspace
    from ofa.knowledge.search import Library


class _Parts(NamedTuple):
    agent: Agent
    workspace: Workspace
    bash: BashTool | None


class Session:
    def __init__(
        self,
        mode: Mode,
        retrieve: bool,
        paths: Paths,
        settings: Settings,
        surroundings: Surroundings,
        approvals: Approvals,
        emit: events.Emit,
    ) -> None:
        layers = [IMAGE_ROOT, paths.root]
        self._mode = mode
        has_workbench = surroundings.open_workbench is not None
        self._system = system_prompt(self._mode, layers, settings, surroundings.folders, has_workbench)
        self._retrieves = retrieve and bool(mode.collections)
        self._settings = settings
        self._surroundings = surroundings
        self._approvals = approvals
        self._emit = emit
        self._library = once(self._open_library)
        self._model = None if settings.model.endpoint else KeptModel(surroundings, emit)
        self._parts = once(self._assemble)
        self._warm = False
        self.title = f"ofa {self._mode.name}, {surroundings.model}"
        if settings.model.endpoint:
            self.title += f" at {settings.model.endpoint}"

    def warm_up(self, interactive: bool = True) -> None:
        if not self._warm:
            self._warm = True
            if self._model:
                self._model.start_loading(report_failure=interactive)
            in_background(self._load_libraries)
            if interactive:
                in_background(self._announce_job_ends)

    def ask(self, question: str) -> bool:
        self.warm_up(interactive=False)
        ok = self._parts().agent.turn(question)
        for notice in self._surroundings.notices():
            self._emit(events.Notice(notice))
        return ok

    def run_command(self, command: str) -> None:
        from ofa.model.backend import Message

        parts = self._parts()
        if parts.bash is None:
            raise SandboxError("Commands need the launcher, which makes their sandbox. Start with `ofa`.")
        outcome = parts.bash.for_person(command)
        self._emit(events.ToolFinished("bash", outcome.ok, outcome.for_person))
        parts.agent.conversation.add(Message("user", f"I ran `{command}`:\n{outcome.for_model}"))

    def clear(self) -> None:
        self._parts().agent.conversation.clear()

    def folder(self) -> Path:
        return self._parts().workspace.folder

    def describe_sandbox(self) -> str:
        folders = self._surroundings.folders.items()
        lines = [f"{'writable ' if writable else 'read-only'}  {path}" for path, writable in folders]
        return "\n".join(
            [*(lines or ["None of your folders."]), f"Network for commands: {self._settings.sandbox.network}"]
        )

    def describe_jobs(self, job_id: str) -> str:
        if self._surroundings.describe_jobs is None:
            raise SlurmError("Slurm cannot be reached from here. Start `ofa` on a cluster.")
        return self._surroundings.describe_jobs(job_id, 0)

    def _announce_job_ends(self) -> None:
        for text in self._surroundings.job_ends():
            self._emit(events.Notice(text))

    def _load_libraries(self) -> None:
        with contextlib.suppress(OfaError):  # the first question meets it again, and reports it
            if self._retrieves:
                self._library()
            self._parts()

    def _open_library(self) -> Library:
        from ofa.image.documents import open_library

        return open_library(self._mode.collections)

    def _assemble(self) -> _Parts:
        from ofa.agent.conversation import Conversation
        from ofa.agent.loop import Agent
        from ofa.agent.shell import Shell
        from ofa.agent.tools.bash import BashTool
        from ofa.agent.tools.docs import Documentation
        from ofa.agent.tools.files import FileTools
        from ofa.agent.tools.jobs import jobs_tool
        from ofa.agent.workspace import Workspace
        from ofa.model.endpoint_backend import EndpointBackend
        from ofa.model.schema_tools import WithSchemaFallback

        outside = self._surroundings
        workspace = Workspace(outside.folders, outside.project or Path("/"))
        tools = FileTools(workspace, self._approvals).tools()
        bash = documentation = None
        if outside.open_workbench:
            has_network = self._settings.sandbox.network == "host"
            bash = BashTool(Shell(outside.open_workbench), workspace, self._approvals, self._emit, has_network)
            tools.append(bash.tool())
        if outside.describe_jobs:
            tools.append(jobs_tool(outside.describe_jobs))
        if self._retrieves:
            documentation = Documentation(self._library)
            tools += documentation.tools()
        key = os.environ.get("OFA_ENDPOINT_KEY", "")
        backend = self._model or EndpointBackend(self._settings.model.endpoint, key, outside.model, outside.parameters)
        agent = Agent(WithSchemaFallback(backend), Conversation(self._system), tools, documentation, self._emit)
        return _Parts(agent, workspace, bash)
