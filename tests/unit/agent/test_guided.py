"""The procedures that lead a small model, on real files and real programs. Only the model's replies are scripted."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import Project

from ofa.agent import events
from ofa.agent.approvals import Answer
from ofa.agent.evidence import Evidence
from ofa.agent.guided import tables
from ofa.agent.guided.guide import Guide
from ofa.agent.guided.merging import EditScope, merge_new_version, minimal_edit
from ofa.agent.guided.turn import Resources, fenced
from ofa.agent.history.context_window import ContextWindow
from ofa.agent.history.conversation import Conversation
from ofa.agent.loop import AgentLoop
from ofa.agent.prompt.briefing import BriefingBuilder
from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.toolbox import Toolbox
from ofa.model.backend import Delta

BROKEN = "# Area of a square\nside = 3\nprint(sdie * side)\n"
LINES = st.lists(st.text("ab =1", max_size=6), max_size=8).map("\n".join)


class BashArguments(Arguments):
    command: str
    timeout: int = 0


class GuidedChat(Project):
    def turn(self, message, *replies):
        self.replies, self.prompts, self.commands = list(replies), [], []
        evidence = Evidence(
            self.undo.take_changed_paths,
            self.workspace.display_path,
            lambda _: False,
            True,
            lambda: self.approvals.refusal_count,
        )
        guide = Guide(Resources(self, evidence, self.workspace, self.read_tracker, lambda _: "", str), bool)
        toolbox = Toolbox([*self.tools, Tool("bash", "", BashArguments, self._bash)])
        context = ContextWindow(self, lambda: toolbox.specs, lambda: 10**6, self.events.append)
        briefing = BriefingBuilder(self.workspace, self.read_tracker, None).build(message)
        self.undo.start_turn(message)
        evidence.start_turn(briefing.intent)
        guide.start_turn(message, briefing, "")
        ok = AgentLoop(
            lambda: guide, context, Conversation(""), toolbox, evidence, self.events.append, [guide]
        ).run_turn(message)
        self.reply_text = "".join(event.text for event in self.events if isinstance(event, events.Text))
        return ok

    def chat(self, messages, tools=(), schema=None, sampling=None):
        self.prompts.append(messages[-1].content)
        yield Delta(self.replies.pop(0) if len(self.replies) > 1 else self.replies[0])

    def _bash(self, arguments):
        self.commands.append(arguments.command)
        command = arguments.command.replace("/ofa/python/bin/python3 -I", f"{sys.executable} -")
        variables = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "PYTHONPATH": tables.__file__.split("/ofa/agent")[0]}
        ran = subprocess.run(["bash", "-c", command], cwd=self.folder, env=variables, capture_output=True, text=True)
        return ToolResult(f"{ran.stdout}{ran.stderr}\n[exit status {ran.returncode}]", "", ran.returncode == 0)


@pytest.fixture
def chat(tmp_path):
    return GuidedChat(tmp_path)


def test_a_wrong_fix_is_reverted_and_the_next_attempt_starts_from_the_original(chat):
    chat.put({"area.py": BROKEN})
    assert chat.turn(
        "area.py crashes, fix it", fenced("side = 4\nprint(sdie * side)"), fenced("side = 3\nprint(side * side)")
    )
    assert (chat / "area.py").read_text() == BROKEN.replace("sdie", "side")
    assert all("NameError" in prompt and "side = 3" in prompt for prompt in chat.prompts) and "\n9\n" in chat.reply_text


def test_when_no_fix_works_the_file_is_unchanged_and_the_task_fails(chat):
    chat.put({"area.py": BROKEN})
    assert not chat.turn("area.py crashes, fix it", fenced("side = 4\nprint(sdie * side)"))
    assert (chat / "area.py").read_text() == BROKEN and "no change that works" in chat.reply_text


def test_a_fix_that_misses_the_stated_result_fails(chat):
    chat.put({"a.py": "print(sum(range(4)))\n"})
    assert not chat.turn("a.py should print 10. Fix it.", fenced("print(sum(range(3)))"))
    assert "does not print 10" in chat.reply_text


def test_a_refused_edit_ends_the_task(chat):
    chat.put({"a.nml": "dt = 1\n"})
    chat.answer = Answer(allowed=False)
    assert not chat.turn("Set dt to 2 in a.nml", fenced("dt = 2"))
    assert len(chat.asked) == 1 and (chat / "a.nml").read_text() == "dt = 1\n"


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"! 5 \xb5m\r\n", "! 5 µm\r\n".encode()])
def test_a_changed_value_leaves_every_other_byte(chat, start):
    content = start + b"&time\r\n\tdt = 1  ! seconds\r\n\r\n\tend = 9\r\n/\r\n"
    chat.put({"a.nml": content})
    assert chat.turn("Set dt to 2 in a.nml", fenced("a.nml:\n&time\n  dt = 2  ! changed\n  ..."))
    assert (chat / "a.nml").read_bytes() == content.replace(b"dt = 1", b"dt = 2")


def test_a_long_file_is_shown_and_changed_only_around_the_relevant_line(chat):
    text = "".join(f"setting{number} = 1\n" for number in range(3000))
    chat.put({"a.ini": text})
    assert chat.turn("Set setting2000 to 5 in a.ini", fenced("setting2000 = 5"))
    assert (chat / "a.ini").read_text() == text.replace("g2000 = 1", "g2000 = 5") and len(chat.prompts[0]) < 1000


def test_a_figure_comes_from_the_whole_file_and_not_from_the_models_example(chat):
    chat.put({"a.csv": "t;energy\n" + "".join(f"{number};{number * 2}\n" for number in range(101))})
    code = "def mean(rows):\n    return sum(row['energy'] for row in rows) / len(rows)\nprint(mean([{'energy': 7}]))"
    assert chat.turn("What is the mean energy in a.csv?", fenced(code))
    assert chat.reply_text == "100"


def test_what_a_program_prints_is_found_by_running_it(chat):
    chat.put({"a.py": "print(6 * 7)\n"})
    assert chat.turn("What does a.py print?") and "\n42\n" in chat.reply_text


def test_a_wrong_result_that_is_only_stated_is_fixed(chat):
    chat.put({"a.py": "print(sum(range(10)))\n"})
    assert chat.turn("Running a.py gives 45 instead of 55.", fenced("print(sum(range(11)))"))
    assert "\n55\n" in chat.reply_text


def test_a_missing_file_is_named_and_the_model_is_not_asked(chat):
    assert not chat.turn("Fix solver.py")
    assert "There is no solver.py" in chat.reply_text


@given(LINES, LINES)
def test_a_minimal_edit_matches_once_and_gives_the_new_text(old, new):
    part, replacement = minimal_edit(old, new)
    assert old.find(part) == old.rfind(part) and old.replace(part, replacement, 1) == new


@given(LINES, st.data())
def test_lines_that_the_model_leaves_out_stay(text, data):
    kept = [line for line in text.split("\n") if data.draw(st.booleans())][:1]
    assert merge_new_version("a.ini", text, "\n".join(kept), EditScope()) == text
    assert merge_new_version("a.py", text, text, EditScope(is_program=True)) == text


@pytest.mark.parametrize(
    "text",
    [
        "t,p\n1,0.50\n2,007\n",
        "t;p\r\n1;0.50\r\n\r\n2;007\r\n",
        "t\tp\n1\t0.50\n2\t007",
        "# t p\n 1  0.50\n 2  007\n",
        "Run 4\nt;p\n1;0,50\n;\n2;007\nTotal;7,5\n",
        "t, p\n1, 0.50\n2, 007\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved_and_keeps_its_digits(text):
    rows = tables.load("a.dat", text).content
    assert rows == [{"t": 1, "p": 0.5}, {"t": 2, "p": 7}]
    assert tables.as_text(rows) == "t,p\n1,0.50\n2,007"
