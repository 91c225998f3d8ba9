"""The agent as its users see it: ask it a question, or start a new conversation."""

from __future__ import annotations

from dataclasses import dataclass

from ofa.agent.auto_checks import AutoChecker
from ofa.agent.evidence import Evidence
from ofa.agent.guided.guide import Guide
from ofa.agent.history.active_chat import ActiveChat
from ofa.agent.history.conversation import Conversation
from ofa.agent.loop import AgentLoop
from ofa.agent.openfoam.writer import CaseWriter
from ofa.agent.prompt.passages import DocumentationSearch
from ofa.agent.prompt.question import QuestionPreparer
from ofa.agent.tools.bash import BashTool
from ofa.agent.tools.toolbox import Toolbox
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.undo import UndoClient


@dataclass(kw_only=True)
class Agent:
    """What an agent is made of. `build_agent` in ofa/app puts one together."""

    loop: AgentLoop  # asks the model and runs its calls
    chat: ActiveChat  # the conversation and its file
    questions: QuestionPreparer  # finds the files and passages for a question
    toolbox: Toolbox
    workspace: Workspace
    undo: UndoClient
    documentation: DocumentationSearch | None
    user_shell: BashTool | None  # runs what the user types after `$`
    evidence: Evidence  # judges whether a task was really done
    checker: AutoChecker  # checks the files that the model writes
    case_writer: CaseWriter  # leads the model through a new OpenFOAM case
    guide: Guide  # leads a small model through a task

    @property
    def conversation(self) -> Conversation:
        return self.chat.conversation

    def ask(self, typed: str, piped: str = "", is_case: bool = False) -> bool:
        """Run one turn, and return whether it succeeded. With `is_case`, the message describes an OpenFOAM case."""
        question = self.questions.prepare(typed, piped, is_case)
        self.undo.start_turn(typed)
        self.evidence.start_turn(question.briefing.intent)
        self.checker.start_turn()
        self.case_writer.start_turn()
        self.toolbox.start_turn(typed)
        self.guide.start_turn(typed, question.briefing, piped)
        case_instruction = self.case_writer.begin(f"{typed} {piped}") if is_case else ""

        def gather_context() -> str:
            context = self.questions.gather_context(question, self.conversation)
            return "\n\n".join(filter(None, [context, case_instruction]))

        take_citations = self.documentation.take_citations if self.documentation else list
        return self.loop.run_turn(question.text, gather_context, question.attached.images, take_citations)

    def start_new_conversation(self) -> None:
        self.chat.start_new()
        self.guide.forget()
        self.case_writer.forget()
        self.case_writer.start_turn()
        if self.documentation:
            self.documentation.forget_topic()
