"""The functions that inject each fault into a run. Each returns False while it has no target."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path
from typing import NamedTuple

from support.faults.invariants import journals
from support.faults.machine import as_administrator, controller_down, fill
from support.site import wait_for

LAUNCHER = r"^\S+python\S* -I -m ofa "
AGENT = r"^/ofa/python\S+ -I -m ofa.app.main"
WORKBENCH = r"^/ofa/python\S+ -I -m ofa.sandbox.guest.(init|shell)"
JOB_BROKER = r"^\S+python\S* -I -m ofa.slurm.job"
MODEL_DAEMON = r"^\S+python\S* -I -m ofa.host.model_daemon.server"
OLLAMA = r"/ofa/ollama/bin/ollama (serve|runner)"


class Purge(NamedTuple):
    ended: float
    took_the_journal: bool


def pids(user, pattern):
    return sorted(pid for pid, command in user.processes().items() if re.search(pattern, command))


def _signal(targets, number):
    """Send the signal, and return whether any of the processes still existed."""
    hit = False
    for pid in targets:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
            hit = True
    return hit


def kill(pattern):
    """Return an injector that kills one of the matching processes, or all of them."""

    def inject(run):
        targets = pids(run.user, pattern)
        return _signal(targets and run.random.choice([targets, *([pid] for pid in targets)]), signal.SIGKILL)

    return inject


def kill_launcher(run):
    """Kill the launcher. It cannot report that itself, so a message is required only while an agent runs."""
    has_witness = run.sessions and run.sessions[-1].screen_text and pids(run.user, AGENT)
    if (is_hit := kill(LAUNCHER)(run)) and not has_witness:
        run.cause = None
    return is_hit


def stop_model_daemon(run):
    return _signal(pids(run.user, MODEL_DAEMON), signal.SIGSTOP)


def empty_state_files(run):
    """Truncate the state files, as a node's crash does to those that were written just before it."""
    files = [*run.user.state.glob("projects/*/*.json"), *run.user.state.glob("generated/*")]
    for path in files:
        os.truncate(path, 0)
    return bool(files)


def reach_time_limit(run):
    """End the model's job by its time limit. Slurm checks twice a minute, so the model is paused until then."""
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
    run.repair_later(fill(run.disk, run.random.choice([0, 0, 0, 1, 3, 20])).unlink)
    return True


def stop_controller(run):
    """Stop slurmctld for a while. Slurm's commands retry for about ten seconds by themselves."""
    with controller_down(run.user):
        time.sleep(run.random.choice([1, 5, 12, 25]))
    return True


def purge_whole(run):
    return _purge(run, lambda files: files)


def purge_part(run):
    """Delete some of scratch's files, by age or at random as by last use, and then the empty folders."""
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
    purged, newest = choose(sorted(ages, key=ages.get)), journals(run.user)[-1:]
    for path in purged:
        path.unlink(missing_ok=True)
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
    run.purges.append(Purge(time.monotonic(), any(path in purged for path in newest)))
    return bool(purged)
