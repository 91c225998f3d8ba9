"""Putting an agent together from a model and an environment. Importing this is slow, so the session does it late."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.agent import events
from ofa.agent.agent import Agent
from ofa.agent.approvals import Approvals
from ofa.agent.auto_checks import AutoChecker, report_as_event
from ofa.agent.evidence import Evidence
from ofa.agent.guided.guide import Guide
from ofa.agent.guided.turn import Resources
from ofa.agent.history.active_chat import ActiveChat
from ofa.agent.history.context_window import ContextWindow
from ofa.agent.history.journal import SavedConversation
from ofa.agent.loop import AgentLoop
from ofa.agent.openfoam.writer import CaseWriter, Options
from ofa.agent.options import AgentOptions
from ofa.agent.prompt.briefing import BriefingBuilder
from ofa.agent.prompt.passages import DocumentationSearch
from ofa.agent.prompt.question import QuestionPreparer
from ofa.agent.prompt.skills import installed_skills
from ofa.agent.prompt.system import SystemPrompt
from ofa.agent.reply_strategy import NativeToolCalling
from ofa.agent.tools.bash import BashTool
from ofa.agent.tools.registry import ToolContext, load_tools
from ofa.agent.tools.toolbox import Toolbox
from ofa.agent.workspace.check_environment import ProjectCheckEnvironment
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.outputs import OutputStore
from ofa.agent.workspace.read_tracker import ReadTracker
from ofa.agent.workspace.saving import save_files
from ofa.agent.workspace.shell import Shell
from ofa.agent.workspace.undo import UndoClient
from ofa.app.environment import Environment
from ofa.app.library import open_library
from ofa.app.managed_backend import ManagedBackend
from ofa.common.once import once
from ofa.model.output_repair.thinking import ThinkTagParser

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library


def build_agent(
    model: ManagedBackend,
    environment: Environment,
    options: AgentOptions,
    approvals: Approvals,
    start: SavedConversation,
    emit: events.Emit,
    get_library: Callable[[], Library] | None = None,
) -> Agent:
    """Return an agent that goes on from the conversation `start`. This waits for neither the model nor the library."""
    mode = options.mode

    # What it works on: the project's files, a shell, Slurm and the documentation.
    workspace = Workspace(environment.folders, environment.project or Path("/"))
    read_tracker = ReadTracker()
    shell = Shell(environment.open_workbench) if environment.has_launcher else None
    describe_jobs = environment.describe_jobs if environment.has_slurm else None
    documentation = DocumentationSearch(get_library) if get_library else None

    # What it records: the conversation, and each turn's changes.
    system_prompt = SystemPrompt(options, workspace, environment.project, shell is not None, emit)
    create_via_launcher = environment.create_in_state if environment.has_launcher else None
    chat = ActiveChat(environment.conversations, start, system_prompt.build, emit, create_via_launcher)
    undo = UndoClient(workspace, environment.call_history, lambda: chat.journal.id, emit, environment.covers_commands)

    # What watches its work.
    check_environment = ProjectCheckEnvironment(workspace, shell, approvals)
    evidence = Evidence(
        undo.take_changed_paths,
        workspace.display_path,
        check_environment.is_job_script,
        can_run=shell is not None,
        count_refusals=lambda: approvals.refusal_count,
    )
    report = report_as_event(emit)
    checks = mode.checks if options.runs_checks else ()
    checker = AutoChecker(check_environment, checks, lambda: evidence.last_changed, workspace.display_path, report)
    case_writer = CaseWriter(check_environment, get_library, _case_options(options, workspace, undo), emit, report)

    # What it can call: each module in ofa/agent/tools takes what it needs from this context.
    tool_context = ToolContext(
        settings=options.settings,
        paths=options.paths,
        approvals=approvals,
        emit=emit,
        workspace=workspace,
        read_tracker=read_tracker,
        outputs=OutputStore(environment.state),
        undo=undo,
        skills=installed_skills(options.paths),
        shell=shell,
        documentation=documentation,
        describe_jobs=describe_jobs,
        sees_images=model.sees_images,
        set_plan=chat.conversation.set_plan,
        begin_case=case_writer.begin,
    )
    toolbox = Toolbox(load_tools(tool_context, mode.tools))

    # How it asks the model: a small one is guided through fixed procedures, and any other makes its own calls.
    backend = ThinkTagParser(model)
    is_small_model = once(lambda: model.abilities().is_small)
    native_calling = NativeToolCalling(backend)
    resources = Resources(
        backend,
        evidence,
        workspace,
        read_tracker,
        lambda name: checker.errors_in(workspace.resolve(name)),
        lambda: system_prompt.user_instructions,
    )
    guide = Guide(resources, case_writer.is_writing)
    loop = AgentLoop(
        get_strategy=lambda: guide if is_small_model() else native_calling,
        context=ContextWindow(backend, lambda: toolbox.specs, model.window, emit),
        conversation=chat.conversation,
        toolbox=toolbox,
        evidence=evidence,
        emit=emit,
        supervisors=[case_writer, checker, guide],
    )
    questions = QuestionPreparer(
        workspace=workspace,
        briefings=BriefingBuilder(workspace, read_tracker, describe_jobs),
        toolbox=toolbox,
        documentation=documentation,
        get_strict_library=once(lambda: _open_strict_library(options)),
        mode_name=mode.name,
        is_small_model=is_small_model,
        emit=emit,
    )

    return Agent(
        loop=loop,
        chat=chat,
        questions=questions,
        toolbox=toolbox,
        workspace=workspace,
        undo=undo,
        documentation=documentation,
        user_shell=BashTool(shell, tool_context) if shell else None,
        evidence=evidence,
        checker=checker,
        case_writer=case_writer,
        guide=guide,
    )


def _case_options(options: AgentOptions, workspace: Workspace, undo: UndoClient) -> Options:
    def save_case(files: Mapping[str, str]) -> str:
        return save_files(files, str(workspace.start_folder / (options.save_to or "")), workspace, undo)

    return Options(options.is_fast, options.runs_checks, save_case if options.save_to else None)


def _open_strict_library(options: AgentOptions) -> Library:
    """Open the library without naming the cluster's manual. It is still searched, but must then match closely."""
    return open_library([share for share in options.mode.collections if share.collection != "hpc_docs"])
