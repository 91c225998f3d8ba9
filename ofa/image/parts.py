"""The agent and its tools, put together for one chat. Importing this is slow, so the prompt does not wait for it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.agent import events, journal
from ofa.agent.approvals import Approvals
from ofa.agent.bench import ProjectBench
from ofa.agent.cases.writer import CaseWriter, Options
from ofa.agent.conversation import Conversation
from ofa.agent.loop import Agent
from ofa.agent.memory import remembered
from ofa.agent.outputs import Outputs
from ofa.agent.project_notes import project_notes
from ofa.agent.prompt import system_prompt
from ofa.agent.review import Review
from ofa.agent.saving import save_files
from ofa.agent.shell import Shell
from ofa.agent.slips import WithFoldedThinking
from ofa.agent.tools.base import Tool
from ofa.agent.tools.bash import BashTool
from ofa.agent.tools.circuit import circuit_tool
from ofa.agent.tools.docs import Documentation
from ofa.agent.tools.files import FileTools
from ofa.agent.tools.finding import Finder
from ofa.agent.tools.jobs import jobs_tool
from ofa.agent.tools.plan import plan_tool
from ofa.agent.tools.reading import Reader
from ofa.agent.tools.remember import Remember
from ofa.agent.tools.remote import remote_tools
from ofa.agent.tools.skill import skill_tool
from ofa.agent.tools.web import WebTools
from ofa.agent.undo import Undo
from ofa.agent.workspace import Workspace
from ofa.checks.results import Result
from ofa.config.paths import IMAGE_ROOT
from ofa.image.kept_model import KeptModel
from ofa.image.setup import Setup
from ofa.model.endpoint_backend import EndpointBackend
from ofa.model.schema_tools import WithSchemaFallback

if TYPE_CHECKING:
    from ofa.knowledge.search import Library


class Parts:
    def __init__(
        self,
        setup: Setup,
        approvals: Approvals,
        model: KeptModel | None,
        library: Callable[[], Library] | None,
        emit: events.Emit,
    ) -> None:
        outside = setup.surroundings
        self._setup = setup
        self._emit = emit
        key = os.environ.get("OFA_ENDPOINT_KEY", "")
        source = model or EndpointBackend(setup.settings.model.endpoint, key, outside.model, outside.parameters)
        self.workspace = Workspace(outside.folders, outside.project or Path("/"))
        self._outputs = Outputs(setup.state)
        self.reader = Reader(self.workspace, self._outputs, source.sees_images)
        self.undo = Undo(self.workspace, outside.project, lambda: self.journal.folder / "undo", emit)
        self.remember = Remember(setup.paths, approvals)
        self.documentation = Documentation(library) if library else None
        self.bash = shell = None
        if outside.open_workbench:
            shell = Shell(outside.open_workbench)
            self.bash = BashTool(shell, self.workspace, self._outputs, self.undo, approvals, emit, setup.settings)
        bench = ProjectBench(self.workspace, shell, approvals)
        kinds = setup.mode.checks if setup.is_checked else ()
        self.review = Review(bench, kinds, self.undo.take_changed, self.workspace.shown, self._report)
        options = Options(setup.is_fast, setup.is_checked, self._save_case if setup.save_to else None)
        self.cases = CaseWriter(bench, library, options, emit, self._report)
        backend = WithSchemaFallback(WithFoldedThinking(source))
        conversation = self._conversation(setup.start)
        self.agent = Agent(
            backend,
            source.window,
            conversation,
            self._tools(approvals),
            self.documentation,
            emit,
            [self.cases, self.review],
        )

    def start_afresh(self) -> None:
        self.agent.conversation = self._conversation(journal.new_conversation(self._setup.mode.name))
        self.cases.forget()
        self.cases.start_turn()
        if self.documentation:
            self.documentation.forget_topic()

    def system(self) -> str:
        setup, outside = self._setup, self._setup.surroundings
        layers = [IMAGE_ROOT, setup.paths.root]
        rules = system_prompt(setup.mode, layers, setup.settings, outside.folders, self.bash is not None)
        notes = project_notes(self.workspace, outside.project, self._emit) if outside.project else ""
        return "\n\n".join(filter(None, [rules, notes, remembered(setup.paths)]))

    def _conversation(self, start: journal.Saved) -> Conversation:
        folder, rescue = self._setup.conversations, self._setup.surroundings.create_in_state
        self.journal = journal.Journal(folder, start, lambda text: self._emit(events.Notice(text)), rescue)
        return Conversation(self.system(), self.journal, start.entries, start.plan)

    def _tools(self, approvals: Approvals) -> list[Tool]:
        setup = self._setup
        return [
            self.reader.tool(),
            *FileTools(self.workspace, self.reader, self.undo, approvals).tools(),
            *Finder(self.workspace, self._outputs).tools(),
            *([self.bash.tool()] if self.bash else []),
            *([jobs_tool(setup.surroundings.describe_jobs)] if setup.surroundings.describe_jobs else []),
            *(self.documentation.tools() if self.documentation else []),
            *(WebTools(approvals).tools() if setup.settings.web.enabled else []),
            *remote_tools(setup.settings, approvals, lambda text: self._emit(events.Notice(text))),
            *(tool for tool in (self.cases.tool(), circuit_tool()) if tool.name in setup.mode.tools),
            plan_tool(self._on_plan),
            skill_tool(setup.skills),
            self.remember.tool(),
        ]

    def _report(self, result: Result, shown: Callable[[Path], str]) -> None:
        self._emit(events.Checked(**result.as_json(shown), text=result.as_text(shown)))

    def _save_case(self, files: Mapping[str, str]) -> str:
        folder = self.workspace.first_folder / (self._setup.save_to or "")
        return save_files(files, str(folder), self.workspace, self.undo)

    def _on_plan(self, plan: events.Plan) -> None:
        self.agent.conversation.set_plan(plan)
        self._emit(plan)
