"""What the agent adds to a command and to a step, and how soon the real model starts to answer."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import pexpect
from support.bare_ollama import REAL, BareOllama
from support.site import DEMO_MODEL, User, deployed_site

QUESTION = "how do I run a job array?"
BASELINE_CHARS = 30_000
TYPING_SECONDS = 30
ONE_TOKEN = {"OFA_NUM_PREDICT": 1, "OFA_TEMPERATURE": 0}
COMMANDS, STEPS, STEPS_PER_TURN, TURNS = 200, 500, 50, 20
LARGE_WINDOW = 262_144


def report(label, figure, note=""):
    print(f"  {label:58} {figure:>9}  {note}".rstrip(), flush=True)


def script_model_steps(user, steps):
    """Script the model, with a context window that no conversation here fills."""
    user.script_model(*steps, window=10**9, tokens=LARGE_WINDOW)
    user.environment["OFA_NUM_CTX"] = LARGE_WINDOW


def fill_project(user, folders, files):
    user.output(f"for n in $(seq {folders}); do mkdir -p d$n; (cd d$n; seq {files} | split -l1 -a4); done", timeout=600)


def seconds_per_command(user):
    """Time from one call's end to the next's: approval, the shell, the record for undo, and saving the step."""
    script_model_steps(
        user, [{"calls": [["bash", {"command": f"echo {n}"}] for n in range(COMMANDS)]}, {"text": "Done."}]
    )
    argv = user._command(["ofa", "--no-rag", "--json", "--approve", "auto", "go"], {})
    with subprocess.Popen(argv, cwd=user.project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as task:
        ends = [time.perf_counter() for line in task.stdout if b'"tool_finished"' in line]
    assert task.returncode == 0 and len(ends) == COMMANDS
    return statistics.median(later - earlier for earlier, later in pairwise(ends))


def seconds_per_bare_bash(user):
    loop = "for n in $(seq 200); do echo $EPOCHREALTIME; /bin/bash -c 'echo 1' >/dev/null; done"
    return statistics.median(b - a for a, b in pairwise(map(float, user.inside(loop).stdout.split())))


def commands(user):
    bare = seconds_per_bare_bash(user)
    report("reference: bash -c 'echo 1' in the workbench", f"{bare * 1000:.1f} ms")
    for folders, files, note in ((5, 20, "target 5 ms"), (100, 1000, "")):
        fill_project(user, folders, files)
        added = seconds_per_command(user) - bare
        report(f"added to a command, project of {folders * files:,} files", f"{added * 1000:.1f} ms", note)


def steps(user):
    """Time from the end of a reply until the server has the next request, with a small read in between."""
    user.write("log", "".join(f"step {n}: residual {1 / (n + 1):.6e}, no change in the mesh\n" for n in range(3000)))
    reads = [{"calls": [["read", {"path": "log", "first_line": 5 * n + 1, "lines": 5}]]} for n in range(STEPS)]
    script_model_steps(
        user, [{"timing": True} if (n + 1) % STEPS_PER_TURN == 0 else read for n, read in enumerate(reads)]
    )
    for option, place in (("--local", "in place"), ("", "through srun")):
        for turn in range(STEPS // STEPS_PER_TURN):
            gaps = json.loads(user.output(f"ofa --no-rag {option} go {'--resume' * bool(turn)}"))
            if turn in (0, STEPS // STEPS_PER_TURN - 1):
                label = f"added to steps {turn * STEPS_PER_TURN + 2} to {(turn + 1) * STEPS_PER_TURN}, model {place}"
                report(
                    label, f"{statistics.median(gaps[1 - STEPS_PER_TURN :]) * 1000:.1f} ms", "target 20 ms" * bool(turn)
                )
        user.output("ofa stop")


class RealChat:
    """The model may write one token, so the notice of that limit marks the first token."""

    def __init__(self, user, *options):
        program, *arguments = user._command(["ofa", "--local", *options], ONE_TOKEN)
        self.child = pexpect.spawn(program, arguments, cwd=user.project, timeout=600)
        self.child.delaybeforesend = None
        self.child.expect_exact("ofa>")

    def seconds_to_first_token(self, question):
        start = time.perf_counter()
        self.child.send(f"\x1b[200~{question}\x1b[201~\r")
        self.child.expect_exact("The reply reached the limit")
        seconds = time.perf_counter() - start
        self.child.expect_exact("ofa>")
        return seconds

    def close(self):
        self.child.send("quit\r")
        self.child.expect(pexpect.EOF)


def baseline_seconds(user):
    """Time the same model on the same cores, given 30,000 characters of documentation and no rules or tools.

    Ollama cuts that to the small model's 8,192 tokens, which favours the baseline.
    """
    with tempfile.TemporaryDirectory() as weights:
        for part in ("blobs", "manifests"):
            subprocess.run(["cp", "-R", user.site.prefix / "models" / part, weights], check=True)
        server = BareOllama(REAL, Path(weights))
        server.http.timeout = 900
        options = {"num_predict": 1, "num_ctx": 8192, "num_thread": len(os.sched_getaffinity(0))}
        found = json.loads(user.output(["ofa", "search", "--json", "--budget", BASELINE_CHARS, QUESTION]))
        messages = [{"role": "user", "content": f"{found['context']}\n\n{QUESTION}"}]
        try:
            server.post("/api/chat", model=DEMO_MODEL, messages=[], options=options)
            start = time.perf_counter()
            status, reply = server.post("/api/chat", model=DEMO_MODEL, messages=messages, options=options)
            assert status == 200, reply
            return time.perf_counter() - start
        finally:
            server.close()


def first_token(user):
    chat = RealChat(user, "--hpc")
    time.sleep(TYPING_SECONDS)
    ours = {f"after {TYPING_SECONDS} s of typing": chat.seconds_to_first_token(QUESTION)}
    chat.close()
    user.output("ofa stop")
    chat = RealChat(user, "--hpc")
    ours["asked at once, the model not loaded"] = chat.seconds_to_first_token(QUESTION)
    chat.close()
    user.output("ofa stop")
    baseline = baseline_seconds(user)
    report("first token of a documentation answer, baseline", f"{baseline:.1f} s")
    for label, seconds in ours.items():
        report(f"ofa, {label}", f"{seconds:.1f} s", f"{baseline / seconds:.1f} times; target 5")


def late_turn(user):
    chat = RealChat(user, "--no-rag")

    def ask(turn):
        return chat.seconds_to_first_token(f"Note {turn}: " + "the solver ran to the end with no error, " * 12)

    seconds = [ask(turn) for turn in range(1, TURNS + 1)]
    user.output("ofa --local --no-rag --hpc hello", **ONE_TOKEN)  # takes the conversation's place in the cache
    report("first token on turn 2", f"{seconds[1]:.2f} s")
    report(f"first token on turn {TURNS}", f"{seconds[-1]:.2f} s", "target: only the new tokens are read")
    report(f"reference: turn {TURNS + 1}, with the cache lost", f"{ask(TURNS + 1):.2f} s")
    chat.close()


def main():
    with deployed_site() as site:
        cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
        print(f"The agent; {cores} cores, load {load:.1f}; first tokens from {DEMO_MODEL} on the CPU")
        for measure in (commands, steps, first_token, late_turn):
            with contextlib.closing(User(site)) as user:
                user.configure("[scheduler]\nlinger_minutes = 5\n")
                measure(user)


if __name__ == "__main__":
    main()
