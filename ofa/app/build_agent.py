"""The agent and its tools, put together for one chat. Importing this is slow, so the prompt does not wait for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.agent.auto_checks import AutoChecker
from ofa.agent.evidence import Evidence
from ofa.agent.guided.guide import Guide
from ofa.agent.guided.turn import Resources
from ofa.agent.history import journal
from ofa.agent.history.context_window import ContextWindow
from ofa.agent.history.conversation import Conversation
from ofa.agent.loop import AgentLoop
from ofa.agent.openfoam.writer import CaseWriter, Options
from ofa.agent.prompt.briefing import Briefing, BriefingBuilder
from ofa.agent.prompt.intent import Goal, Intent
from ofa.agent.prompt.need_for_docs import DocsNeed, need_for_docs
from ofa.agent.prompt.system import memory_prompt, project_instructions, system_prompt
from ofa.agent.reply_strategy import NativeToolCalling
from ofa.agent.tools.bash import BashTool
from ofa.agent.tools.docs import DocumentationSearch
from ofa.agent.tools.edit import FileEditor
from ofa.agent.tools.jobs import jobs_tool
from ofa.agent.tools.mcp_client import mcp_tools
from ofa.agent.tools.optional.circuit import circuit_tool
from ofa.agent.tools.plan import plan_tool
from ofa.agent.tools.read import FileReader
from ofa.agent.tools.remember import Remember
from ofa.agent.tools.search_files import FileSearcher
from ofa.agent.tools.skill import skill_tool
from ofa.agent.tools.toolbox import Toolbox
from ofa.agent.tools.web import WebTools
from ofa.agent.workspace.check_environment import ProjectCheckEnvironment
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.outputs import OutputStore
from ofa.agent.workspace.saving import save_files
from ofa.agent.workspace.shell import Shell
from ofa.agent.workspace.undo import UndoClient
from ofa.app.library import open_library
from ofa.app.managed_backend import ManagedBackend
from ofa.app.setup import Setup
from ofa.checks.environment import CheckEnvironment, read_text
from ofa.checks.job import is_job_script
from ofa.checks.results import CannotCheckError, Result
from ofa.common.once import once
from ofa.config.modes import DEFAULT_BUDGET
from ofa.config.paths import IMAGE_ROOT
from ofa.model.output_repair.thinking import ThinkTagParser

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_SMALL_MODELS_BUDGET = 2500  # in characters of documentation; such a model mostly runs on a CPU


class Parts:
    def __init__(
        self,
        setup: Setup,
        approvals: Approvals,
        model: ManagedBackend,
        library: Callable[[], Library] | None,
        emit: events.Emit,
    ) -> None:
        outside = setup.environment
        self._setup = setup
        self._emit = emit
        source = model
        self.workspace = Workspace(outside.folders, outside.project or Path("/"))
        self._outputs = OutputStore(setup.environment.state)
        self.reader = FileReader(self.workspace, self._outputs, source.sees_images)
        self.undo = UndoClient(
            self.workspace, outside.call_history, lambda: self.journal.id, emit, outside.covers_commands
        )
        self.remember = Remember(setup.paths, approvals)
        self.documentation = DocumentationSearch(library) if library else None
        self._strict_library = once(self._open_strict_library)
        self.bash = shell = None
        if outside.has_launcher:
            shell = Shell(outside.open_workbench)
            self.bash = BashTool(shell, self.workspace, self._outputs, self.undo, approvals, emit, setup.settings)
        bench = ProjectCheckEnvironment(self.workspace, shell, approvals)
        kinds = setup.mode.checks if setup.is_checked else ()
        self.evidence = Evidence(
            self.undo.take_changed_paths,
            self.workspace.display_path,
            lambda path: is_job_script(path, _text_or_nothing(path, bench)),
            can_run=shell is not None,
            refusals=lambda: approvals.refusal_count,
        )
        self.review = AutoChecker(
            bench, kinds, lambda: self.evidence.last_changed, self.workspace.display_path, self._report
        )
        options = Options(setup.is_fast, setup.is_checked, self._save_case if setup.save_to else None)
        self.cases = CaseWriter(bench, library, options, emit, self._report)
        self._briefer = BriefingBuilder(
            self.workspace, self.reader, outside.describe_jobs if outside.has_slurm else None
        )
        self._toolbox = self._tools(approvals)
        self._model = ThinkTagParser(source)
        resources = Resources(
            self._model,
            self.evidence,
            self.workspace,
            self.reader,
            lambda name: self.review.errors_in(self.workspace.resolve(name)),
            lambda: self._notes,
        )
        self._guide = Guide(resources, self.cases.is_writing)
        self._is_guided = once(lambda: source.abilities().is_small)
        free = NativeToolCalling(self._model)
        self.agent = AgentLoop(
            lambda: self._guide if self._is_guided() else free,
            ContextWindow(self._model, lambda: self._toolbox.specs, source.window, emit),
            self._conversation(setup.start),
            self._toolbox,
            self.evidence,
            emit,
            [self.cases, self.review, self._guide],
        )

    def turn(self, typed: str, piped: str, is_a_case: bool) -> bool:
        attached, images = "", list[bytes]()
        if "@" in typed:
            from ofa.agent.prompt.attachments import attachments

            attached, images = attachments(typed, self.workspace, self.reader, self._emit)
        briefing = self._briefer.build(typed)
        if is_a_case or (piped and not briefing.is_about_files):  # then the result is in the reply
            briefing = briefing._replace(
                intent=Intent(Goal.QUESTION if briefing.intent.goal is not Goal.RUN else Goal.OPEN)
            )
        self.undo.start_turn(typed)
        self.evidence.start_turn(briefing.intent)
        self.review.start_turn()
        self.cases.start_turn()
        self.remember.start_turn(typed)
        self._guide.start_turn(typed, briefing, piped)
        question = "\n\n".join(filter(None, [typed, piped]))
        case = self.cases.begin(f"{typed} {piped}") if is_a_case else ""

        def look() -> str:
            passages = self._passages(question, briefing)
            holds = self.agent.conversation.holds
            unseen = [part for part in briefing.parts if not holds(part) and part.partition("\n")[0] not in attached]
            self._toolbox.offer_for(typed, passages)
            return "\n\n".join(filter(None, [passages, "\n".join(unseen), attached, case]))

        return self.agent.run_turn(
            question, look, images, self.documentation.take_citations if self.documentation else list
        )

    def _passages(self, question: str, briefing: Briefing) -> str:
        if self.documentation is None:
            return ""
        need = need_for_docs(question, briefing, self._setup.mode.name, self.documentation.has_topic)
        # A small model's procedures use no passages.
        if need is DocsNeed.NONE or (briefing.intent.is_task and self._is_guided()):
            return ""
        budget = _SMALL_MODELS_BUDGET if self._is_guided() else DEFAULT_BUDGET
        return self.documentation.passages_for(
            question, budget, self._strict_library() if need is DocsNeed.CLOSE_MATCH else None
        )

    def _open_strict_library(self) -> Library:
        """The cluster's manual is searched in every mode, but unless it is named its passages must match closely."""
        return open_library([each for each in self._setup.mode.collections if each.collection != "hpc_docs"])

    def follow_saved_conversation(self) -> None:
        """--forget-private may have taken passages out of it meanwhile."""
        if self.journal.is_outdated:
            self.agent.conversation = self._conversation(
                journal.load(self._setup.environment.conversations, self.journal.id)
            )
            self._emit(events.Notice("A private collection was forgotten, so this conversation has lost its passages."))

    def start_afresh(self) -> None:
        self.agent.conversation = self._conversation(journal.new_conversation(self._setup.mode.name))
        self._guide.forget()
        self.cases.forget()
        self.cases.start_turn()
        if self.documentation:
            self.documentation.forget_topic()

    def system(self) -> str:
        setup, outside = self._setup, self._setup.environment
        layers = [IMAGE_ROOT, setup.paths.root]
        others = {path: writable for path, writable in outside.folders.items() if path != outside.project}
        rules = system_prompt(setup.mode, layers, setup.settings, others, self.bash is not None)
        notes = project_instructions(self.workspace, outside.project, self._emit) if outside.project else ""
        self._notes = "\n\n".join(filter(None, [notes, memory_prompt(setup.paths)]))
        return "\n\n".join(filter(None, [rules, self._notes]))

    def _conversation(self, start: journal.SavedConversation) -> Conversation:
        environment = self._setup.environment
        store, rescue = environment.conversations, environment.create_in_state if environment.has_launcher else None
        self.journal = journal.Journal(store, start, lambda text: self._emit(events.Notice(text)), rescue)
        return Conversation(self.system(), self.journal, start.entries, start.plan)

    def _tools(self, approvals: Approvals) -> Toolbox:
        setup, files = self._setup, FileEditor(self.workspace, self.reader, self.undo, approvals)
        listed = [
            self.reader.tool(),
            *files.tools(),
            *FileSearcher(self.workspace, self._outputs).tools(),
            *([self.bash.tool()] if self.bash else []),
            *([jobs_tool(setup.environment.describe_jobs)] if setup.environment.has_slurm else []),
            *(self.documentation.tools() if self.documentation else []),
            *(WebTools(approvals).tools() if setup.settings.web.enabled else []),
            *mcp_tools(setup.settings, approvals, lambda text: self._emit(events.Notice(text))),
            *(tool for tool in (self.cases.tool(), circuit_tool()) if tool.name in setup.mode.tools),
            plan_tool(self._on_plan),
            skill_tool(setup.skills),
            self.remember.tool(),
        ]
        return Toolbox(listed)

    def _report(self, result: Result, shown: Callable[[Path], str]) -> None:
        self._emit(events.Checked(**result.as_json(shown), text=result.as_text(shown)))

    def _save_case(self, files: Mapping[str, str]) -> str:
        folder = self.workspace.start_folder / (self._setup.save_to or "")
        return save_files(files, str(folder), self.workspace, self.undo)

    def _on_plan(self, plan: events.Plan) -> None:
        self.agent.conversation.set_plan(plan)
        self._emit(plan)


def _text_or_nothing(path: Path, bench: CheckEnvironment) -> str:
    try:
        return read_text(path, bench)
    except CannotCheckError:
        return ""
