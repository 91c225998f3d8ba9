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
    optional: bool = False  # its value, if any, must be attached
    local: bool = False  # ofa applies it; Slurm never sees it


COUNT = Kind(r"[0-9]{1,9}", "a whole number")
SIGNED = Kind(r"-?[0-9]{1,9}", "a whole number")
NODE_COUNT = Kind(r"[0-9]{1,9}(-[0-9]{1,9})?", "a number or MIN-MAX")
SIZE = Kind(r"[0-9]{1,12}([KMGTkmgt][Bb]?)?", "a whole size, such as 4G")
DURATION = Kind(r"[0-9][0-9:-]{0,20}|(?i:unlimited|infinite)", "a time, such as 01:30:00")
DATE = Kind(r"[\w:+./ -]{1,40}", "a time, such as now+1hour")
INDEXES = Kind(r"[0-9][0-9,:%-]{0,4000}", "indexes, such as 0-15%4")
GPUS = Kind(r"([\w.-]{1,60}:)?[0-9]{1,6}(,([\w.-]{1,60}:)?[0-9]{1,6}){0,20}", "[TYPE:]COUNT")
# No slash: given one, Slurm reads a node list from that file on the host.
WORDS = Kind(r"[\w.,:=@*&|?!%()\[\]+ -]{1,4000}", "names and numbers, without /")
LINE = Kind(r"[^\x00-\x1f\x7f]{1,1000}", "one line of text")
TEXT = Kind(r"[^\x00]*", "text")


def _all(kind: Kind | None, names: str, optional: bool = False, local: bool = False) -> list[Option]:
    """Names are written LONG or LONG/SHORT."""
    pairs = [name.partition("/") for name in names.split()]
    return [Option(name, short, kind, optional, local) for name, _, short in pairs]


_HELP = _all(None, "help usage version/V")
# What a job may ask for, whether sbatch or srun makes it.
_RESOURCES = [
    *_all(COUNT, "ntasks/n cpus-per-task/c cpus-per-gpu mincpus threads-per-core cores-per-socket"),
    *_all(COUNT, "ntasks-per-node ntasks-per-core ntasks-per-socket ntasks-per-gpu sockets-per-node"),
    *_all(COUNT, "core-spec/S thread-spec segment"),
    *_all(NODE_COUNT, "nodes/N"),
    *_all(SIZE, "mem mem-per-cpu mem-per-gpu tmp"),
    *_all(DURATION, "time/t time-min"),
    *_all(DATE, "begin/b deadline"),
    *_all(GPUS, "gpus/G gpus-per-node gpus-per-task gpus-per-socket"),
    *_all(WORDS, "account/A partition/p qos/q reservation constraint/C prefer licenses/L dependency/d wckey"),
    *_all(WORDS, "gres gres-flags gpu-bind gpu-freq cpu-freq mem-bind hint distribution/m extra-node-info/B"),
    *_all(WORDS, "nodelist/w exclude/x switches network mail-type signal acctg-freq"),
    *_all(LINE, "job-name/J comment"),
    *_all(WORDS, "exclusive no-kill/k", optional=True),
    *_all(COUNT, "oom-kill-step resv-ports", optional=True),
    *_all(SIGNED, "nice", optional=True),
    *_all(None, "oversubscribe/s overcommit/O contiguous spread-job use-min-nodes verbose/v test-only"),
    *_all(LINE, "output/o error/e input/i chdir/D", local=True),
    *_all(Kind("append|truncate", "append or truncate"), "open-mode", local=True),
    *_all(TEXT, "export", local=True),
    *_all(WORDS, "propagate", optional=True, local=True),
    *_all(LINE, "mail-user", local=True),
    *_all(None, "help/h usage version/V"),
]
_TABLE = _all(None, "noheader/n parsable/p parsable2/P helpformat/e verbose/v help/h usage version/V")

