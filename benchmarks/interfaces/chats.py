"""A chat on a pty, and one task, plain or as JSON. The model is scripted and loaded, so the time is ofa's own."""

import functools
import time

import pexpect
from cases import END_MARKER, case, command, markdown, script, source_code, source_tree, timed
from support.documents import pdf

DONE = {"text": END_MARKER}
TASK = "ofa --approve auto"


class Chat:
    def __init__(self, user, *options):
        program, *arguments = user._command(["ofa", "--approve", "auto", *options], {})
        self._child = pexpect.spawn(program, arguments, cwd=user.project, timeout=120, maxread=1 << 16)
        self._child.delaybeforesend = None
        self.wait_for("ofa>")

    def wait_for(self, text):
        while self._child.expect_exact([text, "\x1b[6n"]):
            self._child.send("\x1b[1;1R")  # where the cursor is

    def enter(self, text, answer):
        """Paste the text, and return once the answer has shown and the prompt is back."""
        self._child.send(f"\x1b[200~{text}\x1b[201~\r")
        self.wait_for(answer)
        self.wait_for("ofa>")

    def close(self):
        self._child.send("quit\r")
        self._child.expect(pexpect.EOF)


def in_a_chat(user, *lines):
    """Return a trial that times the last line, in a new chat that has loaded everything."""

    def trial():
        chat = Chat(user)
        chat.wait_for("context")
        *_, seconds = (timed(functools.partial(chat.enter, *line)) for line in [("$ true", "exit status"), *lines])
        chat.close()
        return seconds

    return trial


@case("Terminal", "Show a Markdown reply, KB", 1, 20, 200)
def _(user, size):
    script(user, {"text": f"{markdown(size)}\n\n{END_MARKER}"})
    return in_a_chat(user, ("explain", END_MARKER))


@case("Terminal", "Answer a pasted question, KB", 1, 20, 200)
def _(user, size):
    script(user, DONE)
    return in_a_chat(user, (source_code(size), END_MARKER))


@case("Terminal", "`$ seq`, lines", 10, 1_000_000, 10_000_000)
def _(user, size):
    script(user, DONE)
    return in_a_chat(user, (f"$ seq {size}", "exit status 0"))


@case("Terminal", "`/undo` a command that changed every file, files", 1, 200, 2000)
def _(user, size):
    source_tree(user, size)
    script(user, {"calls": [["bash", {"command": "sed -i s/e/E/ */*.py"}]]}, DONE)
    return in_a_chat(user, ("shout", END_MARKER), ("/undo", "Restored"))


@case("Terminal", "`--resume`, until the prompt, tool calls", 1, 500, 5000)
def _(user, size):
    user.write("code.py", source_code(1000))
    reads = [["read", {"path": "code.py", "first_line": 5 * n + 1, "lines": 40}] for n in range(size)]
    script(user, {"calls": reads}, DONE)
    user.output(f"{TASK} read")

    def trial():
        start = time.perf_counter()
        chat = Chat(user, "--resume")
        seconds = time.perf_counter() - start
        chat.close()
        return seconds

    return trial


@case("One task", "Answer, with piped input, KB", 1, 100, 1000)
def _(user, size):
    script(user, DONE)
    return command(user, f"{TASK} explain", END_MARKER, input=source_code(size).encode()[: size * 1000])


for interface, flag in (("One task", ""), ("`--json`", "--json")):

    @case(interface, "Print a reply, KB", 1, 20, 200)
    def _(user, size, flag=flag):
        script(user, {"text": f"{markdown(size)}\n\n{END_MARKER}"})
        return command(user, f"{TASK} {flag} explain", END_MARKER)


def with_calls(user, expected, *calls):
    script(user, {"calls": list(calls)}, {**DONE, "expect": expected})
    return command(user, f"{TASK} --json go", END_MARKER)


@case("`--json`", "`bash`, MB of output", 1, 10, 100)
def _(user, size):
    return with_calls(user, "exit status 0", ["bash", {"command": f"yes 'step 1 converged' | head -c {size}M"}])


@case("`--json`", "`grep` a project, files", 100, 3000, 30_000)
def _(user, size):
    source_tree(user, size)
    return with_calls(user, "Nothing was found.", ["grep", {"pattern": r"def \w+_absent\("}])


@case("`--json`", "`read` and `edit` a source file, with its check, KB", 5, 400, 4000)
def _(user, size):
    trial = with_calls(
        user, "Wrote", ["read", {"path": "big.py"}], ["edit", {"path": "big.py", "old": "# first", "new": "# 1st"}]
    )
    content = "# first\n" + "".join(f"value_{n} = f({n}, 'some text') * 2\n" for n in range(size * 25))
    return lambda: user.write("big.py", content) and trial()


@case("`--json`", "`read` a PDF, pages", 1, 200, 2000)
def _(user, size):
    user.write("book.pdf", pdf(*[markdown(2)] * size))
    return with_calls(user, "page", ["read", {"path": "book.pdf"}])
