"""Checking the operands of the commands that only read, and holding sacctmgr and scontrol to their listings.

These commands take abbreviated keywords, some of which lead to a change. Slurm is given a keyword's full name.
"""

from __future__ import annotations

from collections.abc import Sequence

from ofa.common.errors import SlurmError
from ofa.slurm.broker.caller import Caller
from ofa.slurm.grammar import checked, node_list
from ofa.slurm.options import NAMES, ValueType

# In each table the capitals are the shortest form that Slurm takes, and the first match wins, as it does there.
_SCONTROL_ENTITIES = (
    "Aliases BUrstbuffer ASsoc_mgr CAche Config Daemons Federations Frontendname HOSTNames HOSTList HOSTLISTSorted "
    "Jobs Jobid LIcenses Nodes PArtitions PArtitionname Reservations Reservationname RESOurces SLurmd STeps "
    "TOPOConf Topology"
)
# Not RunawayJobs, which offers to change the jobs that it lists.
_SACCTMGR_ENTITIES = (
    "ACcounts ACCT ASsociations CLusters COnfiguration Events Federation Instances Problems Qos RESOurce RESErvations "
    "RESV Stats Transactions Txn Users Wckeys TRes"
)
_SREPORT_KINDS = "CLuster Job Reservation RESV User"
_HOST_LISTS = ("hostnames", "hostlist", "hostlistsorted")
_JOB_IDS = ValueType(r"\w[\w.,+\[\]%-]{0,120000}", "job ids")
_CONDITION = ValueType(r"[\w=][\w.,:=@%+/\[\]\"' -]{0,10000}", "a name or KEY=VALUE")
_SHOWN_NAME = ValueType(f"(?!-){NAMES.pattern}", NAMES.description)


def query_operands(command: str, operands: Sequence[str]) -> list[str]:
    """Return the operands to give a command that only reads."""
    if command == "sacctmgr":
        verb, entity, *conditions = [*operands, "", ""][: max(2, len(operands))]
        _keyword(verb, "SHOw LISt", "sacctmgr", ". Change accounts yourself, outside ofa")
        entity = _keyword(entity, _SACCTMGR_ENTITIES, "sacctmgr show")
        return ["--readonly", "show", entity, *_conditions(conditions)]
    if command == "sreport":
        kind, *conditions = operands or [""]
        return [_keyword(kind, _SREPORT_KINDS, "sreport"), *_conditions(conditions)]
    if operands and command not in ("squeue", "sprio", "sstat", "seff"):
        raise SlurmError(f"unexpected word {operands[0][:60]!r}. Give job ids with --jobs.")
    return [checked("an operand", _JOB_IDS, operand) for operand in operands]


def scontrol_show(operands: Sequence[str], caller: Caller) -> list[str]:
    """Return the operands of `scontrol show`. Its bbstat and dwstat are left out, since they run a site's program."""
    first, *names = operands or [""]
    word, _, name = first.partition("=")
    entity = _keyword(word, _SCONTROL_ENTITIES, "scontrol show")
    names = [name, *names] if name else names
    if entity == "hostnames" and not names:
        names = [caller.environment.get("SLURM_JOB_NODELIST") or caller.environment.get("SLURM_NODELIST", "")]
    elif entity in _HOST_LISTS[1:] and len(names) == 1 and (names[0].startswith("/") or names[0] == "-"):
        names = [node_list(caller.read_file(None if names[0] == "-" else names[0]))]
    return [entity, *(checked("a name", _SHOWN_NAME, name) for name in names if name)]


def _keyword(word: str, table: str, command: str, advice: str = "") -> str:
    """Return the keyword that a word abbreviates."""
    for keyword in table.split():
        if len(word) >= sum(map(str.isupper, keyword)) and keyword.lower().startswith(word.lower()):
            return keyword.lower()
    raise SlurmError(f"ofa's sandbox has {command} {'|'.join(table.lower().split())}, not {word[:60]!r}{advice}.")


def _conditions(operands: Sequence[str]) -> list[str]:
    return [checked("a condition", _CONDITION, operand) for operand in operands]