OPTIONS = {
    "sbatch": [
        *_RESOURCES,
        *_all(INDEXES, "array/a"),
        *_all(WORDS, "kill-on-invalid-dep wait-all-nodes"),
        *_all(None, "requeue no-requeue"),
        *_all(TEXT, "wrap", local=True),
        *_all(None, "parsable quiet/Q wait/W hold/H ignore-pbs", local=True),
    ],
    "srun": [
        *_RESOURCES,
        *_all(WORDS, "cpu-bind accel-bind"),
        *_all(Kind(r"none|pmi2|pmix(_v[0-9])?|cray_shasta|list", "none, pmi2, pmix or cray_shasta"), "mpi"),
        *_all(COUNT, "relative/r wait/W"),
        *_all(COUNT, "kill-on-bad-exit/K immediate/I", optional=True),
        *_all(None, "label/l unbuffered/u overlap exact whole pty quiet/Q preserve-env/E"),
        *_all(None, "disable-status/X quit-on-interrupt"),
        *_all(COUNT, "jobid", local=True),
    ],
    "squeue": [
        *_all(WORDS, "user/u partition/p states/t account/A qos/q nodelist/w reservation/R sort/S licenses/L"),
        *_all(WORDS, "jobs/j steps/s", optional=True),
        *_all(LINE, "format/o Format/O name/n"),
        *_all(None, "me all/a array/r noheader/h long/l start noconvert priority/P hide local json verbose/v"),
        *_HELP,
    ],
    "sinfo": [
        *_all(WORDS, "partition/p nodes/n states/t sort/S"),
        *_all(LINE, "format/o Format/O"),
        *_all(None, "all/a dead/d exact/e noheader/h long/l Node/N responding/r list-reasons/R"),
        *_all(None, "summarize/s reservation/T noconvert hide local json verbose/v"),
        *_HELP,
    ],
    "sacct": [
        *_all(WORDS, "jobs/j user/u accounts/A partition/r qos/q state/s nodelist/N nnodes/i ncpus/I units"),
        *_all(DATE, "starttime/S endtime/E"),
        *_all(LINE, "format/o name delimiter"),
        *_all(None, "allusers/a allocations/X brief/b long/l duplicates/D truncate/T noconvert local json"),
        *_TABLE,
    ],
    "sstat": [*_all(WORDS, "jobs/j format/o"), *_all(None, "allsteps/a pidformat/i noconvert"), *_TABLE],
    "sprio": [
        *_all(WORDS, "user/u partition/p sort/S"),
        *_all(WORDS, "jobs/j", optional=True),
        *_all(LINE, "format/o"),
        *_all(None, "noheader/h long/l norm/n weights/w local verbose/v"),
        *_HELP,
    ],
    "sshare": [*_all(WORDS, "accounts/A users/u format/o"), *_all(None, "all/a long/l partition/m Users/U"), *_TABLE],
    "scancel": [
        *_all(WORDS, "state/t partition/p account/A qos/q signal/s user/u nodelist/w"),
        *_all(LINE, "name/n"),
        *_all(None, "batch/b full/f quiet/Q verbose/v"),
        *_all(None, "me", local=True),
        *_HELP,
    ],
    "scontrol": _all(None, "all/a details/d oneliner/o quiet/Q verbose/v help/h usage version/V"),
}
ALIASES = {
    "tasks-per-node": "ntasks-per-node",
    "cpu_bind": "cpu-bind",
    "job": "jobs",
    "users": "user",
    "partitions": "partition",
    "accounts": "account",
    "jobname": "name",
    "fields": "format",
}
# Of each set, an option from a later source replaces the others from an earlier one.
ALTERNATIVES = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"}, {"exclusive", "oversubscribe"})


def _variables(prefix: str, plain: str, renamed: dict[str, str]) -> dict[str, str]:
    regular = {name.upper().replace("-", "_"): name for name in plain.split()}
    return {prefix + suffix: name for suffix, name in {**regular, **renamed}.items()}


_SHARED = """account acctg-freq constraint core-spec cpus-per-gpu distribution exclusive gres gres-flags gpus
    gpu-bind gpu-freq gpus-per-node gpus-per-socket gpus-per-task hint job-name mem-bind mem-per-cpu mem-per-gpu
    network no-kill overcommit partition qos reservation signal spread-job thread-spec
    threads-per-core use-min-nodes wckey"""
_RENAMED = {"CPU_FREQ_REQ": "cpu-freq", "MEM_PER_NODE": "mem", "TIMELIMIT": "time"}
# Input variables, and the option that each one sets. The others have no effect.
VARIABLES = {
    "sbatch": _variables(
        "SBATCH_",
        f"{_SHARED} open-mode export output error input requeue no-requeue wait wait-all-nodes",
        {**_RENAMED, "ARRAY_INX": "array"},
    ),
    "srun": {
        **_variables(
            "SLURM_",
            f"{_SHARED} cpu-bind cpus-per-task dependency exact overlap ntasks ntasks-per-node ntasks-per-gpu wait",
            {
                **_RENAMED,
                "EXPORT_ENV": "export",
                "JOB_NUM_NODES": "nodes",
                "KILL_BAD_EXIT": "kill-on-bad-exit",
                "LABELIO": "label",
                "MPI_TYPE": "mpi",
                "NPROCS": "ntasks",
                "UNBUFFEREDIO": "unbuffered",
            },
        ),
        **_variables("SRUN_", "cpus-per-task", {"EXPORT_ENV": "export"}),
    },
    "squeue": _variables("SQUEUE_", "account format partition sort states", {"FORMAT2": "Format", "USERS": "user"}),
    "sinfo": _variables("SINFO_", "format partition sort", {}),
    "sacct": _variables("SACCT_", "format", {}),
}

_UNCONFINED = "it would act outside the sandbox"
HETEROGENEOUS = "heterogeneous jobs are not supported. Submit each part as a job, joined by --dependency"
REFUSALS = {
    "get-user-env": f"{_UNCONFINED}. Set variables in the script",
    "export-file": f"{_UNCONFINED}. Use --export",
    "container": f"{_UNCONFINED}. Every job already runs in one",
    "nodefile": f"{_UNCONFINED}. Use --nodelist",
    "multi-prog": f"{_UNCONFINED}. Choose the program by $SLURM_PROCID in a script",
    **dict.fromkeys(
        ("prolog", "epilog", "task-prolog", "task-epilog"), f"{_UNCONFINED}. Put those commands in a script"
    ),
    **dict.fromkeys(("bcast", "bb", "bbf"), f"{_UNCONFINED}. Use the files in the project, which all nodes see"),
    **dict.fromkeys(("x11", "no-allocate", "reboot"), f"{_UNCONFINED}. Run that yourself, outside ofa"),
    **dict.fromkeys(("uid", "gid"), "jobs run as you. Leave it out"),
    **dict.fromkeys(("batch-script", "env-vars"), "it would show other jobs' secrets. Use `ofa jobs ID`"),
    "het-group": HETEROGENEOUS,
    "clusters": "only this cluster is served. Leave it out",
    "iterate": "it keeps the controller busy. Use `sbatch --wait`, or call the command again",
}
