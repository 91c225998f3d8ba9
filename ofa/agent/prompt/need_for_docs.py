"""Whether a message needs documentation. Passages cost time, and distract a model from the task."""

from __future__ import annotations

import re
from enum import Enum, auto

from ofa.agent.prompt.briefing import Briefing
from ofa.agent.prompt.intent import Goal

_CLUSTER_TERMS = re.compile(
    r"\b(?:slurm|sbatch|srun|salloc|squeue|sacct\w*|scancel|scontrol|sinfo|apptainer|singularity|containers?|cluster"
    r"|jobs?|batch script|partitions?|queue|qos|fair.?share|wall.?time|time limit|allocation|nodes?|gpus?|modules?"
    r"|quota|scratch|lustre|account|billing|log ?in|ssh|mpi)\b|(?<![\w-])--[a-z]{3}",
    re.IGNORECASE,
)
# How a reply to the assistant starts, as in "yes, that one".
_SMALL_TALK = re.compile(
    r"\W*(?:yes|yeah|yep|no|nope|ok|okay|sure|thanks?|thx|great|perfect|cool|nice|good|hi|hello|hey|bye|hmm+|oh|ah|ugh"
    r"|sorry|wait|hang on|never ?mind|not|still|actually|the (?:first|second|last|other)|that|either|both)\b",
    re.IGNORECASE,
)
_ABOUT_THE_CHAT = re.compile(r"\b(?:you|your|yourself|it going)\W*(?:\w+\W*)?$", re.IGNORECASE)


class DocsNeed(Enum):
    """How readily passages are added to a message."""

    NONE = auto()
    CLOSE_MATCH = auto()  # the cluster's manual counts only if it is clearly about the message
    ANY = auto()


def need_for_docs(message: str, briefing: Briefing, mode_name: str, has_topic: bool) -> DocsNeed:
    """Decide for one message. `has_topic` says that the last question got passages, so this may be a follow-up."""
    goal, is_about_cluster = briefing.intent.goal, bool(_CLUSTER_TERMS.search(message))
    if briefing.is_about_files or goal is Goal.RUN:  # the model can still call search_docs
        return DocsNeed.CLOSE_MATCH if goal is Goal.CHANGE and mode_name not in ("code", "hpc") else DocsNeed.NONE
    if goal is Goal.CHANGE:
        return DocsNeed.NONE if mode_name == "code" else DocsNeed.CLOSE_MATCH
    if is_about_cluster:
        return DocsNeed.ANY if goal is not Goal.OPEN or not _SMALL_TALK.match(message) else DocsNeed.NONE
    if goal is Goal.OPEN:
        return DocsNeed.NONE if _SMALL_TALK.match(message) else DocsNeed.CLOSE_MATCH
    if len(message.split()) < 2 or (len(message.split()) <= 5 and _ABOUT_THE_CHAT.search(message)):
        return DocsNeed.NONE
    return DocsNeed.ANY if mode_name == "hpc" or has_topic else DocsNeed.CLOSE_MATCH
