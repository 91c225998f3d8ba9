"""Finding the tools. A new tool is one module in this package, and needs no edit elsewhere:

    class QuotaArguments(Arguments):
        path: str = "."

    @provides_tools()
    def quota_tool(context: ToolContext) -> list[Tool]:
        def run(arguments: QuotaArguments) -> ToolResult:
            ...

        return [Tool("quota", "Show a folder's quota.", QuotaArguments, run)] if context.shell else []

A tool that only some modes should have goes in optional/NAME.py, and those modes list NAME under `tools`.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ofa.agent import events
from ofa.agent import tools as package
from ofa.agent.approvals import Approvals
from ofa.agent.prompt.passages import DocumentationSearch
from ofa.agent.prompt.skills import Skills
from ofa.agent.tools.base import Tool
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.outputs import OutputStore
from ofa.agent.workspace.read_tracker import ReadTracker
from ofa.agent.workspace.shell import Shell
from ofa.agent.workspace.undo import UndoClient
from ofa.config.paths import Paths
from ofa.config.settings import Settings


class ToolContext(NamedTuple):
    """All that a tool may use. A field is None where this chat lacks that ability."""

    settings: Settings
    paths: Paths
    approvals: Approvals
    emit: events.Emit
    workspace: Workspace
    read_tracker: ReadTracker
    outputs: OutputStore
    undo: UndoClient
    skills: Skills
    shell: Shell | None
    documentation: DocumentationSearch | None
    describe_jobs: Callable[[str, float], str] | None  # takes a job's id ("" for all) and the seconds to wait for it
    sees_images: Callable[[], bool]
    set_plan: Callable[[events.Plan], None]
    begin_case: Callable[[str], str]  # starts an OpenFOAM case, and returns the model's first instruction


type MakeTools = Callable[[ToolContext], Sequence[Tool]]


class _Provider(NamedTuple):
    order: int
    make_tools: MakeTools


def provides_tools(order: int = 1000) -> Callable[[MakeTools], _Provider]:
    """Mark a function that returns a module's tools for one chat, or none if they are not available in it.

    The model sees tools in rising `order`. By default, they come after those that give one.
    """
    return lambda make_tools: _Provider(order, make_tools)


def load_tools(context: ToolContext, optional: Sequence[str] = ()) -> list[Tool]:
    """Return the tools of every module in this package, and of the named modules in optional/."""
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    names += [f"optional.{name}" for name in dict.fromkeys(optional)]
    modules = [importlib.import_module(f"{package.__name__}.{name}") for name in names]
    providers = [value for module in modules for value in vars(module).values() if isinstance(value, _Provider)]
    providers.sort(key=lambda provider: provider.order)
    return [tool for provider in providers for tool in provider.make_tools(context)]
