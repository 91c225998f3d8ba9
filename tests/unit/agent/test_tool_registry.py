"""A tool is one module, and the model sees the tools in a fixed order."""

import logging
import sys

import pytest
from support.local_session import local_session

from ofa.agent import tools
from ofa.agent.tools import optional, toolbox
from ofa.common.errors import ConfigError
from ofa.config import modes
from ofa.model.backend import ToolCall

THROWAWAY = """
from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.registry import provides_tools

class ShoutArguments(Arguments):
    text: str

@provides_tools()
def shout_tool(context):
    def run(arguments):
        return ToolResult(f"{arguments.text.upper()} in {context.workspace.cwd.name}", "shouted")

    return [Tool("shout", "Shout.", ShoutArguments, run)] if context.shell else []
"""


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    """Return a function that adds the module `shout` to a package, and returns its folder."""

    def add(package):
        folder = tmp_path / "added"
        folder.mkdir()
        (folder / "shout.py").write_text(THROWAWAY)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
        return folder

    yield add
    for package in (tools, optional):
        sys.modules.pop(f"{package.__name__}.shout", None)


def listed(tools):
    return " ".join(spec.name for spec in tools.specs)


def test_the_order_that_the_model_sees(tmp_path, monkeypatch):
    tools = local_session(tmp_path, monkeypatch, ["circuit", "new_case"], has_cluster=True).agent().toolbox
    assert listed(tools) == "read write edit grep bash jobs search_docs new_case circuit more_tools"
    tools.run(ToolCall("more_tools", {}))
    assert listed(tools).endswith("more_tools find read_doc search fetch plan skill remember")


@pytest.mark.parametrize("has_cluster", [False, True])
def test_a_new_module_adds_a_tool_where_it_is_available(tmp_path, monkeypatch, add_module, has_cluster):
    add_module(tools)
    found = local_session(tmp_path, monkeypatch, has_cluster=has_cluster).agent().toolbox
    assert listed(found).endswith("shout more_tools") == has_cluster
    assert (found.run(ToolCall("shout", {"text": "hi"})).for_model == "HI in project") == has_cluster


@pytest.mark.parametrize("wanted", [(), ("shout",)])
def test_a_new_optional_module_adds_a_tool_to_the_modes_that_list_it(tmp_path, monkeypatch, add_module, wanted):
    mode_file = tmp_path / "prompts/modes/own.toml"
    mode_file.parent.mkdir(parents=True)
    mode_file.write_text('tools = ["shout"]')
    with pytest.raises(ConfigError, match=r"tools cannot hold shout\. Choose from: circuit, new_case"):
        modes.load_mode("own", [tmp_path], ())
    monkeypatch.setattr(modes, "_OPTIONAL_TOOLS", add_module(optional))
    assert modes.load_mode("own", [tmp_path], ()).tools == ("shout",)
    found = local_session(tmp_path, monkeypatch, wanted, has_cluster=True).agent().toolbox
    assert found.has_tool("shout") == bool(wanted)


def test_a_call_is_logged_without_its_arguments(tmp_path, monkeypatch, caplog):
    tools = local_session(tmp_path, monkeypatch).agent().toolbox
    monkeypatch.setattr(toolbox.log, "handlers", [caplog.handler])
    monkeypatch.setattr(toolbox.log, "propagate", False)
    with caplog.at_level(logging.INFO, toolbox.log.name):
        for call in (ToolCall("read", {"path": "."}), ToolCall("read", {"path": "private"}), ToolCall("private", {})):
            tools.run(call)
    assert "Tool read succeeded after" in caplog.text and "Tool read was rejected after" in caplog.text
    assert len(caplog.messages) == 3 and "private" not in caplog.text
