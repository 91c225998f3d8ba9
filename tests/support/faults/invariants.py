"""What must hold after a fault. Each check yields its violations, which begin with their kind."""

import contextlib
import json
import re
import time
from collections import Counter
from pathlib import Path

from support.faults.terminal_session import CRASH, SHELL
from support.faults.work_items import ECHO, SOURCE, read_if_exists, source_text

_SETTLE_SECONDS = 150  # a job whose admission was purged waits two minutes for it
_SUCCESS = re.compile(r"^Wrote|^Kept|\[exit status 0\]$")


def journals(user):
    """Return the user's conversation files, oldest first."""
    with contextlib.suppress(FileNotFoundError):  # a purge is under way
        return sorted(user.conversation_files(), key=lambda path: path.name)
    return []


def leftovers(run):
    """Report processes, jobs and mounts that remain. The terminals stay open, since closing them would end those."""
    user, deadline = run.user, time.monotonic() + _SETTLE_SECONDS

    def left():
        processes = [f"process: {command[:150]}" for command in user.processes().values() if command != SHELL]
        return processes or [f"allocation: {job}" for job in user.queue("%i %j %T %r")]

    while left() and time.monotonic() < deadline:
        time.sleep(0.2)
        for session in run.sessions:
            session.read()
    yield from left()
    for session in run.sessions:
        while session.read():
            pass
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        is_the_users = f"{user.home}/" in line or f"user_id={user.account.pw_uid}," in line
        if is_the_users and Path(line.split()[4]) != run.disk:
            yield f"mount: {line}"


def files(user, items):
    if user.read(SOURCE).replace("is shut", "is open") != source_text(items):
        yield f"file: {SOURCE} is damaged"
    for item in items:
        if (user.project / f"{item.name}.txt").exists() and not item.effects(user)["write"]:
            yield f"file: {item.name}.txt is half written"
        if read_if_exists(user.project / f"{item.name}.log").count("ran") > 1:
            yield f"twice: the command of {item.name} ran again"
    for temporary in user.project.glob(".ofa-*"):
        yield f"file: the temporary file {temporary.name} is left"
    for entry in read_if_exists(user.home / ".config/ofa/memory/prefs.txt").splitlines()[1:]:
        if entry not in [item.preference for item in items]:
            yield f"file: memory holds {entry!r}"


def jobs(run, items):
    listing = run.user.output(["squeue", "--me", "--states=all", "--noheader", "--format=%j %i %T"])
    rows = [row for row in map(str.split, listing.splitlines()) if row[0] in [item.job for item in items]]
    for name, count in Counter(name for name, _, _ in rows).items():
        if count > 1:
            yield f"twice: Slurm has {count} jobs named {name}"
    for job in re.findall(r"Submitted batch job (\d+)", run.screen_text):
        if job not in [row[1] for row in rows]:
            yield f"job: Slurm does not know {job}, which was reported as submitted"
    for _, job, state in rows:
        if state != "COMPLETED":
            report = run.user.run(["ofa", "jobs", job])
            run.other_output.append(report.stdout + report.stderr)


def conversations(run, finished, items):
    """Report lost turns and effects, judging by what the model is sent after --resume."""
    ids = list(dict.fromkeys(path.parent.name for path in journals(run.user)))
    messages = []
    for wanted in ids if len(run.workload.letters) > 1 else [""] * bool(ids):
        resumed = run.user.run(["ofa", "--no-rag", f"--resume={wanted}", "--json", ECHO], OFA_NUM_PREDICT=None)
        if resumed.status:
            yield f"turn: the conversation does not resume: {resumed!r}"
            continue
        events = map(json.loads, resumed.stdout.splitlines())
        messages += json.loads("".join(event["text"] for event in events if event["type"] == "text"))["messages"]
    contents = [message.get("content", "") for message in messages]
    for turn in finished:
        is_there = turn.question in contents and (not turn.reply or turn.reply in contents)
        if not is_there and not _cannot_be_kept(run, turn, finished):
            yield f"turn: {turn.question!r} is lost"
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    pairs = zip(calls, results, strict=True)
    done = [[call["name"], call["arguments"]] for call, result in pairs if _SUCCESS.search(result)]
    for item in items:
        effects = item.effects(run.user)
        for kind, call in item.calls().items():
            if call in done and not effects[kind] and kind != "job":  # a job can fail later
                yield f"file: the {kind} of {item.name} was reported, and is lost"


def _cannot_be_kept(run, turn, finished):
    """Return whether the fault excuses the loss of this turn.

    A purge takes what no open chat still holds. A disk that stays full can save nothing, and ofa must say so.
    """
    last_began = max(other.began for other in finished if other.session is turn.session)
    if any(purge.took_the_journal and last_began < purge.ended for purge in run.purges):
        return True
    return turn.session in run.ended_on_a_full_disk and "not being saved" in turn.session.screen_text


def messages(run):
    if CRASH.search(run.screen_text):
        yield "message: a traceback or a bare errno"
    if not run.workload.completed_all_work() and run.cause is not None and not re.search(run.cause, run.screen_text):
        yield f"message: work was cut short, and nothing says {run.cause!r}"
