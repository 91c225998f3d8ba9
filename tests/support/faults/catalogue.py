"""The faults, and which of them a seed stands for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from support.faults import injuries
from support.faults.indexing import PrivateIndex, SharedIndex
from support.faults.injuries import kill
from support.faults.mistakes import Mistakes
from support.faults.talking import Chat, RealModel, Tasks, TwoChats

_TALK = (Chat, Chat, Tasks)
_ANY = (Chat, Tasks, SharedIndex, Chat, PrivateIndex, Chat)
_FULL = r"(?i)(disk|quota)[^.]* is full"


class Fault(NamedTuple):
    name: str
    injure: Callable
    cause: str | None  # what ofa must say if work was cut short; None where nobody is there to read it
    workloads: Sequence[type] = _TALK
    share: int = 3  # of a round's runs
    disk: str = ""  # the folder of the user's home that gets a small file system
    between_sittings: bool = False
    needs_the_cluster: bool = False  # so nothing else can run meanwhile


FAULTS = (
    Fault("kill launcher", injuries.kill_launcher, "launcher was killed", _ANY, share=4),
    Fault("kill agent", kill(injuries.AGENT), "was killed by SIGKILL", _ANY, share=4),
    Fault("kill workbench", kill(injuries.WORKBENCH), "workbench (ended|was killed)|killed by SIGKILL"),
    # A chat's broker is a thread of its launcher.
    Fault("kill a job's broker", kill(injuries.JOB_BROKER), "killed by SIGKILL", share=2),
    Fault("kill keeper", kill(injuries.KEEPER), "connection to the model was lost|model daemon"),
    Fault("kill scripted Ollama", kill(injuries.OLLAMA), "connection to the model was lost|Ollama ended", share=2),
    Fault("kill real Ollama", kill(injuries.OLLAMA), "connection to the model was lost|Ollama", (RealModel,), share=1),
    Fault("time limit", injuries.reach_time_limit, "time limit", share=2),
    Fault("dropped terminal", injuries.drop_terminal, None, _ANY),
    Fault("full scratch", injuries.fill_disk, _FULL, _ANY, share=4, disk="scratch"),
    Fault("full project", injuries.fill_disk, f"{_FULL}|No space left", share=2, disk="project"),
    Fault("slurmctld down", injuries.stop_controller, "controller", share=2, needs_the_cluster=True),
    Fault("purge, whole, during", injuries.purge_whole, "purged", _ANY, share=2),
    Fault("purge, part, during", injuries.purge_part, "purged", _ANY, share=2),
    Fault("purge, whole, between", injuries.purge_whole, "purged", _ANY, share=1, between_sittings=True),
    Fault("purge, part, between", injuries.purge_part, "purged", _ANY, share=2, between_sittings=True),
    Fault("two chats", lambda _: True, "changed (since you read it|meanwhile)", (TwoChats,), share=2),
    Fault("stopped keeper", injuries.stop_keeper, "model daemon", share=2),
    Fault("emptied state files", injuries.empty_state_files, "damaged", share=1, between_sittings=True),
    Fault("mistakes", lambda _: True, None, (Mistakes,), share=4),
    Fault("mistakes, launcher killed", injuries.kill_launcher, "launcher was killed", (Mistakes,), share=2),
    Fault("mistakes, full project", injuries.fill_disk, f"{_FULL}|No space", (Mistakes,), share=2, disk="project"),
    Fault("mistakes, purge", injuries.purge_whole, "purged", (Mistakes,), share=1),
)
ROUND = [(fault, place) for fault in FAULTS for place in range(fault.share)]


def case_of(seed):
    """The fault and the workload. A fault's runs take its workloads in turn."""
    rounds, index = divmod(seed, len(ROUND))
    fault, place = ROUND[index]
    return fault, fault.workloads[(rounds * fault.share + place) % len(fault.workloads)]
