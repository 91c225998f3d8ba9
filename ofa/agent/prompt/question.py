"""Preparing a user's message for the model: its attachments, its briefing and its passages of documentation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ofa.agent import events
from ofa.agent.history.conversation import Conversation
from ofa.agent.prompt.attachments import Attached, attachments
from ofa.agent.prompt.briefing import Briefing, BriefingBuilder
from ofa.agent.prompt.intent import Goal, Intent
from ofa.agent.prompt.need_for_docs import DocsNeed, need_for_docs
from ofa.agent.prompt.passages import DocumentationSearch
from ofa.agent.tools.toolbox import Toolbox
from ofa.agent.workspace.files import Workspace
from ofa.config.modes import DEFAULT_BUDGET

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_SMALL_MODEL_BUDGET = 2500  # in characters of documentation; such a model mostly runs on a CPU


class Question(NamedTuple):
    """A user's message, with what was found for it in the project."""

    typed: str
    text: str  # what was typed, and then what was piped in
    briefing: Briefing
    attached: Attached


@dataclass
class QuestionPreparer:
    """Works in two steps, because only the second has to wait for the model and the library."""

    workspace: Workspace
    briefings: BriefingBuilder
    toolbox: Toolbox
    documentation: DocumentationSearch | None
    get_strict_library: Callable[[], Library]  # one in which the cluster's manual must match closely
    mode_name: str
    is_small_model: Callable[[], bool]
    emit: events.Emit

    def prepare(self, typed: str, piped: str, is_case: bool) -> Question:
        """Read the files that the message attaches or is about, and classify what it asks for."""
        attached = attachments(typed, self.workspace, self.toolbox.tools["read"], self.emit)
        briefing = self.briefings.build(typed)
        if is_case or (piped and not briefing.is_about_files):  # the result is then the reply, and not a changed file
            goal = Goal.OPEN if briefing.intent.goal is Goal.RUN else Goal.QUESTION
            briefing = briefing._replace(intent=Intent(goal))
        return Question(typed, "\n\n".join(filter(None, [typed, piped])), briefing, attached)

    def gather_context(self, question: Question, conversation: Conversation) -> str:
        """Return the passages and files that go in front of the question, and offer the tools that it calls for."""
        passages, attached = self._passages(question), question.attached.text
        unseen = [
            part
            for part in question.briefing.parts
            if not conversation.contains(part) and part.partition("\n")[0] not in attached
        ]
        self.toolbox.offer_for(question.typed, passages)
        return "\n\n".join(filter(None, [passages, "\n".join(unseen), attached]))

    def _passages(self, question: Question) -> str:
        if self.documentation is None:
            return ""
        need = need_for_docs(question.text, question.briefing, self.mode_name, self.documentation.has_topic)
        # A small model's procedures use no passages.
        if need is DocsNeed.NONE or (question.briefing.intent.is_task and self.is_small_model()):
            return ""
        budget = _SMALL_MODEL_BUDGET if self.is_small_model() else DEFAULT_BUDGET
        library = self.get_strict_library() if need is DocsNeed.CLOSE_MATCH else None
        return self.documentation.passages_for(question.text, budget, library)
