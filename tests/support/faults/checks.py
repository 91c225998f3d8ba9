"""What must hold after a fault. Each check yields its violations, which begin with their kind."""

import contextlib
import json
import re
import time
from collections import Counter
from pathlib import Path

from support.faults.parts import ECHO, SOURCE, source_text, text_of
from support.faults.sitting import CRASH, SHELL

_SETTLE_SECONDS = 150  # a job whose admission was purged waits two minutes for it
_SUCCESS = re.compile(r"^Wrote|^Kept|\[exit status 0\]$")


def journals(user):
    """Oldest first."""
    with contextlib.suppress(FileNotFoundError):  # a purge is under way
        return sorted(user.conversation_files(), key=lambda path: path.name)
    return []


def leftovers(run):
    """With the terminals still open, since closing them would end what ofa had left."""
    user, deadline = run.user, time.monotonic() + _SETTLE_SECONDS

    def left():
        processes = [f"process: {command[:150]}" for command in user.processes().values() if command != SHELL]
        return processes or [f"allocation: {job}" for job in user.queue("%i %j %T %r")]

    while left() and time.monotonic() < deadline:
        time.sleep(0.2)
        for sitting in run.sittings:
            sitting.read()
    yield from left()
    for sitting in run.sittings:
        while sitting.read():
            pass
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        is_the_users = f"{user.home}/" in line or f"user_id={user.account.pw_uid}," in line
        if is_the_users and Path(line.split()[4]) != run.disk:
            yield f"mount: {line}"


def files(user, parts):
    if user.read(SOURCE).replace("is shut", "is open") != source_text(parts):
        yield f"file: {SOURCE} is damaged"
    for part in parts:
        if (user.project / f"{part.name}.txt").exists() and not part.effects(user)["write"]:
            yield f"file: {part.name}.txt is half written"
        if text_of(user.project / f"{part.name}.log").count("ran") > 1:
            yield f"twice: the command of {part.name} ran again"
    for draft in user.project.glob(".ofa-*"):
        yield f"file: the draft {draft.name} is left"
    for entry in text_of(user.home / ".config/ofa/memory/prefs.txt").splitlines()[1:]:
        if entry not in [part.preference for part in parts]:
            yield f"file: memory holds {entry!r}"


def jobs(run, parts):
    listing = run.user.output(["squeue", "--me", "--states=all", "--noheader", "--format=%j %i %T"])
    rows = [row for row in map(str.split, listing.splitlines()) if row[0] in [part.job for part in parts]]
    for name, count in Counter(name for name, _, _ in rows).items():
        if count > 1:
            yield f"twice: Slurm has {count} jobs named {name}"
    for job in re.findall(r"Submitted batch job (\d+)", run.said):
        if job not in [row[1] for row in rows]:
            yield f"job: Slurm does not know {job}, which was reported as submitted"
    for _, job, state in rows:
        if state != "COMPLETED":
            story = run.user.run(["ofa", "jobs", job])
            run.told.append(story.stdout + story.stderr)


def conversations(run, finished, parts):
    """By what the model is sent after --resume."""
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
    for part in parts:
        effects = part.effects(run.user)
        for kind, call in part.calls().items():
            if call in done and not effects[kind] and kind != "job":  # a job can fail later
                yield f"file: the {kind} of {part.name} was reported, and is lost"


def _cannot_be_kept(run, turn, finished):
    """A purge takes what no chat holds any more. A disk that stays full takes nothing, which ofa must say."""
    last_began = max(each.began for each in finished if each.sitting is turn.sitting)
    if any(purge.took_the_journal and last_began < purge.ended for purge in run.purges):
        return True
    return turn.sitting in run.ended_on_a_full_disk and "not being saved" in turn.sitting.said


def messages(run):
    if CRASH.search(run.said):
        yield "message: a traceback or a bare errno"
    if not run.workload.went_well() and run.cause is not None and not re.search(run.cause, run.said):
        yield f"message: work was cut short, and nothing says {run.cause!r}"
