"""What a fault does to a run. Each returns False while it has no victim."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path
from typing import NamedTuple

from support.faults.checks import journals
from support.faults.machine import as_administrator, controller_down, fill
from support.site import wait_for

LAUNCHER = r"^\S+python\S* -I -m ofa "
AGENT = r"^/ofa/python\S+ -I -m ofa.app.main"
WORKBENCH = r"^/ofa/python\S+ -I -m ofa.sandbox.(init|shell)"
JOB_BROKER = r"^\S+python\S* -I -m ofa.slurm.job"
KEEPER = r"^\S+python\S* -I -m ofa.host.model_daemon.server"
OLLAMA = r"/ofa/ollama/bin/ollama (serve|runner)"


class Purge(NamedTuple):
    ended: float
    took_the_journal: bool


def pids(user, pattern):
    return sorted(pid for pid, command in user.processes().items() if re.search(pattern, command))


def _signal(victims, number):
    """Whether any was still there."""
    hit = False
    for pid in victims:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
            hit = True
    return hit


def kill(pattern):
    """One of the processes that match, or all of them."""

    def injure(run):
        victims = pids(run.user, pattern)
        return _signal(victims and run.random.choice([victims, *([pid] for pid in victims)]), signal.SIGKILL)

    return injure


def kill_launcher(run):
    """It can print nothing itself, so the cause is asked for only while an agent is at work."""
    has_witness = run.sittings and run.sittings[-1].said and pids(run.user, AGENT)
    if (is_hit := kill(LAUNCHER)(run)) and not has_witness:
        run.cause = None
    return is_hit


def stop_keeper(run):
    return _signal(pids(run.user, KEEPER), signal.SIGSTOP)


def empty_state_files(run):
    """As a node's crash leaves those that were written just before it."""
    files = [*run.user.state.glob("projects/*/*.json"), *run.user.state.glob("generated/*")]
    for path in files:
        os.truncate(path, 0)
    return bool(files)


def reach_time_limit(run):
    """Slurm looks at limits twice a minute, so the model stands still until then."""
    user = run.user
    jobs = user.output("squeue --me -h -n ofa -t running -o %i").split()
    if not jobs or not _signal(server := pids(user, OLLAMA), signal.SIGSTOP):
        return False
    as_administrator(user, "scontrol", "update", f"JobId={jobs[0]}", "EndTime=now+1", check=False)

    def ending():
        time.sleep(0.5)
        state = user.output(f"squeue -h -t all -j {jobs[0]} -o %T").strip()
        return state not in ("RUNNING", "COMPLETING") and state

    state = wait_for(ending, "the time limit", seconds=120)
    _signal(set(server) & set(pids(user, OLLAMA)), signal.SIGCONT)
    return state == "TIMEOUT"


def drop_terminal(run):
    run.drop.set()
    return True


def fill_disk(run):
    run.mend_later(fill(run.disk, run.random.choice([0, 0, 0, 1, 3, 20])).unlink)
    return True


def stop_controller(run):
    """Slurm's commands try for about ten seconds by themselves."""
    with controller_down(run.user):
        time.sleep(run.random.choice([1, 5, 12, 25]))
    return True


def purge_whole(run):
    return _purge(run, lambda files: files)


def purge_part(run):
    """By age, or by a last use, which differs from file to file. Folders go once they are empty."""
    share, by_age = run.random.uniform(0.2, 0.9), run.random.random() < 0.5

    def choose(oldest_first):
        count = round(len(oldest_first) * share)
        return oldest_first[:count] if by_age else run.random.sample(oldest_first, count)

    return _purge(run, choose)


def _purge(run, choose):
    ages, folders = {}, []
    for folder, inner, names in os.walk(run.user.home / "scratch", topdown=False):
        paths = [Path(folder, name) for name in inner + names]
        folders += paths[: len(inner)]
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                if path.is_symlink() or not path.is_dir():
                    ages[path] = path.lstat().st_mtime
    doomed, newest = choose(sorted(ages, key=ages.get)), journals(run.user)[-1:]
    for path in doomed:
        path.unlink(missing_ok=True)
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
    run.purges.append(Purge(time.monotonic(), any(path in doomed for path in newest)))
    return bool(doomed)
