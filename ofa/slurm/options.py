"""The allowlist of the Slurm options that a workbench may use, with the values that each may take.

Many of Slurm's options run a program, or read or write a file, outside any container (--prolog, --export-file,
--bcast). Whatever is not listed here is refused, so an option that a later Slurm adds is refused too. Options that name
a file or hold a command are `handled_by_ofa`: they take effect inside the job's workbench.
"""

from __future__ import annotations

from typing import NamedTuple


class ValueType(NamedTuple):
    """A pattern that an option's whole value must match, and its description for error messages."""

    pattern: str
    description: str


class Option(NamedTuple):
    """One allowed option of a Slurm command."""

    name: str
    short: str = ""
    value_type: ValueType | None = None  # None for a flag
    optional: bool = False  # its value, if any, must be attached
    handled_by_ofa: bool = False  # Slurm never sees it


COUNT = ValueType(r"[0-9]{1,9}", "a whole number")
SIGNED = ValueType(r"-?[0-9]{1,9}", "a whole number")
NODE_COUNT = ValueType(r"[0-9]{1,9}(-[0-9]{1,9})?", "a number or MIN-MAX")
SIZE = ValueType(r"[0-9]{1,12}([KMGTkmgt][Bb]?)?", "a whole size, such as 4G")
DURATION = ValueType(r"[0-9][0-9:-]{0,20}|(?i:unlimited|infinite)", "a time, such as 01:30:00")
DATE = ValueType(r"[\w:+./ -]{1,40}", "a time, such as now+1hour")
INDEXES = ValueType(r"[0-9][0-9,:%-]{0,4000}", "indexes, such as 0-15%4")
GPUS = ValueType(r"([\w.-]{1,60}:)?[0-9]{1,6}(,([\w.-]{1,60}:)?[0-9]{1,6}){0,20}", "[TYPE:]COUNT")
# A slash is refused, since Slurm would read a node list from that file on the host. mpirun spells out every node.
NAMES = ValueType(r"[\w.,:=@*&|?!%()\[\]+ -]{1,120000}", "names and numbers, without /")
LINE = ValueType(r"[^\x00-\x1f\x7f]{1,1000}", "one line of text")
TEXT = ValueType(r"[^\x00]*", "text")


def _options(
    value_type: ValueType | None, names: str, optional: bool = False, handled_by_ofa: bool = False
) -> list[Option]:
    """Return an option for each of `names`, which are written LONG or LONG/SHORT."""
    pairs = [name.partition("/") for name in names.split()]
    return [Option(name, short, value_type, optional, handled_by_ofa) for name, _, short in pairs]


_HELP = _options(None, "help usage version/V")
# What a job may ask for, whether sbatch or srun makes it.
_RESOURCES = [
    *_options(COUNT, "ntasks/n cpus-per-task/c cpus-per-gpu mincpus threads-per-core cores-per-socket"),
    *_options(COUNT, "ntasks-per-node ntasks-per-core ntasks-per-socket ntasks-per-gpu sockets-per-node"),
    *_options(COUNT, "core-spec/S thread-spec segment"),
    *_options(NODE_COUNT, "nodes/N"),
    *_options(SIZE, "mem mem-per-cpu mem-per-gpu tmp"),
    *_options(DURATION, "time/t time-min"),
    *_options(DATE, "begin/b deadline"),
    *_options(GPUS, "gpus/G gpus-per-node gpus-per-task gpus-per-socket"),
    *_options(NAMES, "account/A partition/p qos/q reservation constraint/C prefer licenses/L dependency/d wckey"),
    *_options(NAMES, "gres gres-flags gpu-bind gpu-freq cpu-freq mem-bind hint distribution/m extra-node-info/B"),
    *_options(NAMES, "nodelist/w exclude/x switches network mail-type signal acctg-freq"),
    *_options(LINE, "job-name/J comment"),
    *_options(NAMES, "exclusive no-kill/k", optional=True),
    *_options(COUNT, "oom-kill-step resv-ports", optional=True),
    *_options(SIGNED, "nice", optional=True),
    *_options(None, "oversubscribe/s overcommit/O contiguous spread-job use-min-nodes verbose/v test-only"),
    *_options(LINE, "output/o error/e input/i chdir/D", handled_by_ofa=True),
    *_options(ValueType("append|truncate", "append or truncate"), "open-mode", handled_by_ofa=True),
    *_options(TEXT, "export", handled_by_ofa=True),
    *_options(NAMES, "propagate", optional=True, handled_by_ofa=True),
    *_options(LINE, "mail-user", handled_by_ofa=True),
    *_options(None, "help/h usage version/V"),
]
_TABLE = _options(None, "noheader/n parsable/p parsable2/P helpformat/e verbose/v help/h usage version/V")

