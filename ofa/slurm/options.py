"""The Slurm options that a workbench may use. Whatever is not listed here is refused."""

from __future__ import annotations

from typing import NamedTuple


class Kind(NamedTuple):
    pattern: str
    description: str


class Option(NamedTuple):
    name: str
    short: str = ""
    kind: Kind | None = None  # None: a flag
    optional: bool = False  # the value, if any, must be attached with =
    local: bool = False  # ofa applies it; Slurm never sees it


COUNT = Kind(r"[0-9]{1,9}", "a whole number")
SIGNED = Kind(r"-?[0-9]{1,9}", "a whole number")
NODE_COUNT = Kind(r"[0-9]{1,9}(-[0-9]{1,9})?", "a number or MIN-MAX")
SIZE = Kind(r"[0-9]{1,12}([KMGTkmgt][Bb]?)?", "a whole size, such as 4G")
DURATION = Kind(r"[0-9][0-9:-]{0,20}|(?i:unlimited|infinite)", "a time, such as 01:30:00")
DATE = Kind(r"[\w:+./ -]{1,40}", "a time, such as now+1hour")
INDEXES = Kind(r"[0-9][0-9,:%-]{0,4000}", "indexes, such as 0-15%4")
GPUS = Kind(r"([\w.-]+:)?[0-9]{1,6}(,([\w.-]+:)?[0-9]{1,6})*", "[TYPE:]COUNT")
# No slash: given one, Slurm reads a node list from that file on the host.
WORDS = Kind(r"[\w.,:=@*&|?()\[\]+ -]{1,4000}", "names and numbers, without /")
LINE = Kind(r"[^\x00-\x1f\x7f]{1,1000}", "one line of text")
TEXT = Kind(r"[^\x00]*", "text")


def _all(kind: Kind | None, names: str, optional: bool = False, local: bool = False) -> list[Option]:
    """Names are written LONG or LONG/SHORT."""
    pairs = [name.partition("/") for name in names.split()]
    return [Option(name, short, kind, optional, local) for name, _, short in pairs]


_HELP = _all(None, "help version/V")

OPTIONS = {
    "sbatch": [
        *_all(COUNT, "ntasks/n cpus-per-task/c cpus-per-gpu mincpus threads-per-core cores-per-socket"),
        *_all(COUNT, "ntasks-per-node ntasks-per-core ntasks-per-socket ntasks-per-gpu sockets-per-node"),
        *_all(NODE_COUNT, "nodes/N"),
        *_all(SIZE, "mem mem-per-cpu mem-per-gpu tmp"),
        *_all(DURATION, "time/t time-min"),
        *_all(DATE, "begin/b deadline"),
        *_all(INDEXES, "array/a"),
        *_all(GPUS, "gpus/G gpus-per-node gpus-per-task"),
        *_all(WORDS, "account/A partition/p qos/q reservation constraint/C licenses/L dependency/d gres"),
        *_all(
            WORDS, "nodelist/w exclude/x distribution/m hint gpu-bind mail-type signal kill-on-invalid-dep"
        ),
        *_all(LINE, "job-name/J comment"),
        *_all(WORDS, "exclusive", optional=True),
        *_all(SIGNED, "nice", optional=True),
        *_all(None, "requeue no-requeue oversubscribe/s contiguous test-only"),
        *_all(LINE, "output/o error/e input/i chdir/D", local=True),
        *_all(Kind("append|truncate", "append or truncate"), "open-mode", local=True),
        *_all(TEXT, "wrap export", local=True),
        *_all(None, "parsable quiet/Q wait/W", local=True),
        *_HELP,
    ],
    "squeue": [
        *_all(WORDS, "jobs/j user/u partition/p states/t account/A qos/q nodelist/w reservation/R sort/S"),
        *_all(LINE, "format/o Format/O name/n"),
        *_all(None, "me all/a array/r noheader/h long/l start noconvert"),
        *_HELP,
    ],
    "sinfo": [
        *_all(WORDS, "partition/p nodes/n states/t sort/S"),
        *_all(LINE, "format/o Format/O"),
        *_all(None, "all/a dead/d exact/e noheader/h long/l Node/N responding/r list-reasons/R"),
        *_all(None, "summarize/s reservation/T noconvert"),
        *_HELP,
    ],
    "scancel": [
        *_all(WORDS, "state/t partition/p account/A qos/q signal/s user/u"),
        *_all(LINE, "name/n"),
        *_all(None, "batch/b full/f quiet/Q verbose/v"),
        *_all(None, "me", local=True),
        *_HELP,
    ],
}
ALIASES = {
    "tasks-per-node": "ntasks-per-node",
    "job": "jobs",
    "state": "states",
    "users": "user",
    "jobname": "name",
}

_UNCONFINED = "it would act outside the sandbox"
REFUSALS = {
    "get-user-env": f"{_UNCONFINED}. Set variables in the script",
    "export-file": f"{_UNCONFINED}. Use --export",
    "container": f"{_UNCONFINED}. Every job already runs in one",
    "nodefile": f"{_UNCONFINED}. Use --nodelist",
    "uid": "jobs run as you",
    "gid": "jobs run as you",
    "clusters": "only this cluster is served",
    "mail-user": "it could send text off the cluster. --mail-type alone mails you",
    "hold": "this version cannot release a job. Use --begin or --dependency",
    "iterate": "it keeps the controller busy. Call the command again when you need it",
}
