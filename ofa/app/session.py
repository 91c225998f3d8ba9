"""A chat or a task under way. Its slow parts load in the background, each once."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ofa.agent import events
from ofa.agent.approvals import Approvals
from ofa.app.managed_backend import ManagedBackend
from ofa.app.setup import Setup
from ofa.common.errors import OfaError, SandboxError, suppress
from ofa.common.ipc import in_background
from ofa.common.once import once
from ofa.common.protocol import ModelStatus

if TYPE_CHECKING:
    from ofa.app.build_agent import Parts
    from ofa.knowledge.search.library import Library

_STATUS_SECONDS = 5
_MAX_COMPLETIONS = 2000


class Session:
    def __init__(self, setup: Setup, approvals: Approvals, emit: events.Emit) -> None:
        self.setup = setup
        self.approvals = approvals
        self.emit = emit
        self._library = once(self._open_library) if setup.retrieves else None
        self._model = ManagedBackend(setup.model, setup.settings.model, setup.thinking, emit)
        self.parts = once(self._assemble)
        self._assembled: Parts | None = None
        self._warm = self._asked = False
        self._model_status: tuple[float, ModelStatus | None] = (0, None)
        self._ended_jobs: list[str] = []  # of which the model has not heard
        self._held_notices: list[str] | None = None  # during a turn, whose reply they would tear apart
        self._holding = threading.Lock()
        self.title = f"ofa {setup.mode.name}, {setup.model.name}"
        if setup.settings.model.endpoint:
            self.title += f" at {setup.settings.model.endpoint}"

    def warm_up(self, interactive: bool = True) -> None:
        if not self._warm:
            self._warm = True
            self._model.start_loading(report_failure=interactive)
            in_background(self._load_libraries, interactive)
            if interactive:
                in_background(self._announce_job_ends)

    def ask(self, typed: str, piped: str = "", is_a_case: bool = False) -> bool:
        self._asked = True
        self.warm_up(interactive=False)
        parts = self.parts()
        parts.follow_saved_conversation()
        while self._ended_jobs:
            parts.agent.conversation.add_note(f"Meanwhile: {self._ended_jobs.pop(0)}")
        self._held_notices = []
        try:
            return parts.turn(typed, piped, is_a_case)
        finally:
            parts.journal.catch_up()
            self._model_status = (0, None)
            with self._holding:
                held, self._held_notices = self._held_notices, None
            for notice in (*held, *self.setup.environment.notices()):
                self.emit(events.Notice(notice))

    def run_command(self, command: str) -> None:
        parts = self.parts()
        if parts.bash is None:
            raise SandboxError("Commands need the launcher, which makes their sandbox. Start with `ofa`.")
        outcome = parts.bash.for_user(command)
        self.emit(events.ToolFinished("bash", outcome.ok, outcome.for_user))
        ran = f"I ran `{command}`"
        parts.agent.conversation.add_note(f"{ran}:\n{outcome.for_model}", spare=f"{ran}: {outcome.for_user}")

    def facts(self) -> list[str]:
        """For the toolbar, which waits for nothing slow."""
        facts = [self.setup.mode.name, self.setup.model.name]
        if self._assembled:
            agent = self._assembled.agent
            if agent.context.size:
                share = agent.context.used(agent.conversation) / agent.context.size
                facts.append(f"context {share:.0%} of {agent.context.size / 1024:.0f}k")
            facts += [] if self._model.is_endpoint else self._allocation()
        return facts

    def plan(self) -> events.Plan:
        return self._assembled.agent.conversation.plan if self._assembled else self.setup.start.plan

    def paths_in(self, folder: str) -> Sequence[str]:
        """For completion. A folder's name ends in a slash."""
        workspace = self.parts().workspace
        with suppress(OfaError), workspace.list_folder(workspace.resolve(folder), _MAX_COMPLETIONS) as entries:
            return [entry.name + "/" * entry.is_dir() for entry in entries]
        return []

    def farewell(self) -> str:
        journal = self._assembled and self._assembled.journal
        if journal and not journal.catch_up():
            return "The end of this chat could not be saved, so --resume will not have it."
        return f"To go on with this chat: ofa --resume {journal.id}" if journal and journal.is_saved else ""

    def _allocation(self) -> list[str]:
        asked, status = self._model_status
        if time.monotonic() - asked > _STATUS_SECONDS:
            status = self.setup.model.status()
            self._model_status = (time.monotonic() if status and status.state == "ready" else 0, status)
        if status and status.state == "stopped":
            return ["no model running"]
        return [f"{status.minutes_left():.0f} min left"] if status and status.end else []

    def _announce_job_ends(self) -> None:
        for text in self.setup.environment.job_ends():
            self._ended_jobs.append(text)
            with self._holding:
                if self._held_notices is None:
                    self.emit(events.Notice(text))
                else:
                    self._held_notices.append(text)

    def _load_libraries(self, interactive: bool) -> None:
        with suppress(OfaError):  # the first question meets it again, and reports it
            if self._library:
                self._library()
            agent = self.parts().agent
            if interactive and self._model.has_loaded() and not self._asked:
                agent.warm_cache()
                self.emit(events.Status(""))  # the toolbar has more to show now

    def _open_library(self) -> Library:
        from ofa.app.library import open_library

        return open_library(self.setup.mode.collections)

    def _assemble(self) -> Parts:
        from ofa.app.build_agent import Parts

        self._assembled = Parts(self.setup, self.approvals, self._model, self._library, self.emit)
        return self._assembled
