"""The list of faults, and the fault and workload that each seed selects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from support.faults import injectors
from support.faults.chat_workloads import Chat, RealModel, Tasks, TwoChats
from support.faults.destructive_workload import DestructiveCommands
from support.faults.index_workloads import PrivateIndex, SharedIndex
from support.faults.injectors import kill

_CHAT_WORKLOADS = (Chat, Chat, Tasks)
_ALL_WORKLOADS = (Chat, Tasks, SharedIndex, Chat, PrivateIndex, Chat)
_FULL = r"(?i)(disk|quota)[^.]* is full"


class Fault(NamedTuple):
    name: str
    inject: Callable
    cause: str | None  # what ofa must say if work was cut short; None where nobody is there to read it
    workloads: Sequence[type] = _CHAT_WORKLOADS
    share: int = 3  # how many of a round's runs have this fault
    disk: str = ""  # the folder of the user's home that gets a small file system
    between_sessions: bool = False
    needs_the_cluster: bool = False  # so nothing else can run meanwhile


FAULTS = (
    Fault("kill launcher", injectors.kill_launcher, "launcher was killed", _ALL_WORKLOADS, share=4),
    Fault("kill agent", kill(injectors.AGENT), "was killed by SIGKILL", _ALL_WORKLOADS, share=4),
    Fault("kill workbench", kill(injectors.WORKBENCH), "workbench (ended|was killed)|killed by SIGKILL"),
    # A chat's broker is a thread of its launcher.
    Fault("kill a job's broker", kill(injectors.JOB_BROKER), "killed by SIGKILL", share=2),
    Fault("kill model daemon", kill(injectors.MODEL_DAEMON), "connection to the model was lost|model daemon"),
    Fault("kill scripted Ollama", kill(injectors.OLLAMA), "connection to the model was lost|Ollama ended", share=2),
    Fault("kill real Ollama", kill(injectors.OLLAMA), "connection to the model was lost|Ollama", (RealModel,), share=1),
    Fault("time limit", injectors.reach_time_limit, "time limit", share=2),
    Fault("dropped terminal", injectors.drop_terminal, None, _ALL_WORKLOADS),
    Fault("full scratch", injectors.fill_disk, _FULL, _ALL_WORKLOADS, share=4, disk="scratch"),
    Fault("full project", injectors.fill_disk, f"{_FULL}|No space left", share=2, disk="project"),
    Fault("slurmctld down", injectors.stop_controller, "controller", share=2, needs_the_cluster=True),
    Fault("purge, whole, during", injectors.purge_whole, "purged", _ALL_WORKLOADS, share=2),
    Fault("purge, part, during", injectors.purge_part, "purged", _ALL_WORKLOADS, share=2),
    Fault("purge, whole, between", injectors.purge_whole, "purged", _ALL_WORKLOADS, share=1, between_sessions=True),
    Fault("purge, part, between", injectors.purge_part, "purged", _ALL_WORKLOADS, share=2, between_sessions=True),
    Fault("two chats", lambda _: True, "changed (since you read it|meanwhile)", (TwoChats,), share=2),
    Fault("stopped model daemon", injectors.stop_model_daemon, "model daemon", share=2),
    Fault("emptied state files", injectors.empty_state_files, "damaged", share=1, between_sessions=True),
    Fault("mistakes", lambda _: True, None, (DestructiveCommands,), share=4),
    Fault("mistakes, launcher killed", injectors.kill_launcher, "launcher was killed", (DestructiveCommands,), share=2),
    Fault(
        "mistakes, full project",
        injectors.fill_disk,
        f"{_FULL}|No space",
        (DestructiveCommands,),
        share=2,
        disk="project",
    ),
    Fault("mistakes, purge", injectors.purge_whole, "purged", (DestructiveCommands,), share=1),
)
ROUND = [(fault, position) for fault in FAULTS for position in range(fault.share)]


def case_for_seed(seed):
    """Return the seed's fault and workload. A fault's runs take its workloads in turn."""
    rounds, index = divmod(seed, len(ROUND))
    fault, position = ROUND[index]
    return fault, fault.workloads[(rounds * fault.share + position) % len(fault.workloads)]