OPTIONS = {
    "sbatch": [
        *_RESOURCES,
        *_options(INDEXES, "array/a"),
        *_options(NAMES, "kill-on-invalid-dep wait-all-nodes"),
        *_options(None, "requeue no-requeue"),
        *_options(TEXT, "wrap", handled_by_ofa=True),
        *_options(None, "parsable quiet/Q wait/W hold/H ignore-pbs", handled_by_ofa=True),
    ],
    "srun": [
        *_RESOURCES,
        *_options(NAMES, "cpu-bind accel-bind"),
        *_options(ValueType(r"none|pmi2|pmix(_v[0-9])?|cray_shasta|list", "none, pmi2, pmix or cray_shasta"), "mpi"),
        *_options(COUNT, "relative/r wait/W"),
        *_options(COUNT, "kill-on-bad-exit/K immediate/I", optional=True),
        *_options(None, "label/l unbuffered/u overlap exact whole pty quiet/Q preserve-env/E"),
        *_options(None, "disable-status/X quit-on-interrupt"),
        # Its step has one task a node and shares all that the job has, as the batch script does, but no more.
        *_options(None, "external-launcher"),
        *_options(COUNT, "jobid", handled_by_ofa=True),
    ],
    "squeue": [
        *_options(NAMES, "user/u partition/p states/t account/A qos/q nodelist/w reservation/R sort/S licenses/L"),
        *_options(NAMES, "jobs/j steps/s", optional=True),
        *_options(LINE, "format/o Format/O name/n"),
        *_options(None, "me all/a array/r noheader/h long/l start noconvert priority/P hide local json verbose/v"),
        *_HELP,
    ],
    "sinfo": [
        *_options(NAMES, "partition/p nodes/n states/t sort/S"),
        *_options(LINE, "format/o Format/O"),
        *_options(None, "all/a dead/d exact/e noheader/h long/l Node/N responding/r list-reasons/R"),
        *_options(None, "summarize/s reservation/T noconvert hide local json verbose/v"),
        *_HELP,
    ],
    "sacct": [
        *_options(NAMES, "jobs/j user/u accounts/A partition/r qos/q state/s nodelist/N nnodes/i ncpus/I units"),
        *_options(DATE, "starttime/S endtime/E"),
        *_options(LINE, "format/o name delimiter"),
        *_options(None, "allusers/a allocations/X brief/b long/l duplicates/D truncate/T noconvert local json"),
        *_TABLE,
    ],
    "sstat": [*_options(NAMES, "jobs/j format/o"), *_options(None, "allsteps/a pidformat/i noconvert"), *_TABLE],
    "sprio": [
        *_options(NAMES, "user/u partition/p sort/S"),
        *_options(NAMES, "jobs/j", optional=True),
        *_options(LINE, "format/o"),
        *_options(None, "noheader/h long/l norm/n weights/w local verbose/v"),
        *_HELP,
    ],
    "sshare": [
        *_options(NAMES, "accounts/A users/u format/o"),
        *_options(None, "all/a long/l partition/m Users/U"),
        *_TABLE,
    ],
    "scancel": [
        *_options(NAMES, "state/t partition/p account/A qos/q signal/s user/u nodelist/w"),
        *_options(LINE, "name/n"),
        *_options(None, "batch/b full/f quiet/Q verbose/v"),
        *_options(None, "me", handled_by_ofa=True),
        *_HELP,
    ],
    "scontrol": _options(None, "all/a details/d oneliner/o quiet/Q verbose/v help/h usage version/V"),
}
# Other spellings that Slurm accepts.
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
# Each set's options exclude each other, so one from a later source replaces the others from an earlier source.
ALTERNATIVES = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"}, {"exclusive", "oversubscribe"})


def _variables(prefix: str, plain: str, renamed: dict[str, str]) -> dict[str, str]:
    """Map variables to options. The `plain` ones are named after their option, and the `renamed` ones are not."""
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
                "EXTERNAL_LAUNCHER": "external-launcher",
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
# Options that get a reason and an alternative. An option that is in neither table is refused all the same.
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
