"""A real session on a temporary project, with a model that is never started."""

from pathlib import Path

from ofa.agent.approvals import Approvals
from ofa.agent.history.journal import new_conversation
from ofa.agent.options import AgentOptions
from ofa.agent.prompt import system
from ofa.app.environment import Environment
from ofa.app.managed_backend import ManagedBackend
from ofa.app.session import Session
from ofa.common.protocol import ModelChoice, ProjectView
from ofa.config.modes import Mode
from ofa.config.paths import Paths
from ofa.config.settings import Settings
from ofa.model.connection import ModelConnection
from ofa.model.thinking_level import ThinkingChoice

SOURCE = Path(__file__).parents[2]


class _NoTrash(Environment):
    def call_history(self, method, *arguments):
        raise NotImplementedError


class _NoModel(ModelConnection):
    def _start(self):
        raise NotImplementedError


def local_session(top, monkeypatch, optional_tools=(), has_cluster=False):
    """With `has_cluster`, the agent believes that it has a launcher, Slurm and documentation."""
    monkeypatch.setattr(system, "IMAGE_ROOT", SOURCE)
    project, settings, emit = top / "project", Settings(), [].append
    project.mkdir()
    paths = Paths.find({"HOME": str(top / "home"), "OFA_SCRATCH": str(top / "scratch")})
    view = ProjectView(project=project, folders={str(project): True}, state=top / "state", has_slurm=has_cluster)
    environment = _NoTrash(view)
    environment.has_launcher = has_cluster
    model = ManagedBackend(
        _NoModel(ModelChoice(name="none", parameters={}), ""), settings.model, ThinkingChoice("off"), emit
    )
    mode = Mode("code", "", (), tools=tuple(optional_tools))
    options = AgentOptions(mode, settings, paths, retrieves=has_cluster)
    return Session(model, environment, options, Approvals("ask", None), new_conversation(mode.name), emit)
