"""The plain-text, Markdown and JSON views of the agent's events."""

import contextlib
import io
import json

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.agent import events
from ofa.ui.markdown import render_block, split_finished_blocks
from ofa.ui.render import Printer, plan_lines, print_as_json


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def print_events(*shown, terminal=False):
    stdout = FakeTerminal() if terminal else io.StringIO()
    stderr = stdout if terminal else io.StringIO()
    printer = Printer()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        for event in (*shown, events.Done(True)):
            printer(event)
    return stdout.getvalue(), stderr.getvalue()


def test_only_the_answer_and_its_sources_go_to_stdout():
    sources = [{"source": "a.html", "place": place, "url": "https://example.org/a"} for place in ("One", "Two")]
    stdout, stderr = print_events(
        *[events.Status("Queued")] * 2,
        events.ToolStarted("bash", {"command": "ls"}),
        events.ToolOutput("a.c"),
        events.ToolFinished("bash", True, "status 0"),
        events.Text("An "),
        events.Text("answer."),
        events.Sources(sources),
    )
    assert stdout == "An answer.\n\nSources:\n  a.html  One, Two  https://example.org/a\n"
    assert stderr == "ofa: Queued\n* bash ls\na.c\n  status 0\n"


def test_a_status_leaves_no_trace_on_a_terminal():
    shown = [events.Status("Queued " * 40), events.Thinking("hm"), events.Text("Hi."), events.Notice("Note.")]
    screen = pyte.Screen(80, 4)
    pyte.Stream(screen).feed(print_events(*shown, terminal=True)[0].replace("\n", "\r\n"))
    assert [line.rstrip() for line in screen.display] == ["Hi.", "ofa: Note.", "", ""]


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color_is_honoured(monkeypatch, no_color, coloured):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert ("\x1b[" in print_events(events.Failure("x"), terminal=True)[0]) == coloured


@given(st.text("\x1b[]\x07\x08\r\n\x9b\u202ea", max_size=12))
def test_no_event_can_send_control_characters_to_the_terminal(text):
    kinds = (events.Text, events.ToolOutput, events.Notice, events.Failure, events.Status)
    output = print_events(
        *(kind(text) for kind in kinds),
        events.ToolStarted(text, {"path": text}),
        events.ToolFinished(text, False, text),
        events.Sources([{"source": text, "place": text, "url": text}]),
    )
    assert "".join(output).replace("\n", "").isprintable()


def test_endless_command_output_is_cut_once():
    _, stderr = print_events(*[events.ToolOutput("y\n" * 30_000)] * 20)
    assert len(stderr) < 210_000 and stderr.count("further output is not shown") == 1


def test_the_plan_shows_the_current_step_and_disappears_when_done():
    steps = list("abcdefghij")
    assert plan_lines(events.Plan(steps, 4), 3) == ["[x] 4/10 d", "[>] 5/10 e", "[ ] 6/10 f"]
    assert plan_lines(events.Plan(steps, 9), 1) == ["[>] 10/10 j"]
    assert plan_lines(events.Plan(steps, 10), 3) == []


def test_markdown_keeps_placeholders_and_leaves_code_copyable():
    assert render_block("Run **scancel** <jobid>\nnow &#x202e;", 80, colour=False) == [
        "Run scancel <jobid>",
        "now &#x202e;",
    ]
    line = "srun " + "--option " * 20 + "x"
    assert render_block(f"```bash\n{line}\n\n  b\n```", 40, colour=False) == [line, "", "  b"]
    assert "\x1b[" in render_block("```c\nint n;\n```", 40, colour=True)[0]
    assert "".join(render_block(f"- a\n  ```\n  {line}\n  ```", 40, colour=False)).count("--option") == 20


def test_a_table_too_wide_for_the_terminal_loses_nothing():
    assert "".join(render_block(f"| a | b |\n|-|-|\n| {'x' * 70} | {'y' * 70} |", 80, colour=False)).count("x") == 70


pieces = st.sampled_from(
    ["\n", "\n\n", "```", "- ", "1. ", "# ", "  ", "word", "|a|b|\n|-|-|", "> ", "[a](b)", "&#27;"]
)


@given(st.lists(pieces, max_size=14))
def test_a_stream_is_split_into_blocks_with_nothing_lost_and_nothing_unprintable(stream):
    blocks, rest = [], ""
    for piece in stream:
        finished, rest = split_finished_blocks(rest + piece)
        blocks += finished
    assert "\n".join([*blocks, rest]) == "".join(stream)
    assert all(line.isprintable() for block in [*blocks, rest] for line in render_block(block, 80, colour=False))


def test_json_is_one_typed_object_a_line(capsys):
    print_as_json(events.ToolFinished("bash", False, "two\nlines"))
    (line,) = capsys.readouterr().out.splitlines()
    assert json.loads(line) == {"type": "tool_finished", "name": "bash", "ok": False, "summary": "two\nlines"}
