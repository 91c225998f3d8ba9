"""The allowlist of the Slurm options that a workbench may use, with the values that each may take.

Many of Slurm's options run a program, or read or write a file, outside any container (--prolog, --export-file,
--bcast). Whatever is not listed here is refused, so an option that a later Slurm adds is refused too. Options that name
a file or hold a command are `handled_by_ofa`: they take effect inside the job's workbench.

The tables cover Slurm 22.05 to 26.05 together. An older Slurm rejects what it does not know, as it would without ofa.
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
    short: str = ""  # each letter that stands for it
    value_type: ValueType | None = None  # None for a flag
    optional: bool = False  # its value, if any, must be attached
    handled_by_ofa: bool = False  # Slurm never sees it
    aliases: tuple[str, ...] = ()


COUNT = ValueType(r"[0-9]{1,9}", "a whole number")
SIGNED = ValueType(r"[+-]?[0-9]{1,9}", "a whole number")
NODE_COUNT = ValueType(r"[0-9]{1,9}([,-][0-9]{1,9}){0,100}(:[0-9]{1,9})?", "a number or MIN-MAX")
SIZE = ValueType(r"[0-9]{1,12}([KMGTkmgt][Bb]?)?", "a whole size, such as 4G")
DURATION = ValueType(r"[0-9][0-9:-]{0,20}|(?i:unlimited|infinite)", "a time, such as 01:30:00")
DATE = ValueType(r"[\w:+./ -]{1,40}", "a time, such as now+1hour")
INDEXES = ValueType(r"\[?[0-9][0-9,:%\]-]{0,4000}", "indexes, such as 0-15%4")
GPUS = ValueType(r"([\w.-]{1,60}:)?[0-9]{1,6}(,([\w.-]{1,60}:)?[0-9]{1,6}){0,20}", "[TYPE:]COUNT")
# A slash is refused, since Slurm would read a node list from that file on the host. mpirun spells out every node.
NAMES = ValueType(r"[\w.,:=@*&|?!%()\[\]+ -]{0,120000}", "names and numbers, without /")
TRES = ValueType(r"[\w.,:=*+/-]{0,4000}", "resources, such as gres/gpu:2")
CLUSTERS = ValueType(r"[\w,-]{0,1000}", "names of clusters, or all")
WORD = ValueType(r"\w[\w.+-]{0,100}", "one word")
LINE = ValueType(r"[^\x00-\x1f\x7f]{0,4000}", "one line of text")
FORMAT = ValueType(r"[^\x00]{0,10000}", "a format")
TEXT = ValueType(r"[^\x00]*", "text")


def _options(
    value_type: ValueType | None, names: str, optional: bool = False, handled_by_ofa: bool = False
) -> list[Option]:
    """Return an option for each of `names`, which are written NAME[,ALIAS...][/LETTERS]."""
    options = []
    for spellings, _, short in (entry.partition("/") for entry in names.split()):
        name, *aliases = spellings.split(",")
        options.append(Option(name, short, value_type, optional, handled_by_ofa, tuple(aliases)))
    return options


_HELP = _options(None, "help usage version/V")
# What a job may ask for, whether sbatch or srun makes it.
_RESOURCES = [
    *_options(COUNT, "ntasks/n cpus-per-task/c cpus-per-gpu mincpus threads-per-core cores-per-socket"),
    *_options(COUNT, "ntasks-per-node,tasks-per-node ntasks-per-core ntasks-per-socket ntasks-per-gpu"),
    *_options(COUNT, "sockets-per-node core-spec/S thread-spec segment"),
    *_options(NODE_COUNT, "nodes/N"),
    *_options(SIZE, "mem mem-per-cpu mem-per-gpu tmp"),
    *_options(DURATION, "time/t time-min delay-boot"),
    *_options(DATE, "begin/b deadline"),
    *_options(GPUS, "gpus/G gpus-per-node gpus-per-task gpus-per-socket"),
    *_options(NAMES, "account/A partition/p qos/q reservation constraint/C prefer licenses/L dependency/d wckey"),
    *_options(NAMES, "gres-flags gpu-bind gpu-freq cpu-freq mem-bind hint distribution/m extra-node-info/B"),
    *_options(NAMES, "nodelist/w exclude/x switches network mail-type signal acctg-freq profile power"),
    *_options(NAMES, "mcs-label cluster-constraint resources mem-update"),
    *_options(TRES, "gres tres-per-task tres-bind"),
    *_options(LINE, "job-name/J comment extra"),
    *_options(WORD, "exclusive no-kill/k", optional=True),
    *_options(COUNT, "oom-kill-step resv-ports", optional=True),
    *_options(SIGNED, "nice", optional=True),
    *_options(None, "oversubscribe/s overcommit/O contiguous spread-job use-min-nodes verbose/v test-only"),
    *_options(None, "stepmgr consolidate-segments spread-segments"),
    *_options(CLUSTERS, "clusters,cluster/M", handled_by_ofa=True),
    *_options(LINE, "nodefile/F", handled_by_ofa=True),
    *_options(LINE, "output/o error/e input/i chdir/D", handled_by_ofa=True),
    *_options(ValueType("(?i:[at][a-z]{0,8})", "append or truncate"), "open-mode", handled_by_ofa=True),
    *_options(TEXT, "export", handled_by_ofa=True),
    *_options(NAMES, "propagate", optional=True, handled_by_ofa=True),
    *_options(LINE, "mail-user", handled_by_ofa=True),
    *_options(None, "help/h usage version/V"),
]
_NOT_FOR_SALLOC = ("output", "error", "input", "open-mode", "export", "propagate", "test-only")
_TABLE = _options(None, "noheader/n parsable/p parsable2/P verbose/v version/V")
_CLUSTERS = _options(CLUSTERS, "clusters,cluster/M")
_SERIALIZED = _options(WORD, "json yaml", optional=True)

OPTIONS = {
    "sbatch": [
        *_RESOURCES,
        *_options(INDEXES, "array/a"),
        *_options(NAMES, "kill-on-invalid-dep wait-all-nodes batch"),
        *_options(ValueType("(?i:expedite)", "expedite"), "requeue", optional=True),
        *_options(None, "no-requeue"),
        *_options(WORD, "get-user-env", optional=True, handled_by_ofa=True),
        *_options(LINE, "export-file", handled_by_ofa=True),
        *_options(TEXT, "wrap", handled_by_ofa=True),
        *_options(None, "parsable quiet/Q wait/W hold/H ignore-pbs", handled_by_ofa=True),
    ],
    "srun": [
        *_RESOURCES,
        *_options(NAMES, "cpu-bind,cpu_bind accel-bind treewidth slurmd-debug ignore-signals"),
        *_options(ValueType(r"none|pmi2|pmix(_v[0-9])?|cray_shasta|list", "none, pmi2, pmix or cray_shasta"), "mpi"),
        *_options(COUNT, "relative/r wait/W threads/T msg-timeout"),
        *_options(COUNT, "kill-on-bad-exit/K immediate/I", optional=True),
        *_options(None, "label/l unbuffered/u overlap exact whole pty quiet/Q preserve-env/E"),
        *_options(None, "disable-status/X quit-on-interrupt wait-for-children hold/H"),
        # Its step has one task a node and shares all that the job has, as the batch script does, but no more.
        *_options(None, "external-launcher"),
        *_options(COUNT, "jobid", handled_by_ofa=True),
        *_options(ValueType(r"[0-9][0-9,-]{0,500}", "components, such as 0,2-3"), "het-group"),
        *_options(None, "multi-prog", handled_by_ofa=True),
        *_options(LINE, "bcast", optional=True, handled_by_ofa=True),
        *_options(LINE, "bcast-exclude", handled_by_ofa=True),
        *_options(NAMES, "compress send-libs", optional=True, handled_by_ofa=True),
    ],
    "salloc": [
        *(option for option in _RESOURCES if option.name not in _NOT_FOR_SALLOC),
        *_options(COUNT, "immediate/I", optional=True),
        *_options(COUNT, "wait-all-nodes"),
        *_options(None, "hold/H quiet/Q"),
        *_options(NAMES, "kill-command/K", optional=True, handled_by_ofa=True),
        *_options(WORD, "get-user-env", optional=True, handled_by_ofa=True),
        *_options(None, "no-shell bell no-bell", handled_by_ofa=True),
    ],
    "sbcast": [
        *_options(ValueType(r"[0-9]{1,9}(\.[0-9]{1,9})?", "JOB[.STEP]"), "jobid/j"),
        *_options(NAMES, "nodelist/w size/s timeout/t treewidth,fanout/F"),
        *_options(LINE, "exclude"),
        *_options(None, "force/f preserve/p verbose/v"),
        *_options(NAMES, "compress/C send-libs", optional=True),
        *_HELP,
    ],
    "squeue": [
        *_options(NAMES, "user,users/u partitions/p states/t accounts/AU qos/q nodelist,node,nodes/w reservation/R"),
        *_options(NAMES, "sort/S licenses/L running-over running-under"),
        *_options(NAMES, "jobs/j steps/s", optional=True),
        *_options(LINE, "name/n"),
        *_options(FORMAT, "format/o Format/O"),
        *_options(None, "me notme all/a array/r array-unique noheader/h long/l start noconvert priority/P hide"),
        *_options(None, "local federation sibling,sib only-job-state expand-patterns verbose/v"),
        *_options(None, "helpformat helpFormat helpstate"),
        *(*_CLUSTERS, *_SERIALIZED, *_HELP),
    ],
    "sinfo": [
        *_options(NAMES, "partition/p nodes/n states/t"),
        *_options(LINE, "sort/S"),
        *_options(FORMAT, "format/o Format/O"),
        *_options(None, "all/a dead/d exact/e noheader/h long/l Node/N responding/r list-reasons/R future/F"),
        *_options(None, "summarize/s reservation/T noconvert hide local federation verbose/v"),
        *_options(None, "helpformat helpFormat helpstate"),
        *(*_CLUSTERS, *_SERIALIZED, *_HELP),
    ],
    "sacct": [
        *_options(NAMES, "jobs/j user,uid/u group,gid/g accounts/A partition/r qos/q state/s nodelist/N nnodes/i"),
        *_options(NAMES, "ncpus/I units constraints/C flags/F timelimit-min/k timelimit-max/K reason/R wckeys/W"),
        *_options(NAMES, "associations/x"),
        *_options(WORD, "whole-hetjob", optional=True),
        *_options(DATE, "starttime/S endtime/E"),
        *_options(LINE, "name"),
        *_options(FORMAT, "format,fields/o delimiter"),
        *_options(None, "allusers/a allocations/X brief/b long/l duplicates/D truncate/T noconvert local federation"),
        *_options(None, "allclusters/L completion/c array use-local-uid expand-patterns"),
        *_options(None, "helpformat,help-fields/e helpreason helpstate help/h usage/U"),
        *(*_CLUSTERS, *_SERIALIZED, *_TABLE),
    ],
    "sstat": [
        *_options(NAMES, "jobs/j format,fields/o"),
        *_options(None, "allsteps/a pidformat/i noconvert helpformat/e help/h usage"),
        *_TABLE,
    ],
    "sprio": [
        *_options(NAMES, "user,users/u partition/p sort/S"),
        *_options(NAMES, "jobs/j", optional=True),
        *_options(FORMAT, "format/o"),
        *_options(None, "noheader/h long/l norm/n weights/w local federation sibling,sib helpformat verbose/v"),
        *(*_CLUSTERS, *_HELP),
    ],
    "sshare": [
        *_options(NAMES, "accounts/A users/u format/o"),
        *_options(None, "all/a long/l partition/m Users/U helpformat/e noheader/nh parsable/p parsable2/P verbose/v"),
        *(*_CLUSTERS, *_SERIALIZED, *_HELP),
    ],
    "scancel": [
        *_options(NAMES, "state/t partition/p account/A qos/q signal/s user/u nodelist/w reservation/R wckey sibling"),
        *_options(LINE, "name,jobname/n"),
        *_options(None, "batch/b full/f quiet/Q verbose/v ctld hurry/H cron/c"),
        *_options(None, "me", handled_by_ofa=True),
        *_options(CLUSTERS, "clusters,cluster/M", handled_by_ofa=True),
        *_HELP,
    ],
    "scontrol": [
        *_options(None, "all/a details/d oneliner/o quiet/Q verbose/v future/F hide local federation sibling"),
        *_options(None, "help/h usage version/V"),
        *_options(CLUSTERS, "clusters,cluster/M", handled_by_ofa=True),
        *_SERIALIZED,
    ],
    "sacctmgr": [
        *_options(None, "associations/s oneliner/o quiet/Q help/h usage"),
        *_options(None, "immediate/i readonly/r", handled_by_ofa=True),
        *(*_SERIALIZED, *_TABLE),
    ],
    "sreport": [
        *_options(None, "all_clusters/a local federation quiet/Q help/h usage"),
        *_options(CLUSTERS, "cluster/M"),
        *_options(TRES, "tres/T"),
        *_options(WORD, "s/s t/t"),  # these have no long name
        *_TABLE,
    ],
    "seff": _options(None, "d/d h/h v/v"),
}
# Each use of these adds to the others, at least in some Slurm. Of a job's other options, the last one counts.
CUMULATIVE = ("mail-type", "verbose", "quiet", "accel-bind", "ignore-signals")
# Each set's options exclude each other, so one from a later source replaces the others from an earlier source.
ALTERNATIVES = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"}, {"exclusive", "oversubscribe"})


def _variables(prefix: str, plain: str, renamed: dict[str, str]) -> dict[str, str]:
    """Map variables to options. The `plain` ones are named after their option, and the `renamed` ones are not."""
    regular = {name.upper().replace("-", "_"): name for name in plain.split()}
    return {prefix + suffix: name for suffix, name in {**regular, **renamed}.items()}


_SHARED = """account acctg-freq constraint core-spec cpus-per-gpu distribution exclusive gres gres-flags gpus
    gpu-bind gpu-freq gpus-per-node gpus-per-socket gpus-per-task hint job-name mem-bind mem-per-cpu mem-per-gpu
    network no-kill overcommit partition qos reservation signal spread-job thread-spec
    threads-per-core use-min-nodes wckey profile delay-boot cluster-constraint tres-bind tres-per-task
    consolidate-segments spread-segments"""
_RENAMED = {"CPU_FREQ_REQ": "cpu-freq", "MEM_PER_NODE": "mem", "TIMELIMIT": "time"}
_CLUSTERS_VARIABLE = {"SLURM_CLUSTERS": "clusters"}
# Input variables, and the option that each one sets. The others have no effect.
VARIABLES = {
    "sbatch": {
        **_CLUSTERS_VARIABLE,
        "SLURM_HINT": "hint",
        **_variables(
            "SBATCH_",
            f"{_SHARED} open-mode export output error input no-requeue requeue wait wait-all-nodes batch clusters "
            "get-user-env",
            {**_RENAMED, "ARRAY_INX": "array", "SEGMENT_SIZE": "segment"},
        ),
    },
    "salloc": {
        **_CLUSTERS_VARIABLE,
        **_variables(
            "SALLOC_", f"{_SHARED} clusters immediate wait-all-nodes", {**_RENAMED, "KILL_CMD": "kill-command"}
        ),
    },
    "sbcast": _variables("SBCAST_", "force preserve", {}),
    "srun": {
        **_variables(
            "SLURM_",
            f"{_SHARED} cpu-bind cpus-per-task dependency exact overlap ntasks ntasks-per-node ntasks-per-gpu wait "
            "bcast clusters disable-status ntasks-per-core threads",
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
                "WORKING_DIR": "chdir",
            },
        ),
        **_variables("SRUN_", "cpus-per-task input output error", {"EXPORT_ENV": "export", "SEGMENT_SIZE": "segment"}),
    },
    "scancel": {
        **_CLUSTERS_VARIABLE,
        **_variables("SCANCEL_", "account batch ctld full hurry name partition qos state user verbose wckey", {}),
    },
    "scontrol": _CLUSTERS_VARIABLE,
}


def _typed(value_type: ValueType, prefix: str, names: str) -> dict[str, ValueType]:
    return {prefix + name: value_type for name in names.split()}


# The variables that a command which only reads is given, once they are checked. It weighs them against its options.
QUERY_VARIABLES = {
    **_typed(NAMES, "SQUEUE_", "ACCOUNT ALL ARRAY ARRAY_UNIQUE FEDERATION LICENSES LOCAL PARTITION PRIORITY QOS"),
    **_typed(NAMES, "SQUEUE_", "SIBLING SORT STATES USERS"),
    **_typed(NAMES, "SINFO_", "ALL FEDERATION FUTURE LOCAL PARTITION"),
    **_typed(NAMES, "", "SACCT_FEDERATION SACCT_LOCAL SPRIO_FEDERATION SPRIO_LOCAL SPRIO_SIBLING"),
    **_typed(NAMES, "SCONTROL_", "ALL FEDERATION FUTURE LOCAL SIBLING"),
    **_typed(TRES, "SREPORT_", "CLUSTER FEDERATION LOCAL TRES"),
    **_typed(FORMAT, "", "SQUEUE_FORMAT SQUEUE_FORMAT2 SINFO_FORMAT SACCT_FORMAT SPRIO_FORMAT"),
    **_typed(LINE, "", "SQUEUE_NAMES SINFO_SORT SLURM_TIME_FORMAT"),
    **_typed(NAMES, "SLURM_", "BITSTR_LEN JSON YAML"),
    "SLURM_CLUSTERS": CLUSTERS,
}

_UNCONFINED = "it would act outside the sandbox"
# The refused options of the commands that start jobs, each with a reason. An unlisted option is refused all the same.
REFUSALS = {
    **dict.fromkeys(("container", "container-id", "container-type"), f"{_UNCONFINED}. Every job already runs in one"),
    **dict.fromkeys(
        ("prolog", "epilog", "task-prolog", "task-epilog"), f"{_UNCONFINED}. Put those commands in a script"
    ),
    **dict.fromkeys(("bb", "bbf"), f"{_UNCONFINED}. Use the files in the project, which all nodes see"),
    **dict.fromkeys(("x11", "no-allocate", "reboot", "context"), f"{_UNCONFINED}. Run that yourself, outside ofa"),
    **dict.fromkeys(("uid", "gid"), "jobs run as you. Leave it out"),
    "async": "Slurm would write that step's output outside the sandbox. Use `srun ... &`",
    "priority": "it needs an operator's rights. Use --nice",
}
_POLLS = {"iterate/i": "it keeps the controller busy. Use `sbatch --wait`, or call the command again"}
# The other refused options. They are written NAME[/LETTER].
COMMAND_REFUSALS = {
    "sbatch": {"external": "such a job runs outside Slurm, and so outside the sandbox. Submit a script"},
    "srun": {
        "no-allocate/Z": REFUSALS["no-allocate"],
        "parsable": "it only goes with --async. Leave it out",
        "interactive": "only salloc passes it. Use --pty",
    },
    "sbcast": {"no-allocation/Z": "it needs an administrator's rights. Copy within a job"},
    "squeue": _POLLS,
    "sinfo": _POLLS,
    "sacct": {
        **dict.fromkeys(("batch-script/B", "env-vars"), "it would show other jobs' secrets. Use `ofa jobs ID`"),
        "file/f": "it would read a file outside the sandbox. Use --completion",
    },
    "scancel": {
        "interactive/i": "nobody is there to answer its questions. List the jobs with squeue, and name them",
        "admin-comment": "it needs an operator's rights. Leave it out",
    },
    "scontrol": {"uid/u": "commands run as you. Leave it out"},
}
