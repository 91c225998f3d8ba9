"""Calls that arrive as text, or under another agent's names."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import Project

from ofa.agent.tools.base import Tool
from ofa.agent.tools.bash import BashArguments
from ofa.agent.tools.toolbox import Toolbox
from ofa.model.backend import ToolCall
from ofa.model.output_repair.text_calls import calls_in_text, looks_like_a_call

FORMS = {
    "hermes": lambda text: f"<tool_call>\n{json.dumps({'name': 'bash', 'arguments': {'command': text}})}\n</tool_call>",
    "granite": lambda text: f"<|tool_call|>{json.dumps([{'name': 'bash', 'arguments': {'command': text}}])}",
    "qwen3-coder": (
        "<tool_call>\n<function=bash>\n<parameter=command>\n{}\n</parameter>\n</function>\n</tool_call>".format
    ),
    "claude": '<invoke name="bash"><parameter name="command">{}</parameter></invoke>'.format,
    "glm": "<tool_call>bash\n<arg_key>command</arg_key><arg_value>{}</arg_value></tool_call>".format,
    "gemma": '<|tool_call>call:bash{{command:<|"|>{}<|"|>}}<tool_call|>'.format,
    "mistral": lambda text: f"[TOOL_CALLS]bash[ARGS]{json.dumps({'command': text})}",
    "llama": lambda text: f"<|python_tag|>{json.dumps({'name': 'bash', 'parameters': {'command': text}})}",
}
COMMANDS = st.text(st.sampled_from("ab \n'\"\\{}[]:,$>é"), min_size=1, max_size=20)


def is_a_tool(name):
    return name == "bash"


@pytest.mark.parametrize("form", FORMS)
@given(command=COMMANDS, prose=st.sampled_from(["", "I will look at `a`.\n\n"]))
def test_a_call_in_a_known_form_keeps_its_arguments(form, command, prose):
    text, calls = calls_in_text(prose + FORMS[form](command), is_a_tool)
    assert (text, [(call.name, call.arguments) for call in calls]) == (prose.strip(), [("bash", {"command": command})])


@pytest.mark.parametrize("form", FORMS)
@given(cut=st.integers(0, 120))
def test_a_call_that_breaks_off_never_runs_a_part_of_its_command(form, cut):
    text = FORMS[form]("rm -r build/old")[:cut]
    assert all(call.arguments == {"command": "rm -r build/old"} for call in calls_in_text(text, is_a_tool)[1])


@pytest.mark.parametrize("form", FORMS)
def test_an_example_is_not_run(form):
    text = f"A call looks like this:\n```\n{FORMS[form]('ls')}\n```"
    assert calls_in_text(text, is_a_tool) == (text, []) and not looks_like_a_call(text, is_a_tool)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            ("Bash", {"command": "ls", "description": "List", "timeout": 120000}),
            ("bash", {"command": "ls", "timeout": 120}),
        ),
        (("functions.shell", {"command": ["echo", "a b"]}), ("bash", {"command": "echo 'a b'"})),
        (("Read", {"file_path": "a", "offset": 3, "limit": 2}), ("read", {"path": "a", "first_line": 3, "lines": 2})),
        (("write_file", {"filePath": "a", "contents": "b"}), ("write", {"path": "a", "content": "b"})),
        (
            ("Edit", {"file_path": "a", "old_string": "b", "new_string": "c", "replace_all": True}),
            ("edit", {"path": "a", "old": "b", "new": "c", "everywhere": True}),
        ),
        (
            ("str_replace_editor", {"command": "str_replace", "path": "a", "old_str": "b", "new_str": "c"}),
            ("edit", {"path": "a", "old": "b", "new": "c"}),
        ),
        (("read", {"path": "a", "file_path": "b"}), ("read", {"path": "a", "file_path": "b"})),
        (("teleport", {"to": "a"}), ("teleport", {"to": "a"})),
    ],
)
def test_other_agents_names_are_understood_where_they_are_clear(tmp_path, theirs, ours):
    toolbox = Toolbox([*Project(tmp_path).tools, Tool("bash", "", BashArguments, print)])
    assert toolbox.normalize_call(ToolCall(*theirs)) == ToolCall(*ours)
