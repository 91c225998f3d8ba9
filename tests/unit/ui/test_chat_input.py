"""Commands, completion, @PATH and `save DIR`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.document import Document
from support.project import Project

from ofa.agent.prompt.attachments import attachments
from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.reply_files import files_in_reply, save_reply
from ofa.common.errors import ConfigError
from ofa.ui.commands import ChatCompleter, Command, find_command

COMMANDS = [
    Command("/undo", "", str),
    Command("/skill", "", str, "NAME", lambda: ["tidy"]),
    Command("save", "", str, "DIR"),
]


def test_commands_are_distinguished_from_questions():
    assert find_command("/skill off all", COMMANDS) == (COMMANDS[1], "off all")
    assert find_command("save out", COMMANDS) == (COMMANDS[2], "out")
    assert [find_command(text, COMMANDS) for text in ("/tmp/a is full", "save the plot as a PNG")] == [None, None]
    for text, message in {"/udno": "mean /undo", "/skill": "/skill NAME", "/undo all": "as: /undo"}.items():
        with pytest.raises(ConfigError, match=message):
            find_command(text, COMMANDS)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("/u", ["/undo"]), ("/skill t", ["tidy"]), ("see @src/", ["@src/a.c", '@"src/a b"']), ("me@src/", []), ("s", [])],
)
def test_completion(typed, offered):
    completer = ChatCompleter(COMMANDS, {"src/": ["a.c", "a b", ".hidden", "\x1b[2J"]}.__getitem__)
    assert [completion.text for completion in completer.get_completions(Document(typed), None)] == offered


def test_a_mention_attaches_only_a_file_in_the_project(tmp_path):
    project = Project(tmp_path)
    project.put({"a.c": "one", "a b": "two"})
    typed = 'is @a.c, like @"a b", a @property? @b.c @../project-other/secret'
    attached = attachments(typed, project.workspace, project.tools[0], project.events.append)
    assert attached.text == '<file path="a.c">\none\n</file>\n<file path="a b">\ntwo\n</file>'
    assert ["no b.c" in project.events[0].text, "outside" in project.events[1].text] == [True, True]


@pytest.mark.parametrize(
    ("lead_in", "info", "names"),
    [
        ("Save this as `run.sh`:", "bash", ["run.sh"]),
        ("**system/controlDict**", "", ["system/controlDict"]),
        ("### Makefile", "make", ["Makefile"]),
        ("Here:", 'c title="src/a.c"', ["src/a.c"]),
        ("Run it with `make`:", "bash", []),
        ("`a/../../b.c`", "c", []),
        ("`.config/a.toml`", "toml", [".config/a.toml"]),
        ("Save it as `my plot.py`:", "python", ["my plot.py"]),
        ("To run it later, save this as `./run.sh`:", "bash", ["run.sh"]),
        ("Then submit `job.sh`:", "bash", []),
        ("Type `python3 fit.py`:", "", []),
        ("Add this line to `Makefile`:", "make", []),
        ("The output of `fit.py`:", "", []),
        ("`fit.py`:", "diff", []),
    ],
)
def test_a_reply_names_its_files(lead_in, info, names):
    assert files_in_reply(f"{lead_in}\n```{info}\ncode\n```") == dict.fromkeys(names, "code\n")


@given(st.lists(st.sampled_from(["```", "`", "\n", "/", "..", "a.c", " "]), max_size=12).map("".join))
def test_no_reply_names_a_file_outside_the_folder(reply):
    assert not any(name.startswith("/") or ".." in name.split("/") for name in files_in_reply(reply))


def test_saving_replaces_nothing_and_can_be_undone(tmp_path):
    project = Project(tmp_path)
    assert save_reply("Words.", "out", project.workspace, project.undo) == "Saved out/reply.md."
    with pytest.raises(ToolError, match="would be replaced"):
        save_reply("Others.", "out", project.workspace, project.undo)
    assert (project / "out/reply.md").read_text() == "Words.\n" and project.undo.undo()[0].endswith(
        "\nRemoved out/reply.md."
    )


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("`a.c`\n```\nold\n```\n`a.c`\n```\nnew\n```", "given twice"),
        ("`a.c`\n```c\nint main(\n", "breaks off"),
        ("`a.c`\n```c\nint main(", "breaks off"),
        ("`README.md`\n```md\nBuild:\n```sh\nmake\n```\nThat is all.\n```", "block of its own"),
        ("`a.py`\n```\nx = 2\n# ... the rest is unchanged\n```", "leaves a part out"),
        ("`../a.c`\n```\ncode\n```", "outside"),
        ("`~/a.c`\n```\ncode\n```", "outside"),
    ],
)
def test_a_reply_whose_files_are_unclear_is_not_saved(tmp_path, reply, cause):
    project = Project(tmp_path)
    with pytest.raises(ToolError, match=cause):
        save_reply(f"`b.c`\n```\nfine\n```\n{reply}", "out", project.workspace, project.undo)
    assert not (project / "out").exists()


def test_a_command_that_names_a_file_does_not_replace_it(tmp_path):
    project = Project(tmp_path)
    reply = (
        "1. Write `Makefile`:\n   ```\n   a:\n   \tcc a.c\n   ```\n2. Build with `Makefile`:\n   ```\n   make\n   ```"
    )
    assert "Left out: 1 other block" in save_reply(reply, "out", project.workspace, project.undo)
    assert (project / "out/Makefile").read_text() == "a:\n\tcc a.c\n"


def test_help_needs_no_slash():
    commands = [Command("/help", "", str)]
    assert [find_command(text, commands) for text in ("help", "?", "help me")] == [(commands[0], "")] * 2 + [None]
