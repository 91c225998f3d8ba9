"""What an agent works in: the user's folders, its own state, and the launcher's services if there is a launcher."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ofa.common.errors import SandboxError, SlurmError
from ofa.common.ipc import Channel
from ofa.common.protocol import ProjectView
from ofa.storage.conversations import chat_store


class Environment(ABC):
    """The base class offers what works without a launcher. LauncherEnvironment adds the rest."""

    has_launcher = False

    def __init__(self, view: ProjectView, is_trial: bool = False) -> None:
        self.project = view.project
        self.folders = {Path(path): writable for path, writable in view.folders.items()}
        self.protected = view.protected
        self.has_slurm = view.has_slurm
        self.covers_commands = view.covers_commands
        self.state = view.state or Path("/nowhere")
        self.conversations = chat_store(self.state, view.conversations, is_trial)

    @abstractmethod
    def call_history(self, method: str, *arguments: Any) -> Any:
        """Call a method of the trash's History."""

    def open_workbench(self, grants: Sequence[str]) -> tuple[Channel, Channel]:
        """Start a workbench. Return the channel to its shell, and the one on which the launcher asks for approval."""
        raise SandboxError("Commands need the launcher, which makes their sandbox. Start with `ofa`.")

    def describe_jobs(self, job_id: str, wait_seconds: float) -> str:
        """Describe one job, after waiting that long for its end, or with no id all of the project's."""
        raise SlurmError("Slurm cannot be reached from here. Start `ofa` on a cluster.")

    def job_ends(self) -> Iterator[str]:
        """Yield a sentence whenever one of the project's jobs ends."""
        return iter(())

    def notices(self) -> list[str]:
        """Return a sentence for each new file that the user's other tools would run unasked."""
        return []

    def create_in_state(self, path: Path, content: bytes) -> int:
        """Make a file in the state folder after a purge has removed that folder, and return its descriptor."""
        raise FileNotFoundError(path)
