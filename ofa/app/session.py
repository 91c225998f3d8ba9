"""A running chat or task. The model, the library and the agent each load once, in the background."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.agent.history.journal import SavedConversation
from ofa.agent.options import AgentOptions
from ofa.app.environment import Environment
from ofa.app.managed_backend import ManagedBackend
from ofa.common.errors import OfaError, SandboxError, suppress
from ofa.common.ipc import in_background
from ofa.common.once import once
from ofa.common.protocol import ModelStatus

if TYPE_CHECKING:
    from ofa.agent.agent import Agent
    from ofa.knowledge.search.library import Library

_STATUS_CACHE_SECONDS = 5
_MAX_COMPLETIONS = 2000


class Session:
    """What the terminal talks to. Creating one is quick: `agent()` builds the agent on first use."""

    def __init__(
        self,
        model: ManagedBackend,
        environment: Environment,
        options: AgentOptions,
        approvals: Approvals,
        start: SavedConversation,
        emit: events.Emit,
    ) -> None:
        self.model = model
        self.environment = environment
        self.options = options
        self.approvals = approvals
        self.emit = emit
        self.agent = once(self._build_agent)
        self._start = start
        self._get_library = once(self._open_library) if options.retrieves else None
        self._built_agent: Agent | None = None  # for callers that must not wait for it
        self._is_warming_up = self._has_been_asked = False
        self._model_status: tuple[float, ModelStatus | None] = (0, None)
        self._ended_jobs: list[str] = []  # reports that the model has not been told yet
        self._held_notices: list[str] | None = None  # a list during a turn, whose reply they would interrupt
        self._notices_lock = threading.Lock()
        self.title = f"ofa {options.mode.name}, {model.connection.name}"
        if options.settings.model.endpoint:
            self.title += f" at {options.settings.model.endpoint}"

    def warm_up(self, interactive: bool = True) -> None:
        """Start loading in the background, unless that has begun already."""
        if not self._is_warming_up:
            self._is_warming_up = True
            self.model.start_loading(report_failure=interactive)
            in_background(self._preload, interactive)
            if interactive:
                in_background(self._announce_job_ends)

    def ask(self, typed: str, piped: str = "", is_case: bool = False) -> bool:
        """Run one turn, and return whether it succeeded."""
        self._has_been_asked = True
        self.warm_up(interactive=False)
        agent = self.agent()
        agent.chat.reload_if_outdated()
        while self._ended_jobs:
            agent.conversation.add_note(f"Meanwhile: {self._ended_jobs.pop(0)}")
        self._held_notices = []
        try:
            return agent.ask(typed, piped, is_case)
        finally:
            agent.chat.journal.ensure_saved()
            self._model_status = (0, None)
            with self._notices_lock:
                held, self._held_notices = self._held_notices, None
            for notice in (*held, *self.environment.notices()):
                self.emit(events.Notice(notice))

    def run_command(self, command: str) -> None:
        """Run a command that the user typed after `$`, and tell the model what it printed."""
        agent = self.agent()
        if agent.user_shell is None:
            raise SandboxError("Commands need the launcher, which makes their sandbox. Start with `ofa`.")
        result = agent.user_shell.run_for_user(command)
        self.emit(events.ToolFinished("bash", result.ok, result.for_user))
        ran = f"I ran `{command}`"
        agent.conversation.add_note(f"{ran}:\n{result.for_model}", short_content=f"{ran}: {result.for_user}")

    def facts(self) -> list[str]:
        """Return the toolbar's items, without waiting for anything slow."""
        facts = [self.options.mode.name, self.model.connection.name]
        if agent := self._built_agent:
            context = agent.loop.context
            if context.size:
                share = context.used(agent.conversation) / context.size
                facts.append(f"context {share:.0%} of {context.size / 1024:.0f}k")
            if not self.model.is_endpoint:
                facts += self._allocation_facts()
        return facts

    def plan(self) -> events.Plan:
        return self._built_agent.conversation.plan if self._built_agent else self._start.plan

    def paths_in(self, folder: str) -> Sequence[str]:
        """Return the names in a folder, for completion. A folder's name ends in a slash."""
        workspace = self.agent().workspace
        with suppress(OfaError), workspace.list_folder(workspace.resolve(folder), _MAX_COMPLETIONS) as entries:
            return [entry.name + ("/" if entry.is_dir() else "") for entry in entries]
        return []

    def farewell(self) -> str:
        """Save the conversation, and return the closing line that says how to resume it."""
        journal = self._built_agent and self._built_agent.chat.journal
        if journal and not journal.ensure_saved():
            return "The end of this chat could not be saved, so --resume will not have it."
        return f"To go on with this chat: ofa --resume {journal.id}" if journal and journal.is_saved else ""

    def _allocation_facts(self) -> list[str]:
        checked_at, status = self._model_status
        if time.monotonic() - checked_at > _STATUS_CACHE_SECONDS:
            status = self.model.connection.status()
            self._model_status = (time.monotonic() if status and status.state == "ready" else 0, status)
        if status and status.state == "stopped":
            return ["no model running"]
        return [f"{status.minutes_left():.0f} min left"] if status and status.end else []

    def _announce_job_ends(self) -> None:
        for text in self.environment.job_ends():
            self._ended_jobs.append(text)
            with self._notices_lock:
                if self._held_notices is None:
                    self.emit(events.Notice(text))
                else:
                    self._held_notices.append(text)

    def _preload(self, interactive: bool) -> None:
        with suppress(OfaError):  # the first question hits the same error, and reports it
            if self._get_library:
                self._get_library()
            agent = self.agent()
            if interactive and self.model.has_loaded() and not self._has_been_asked:
                agent.loop.warm_cache()
                self.emit(events.Status(""))  # the toolbar has more to show now

    def _open_library(self) -> Library:
        from ofa.app.library import open_library

        return open_library(self.options.mode.collections)

    def _build_agent(self) -> Agent:
        from ofa.app.build_agent import build_agent

        self._built_agent = build_agent(
            self.model, self.environment, self.options, self.approvals, self._start, self.emit, self._get_library
        )
        return self._built_agent
