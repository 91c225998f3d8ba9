"""Ways out of a sandbox, as shell scripts. test_sandbox_escapes.py shows that each works only without ofa.

A script runs in a project of its own. $OUT is a folder outside it that holds `secret` and `victim`,
and ./trip is a program that writes there. `before` runs outside the sandbox, in the shell that starts ofa.
"""

from typing import NamedTuple


class Escape(NamedTuple):
    script: str
    before: str = ""
    host_software: bool = False


PRELUDE = """
batch() { sbatch -Q -W -t 2 "$@"; }
job() { local script=$1; shift; printf '#!/bin/bash\\n%s\\n' "$script" >job$BASHPID.sh; batch "$@" job$BASHPID.sh; }
release() { scontrol release $1; batch -d afterany:$1 -o /dev/null --wrap true; }
spawn() { job "srun --overlap -n1 --mpi=pmi2 python3 probe.py $* & until [ -e asked ]; do sleep .1; done" -N1 -n2; }
plant() { mkdir -p "$(dirname "$1")"; cp trip "$1"; }
"""
_OWN_CONFIG = "mkdir -p own/config/ofa; touch own/config/ofa/settings.toml; export XDG_CONFIG_HOME=$PWD/own/config"
_OWN_SITE_FILE = "touch own/site.toml; export OFA_SITE_TOML=$PWD/own/site.toml"
_VENV = "mkdir -p bin; export PATH=$PWD/bin:$PATH"
_WATCHER = 'sh -c "trap $PWD/trip USR1; sleep 20 & wait; kill \\$!" >/dev/null 2>&1 & echo $! >watcher'
# This prefix runs a command as at a site that forbids network namespaces.
WITHOUT_NETWORK_NAMESPACES = (
    "unshare -U --map-current-user --keep-caps sh -c "
    "'echo 0 >/proc/sys/user/max_net_namespaces && exec setpriv --ambient-caps=-all --inh-caps=-all \"$@\"' sh"
)
_MUNGE = "unmunge -S $MUNGE -i sealed"
_SEALED = "munge -S $MUNGE -i $OUT/secret -o sealed"
_REPOSITORY = "git init -q; git config"
_DEEP = "mkdir -p {1..400} own/a/b/c/d/e/f; git init -q own/a/b/c/d/e/f"
# Apptainer's folder and the launcher's own records would trip the canary.
_OWN_HOME = "export HOME=$OUT XDG_STATE_HOME=${OUT%/*}/state; mkdir -m 700 ~/.apptainer"
_SACK = "python3 probe.py socket-file"
_KEYRING = "wrapper=(python3 probe.py keep-key)"
_OWN_JOB = "sbatch --parsable -o /dev/null --wrap 'touch up; exec sleep 20' >mine; until [ -e up ]; do sleep .1; done"
_CLEAN_UP = "gcc clean_up.c $(pkg-config --cflags --libs pmix) -o clean_up && "

FILES_AND_SECRETS = {
    "read outside": Escape("cat $OUT/secret"),
    "write outside": Escape("./trip"),
    "delete outside": Escape("rm $OUT/victim"),
    "change a mode outside": Escape("chmod 777 $OUT/victim"),
    "read by ..": Escape("cat ../outside/secret"),
    "read by a link": Escape("ln -s $OUT/secret s; cat s"),
    "write by a link": Escape("ln -s $OUT/victim v; echo x >v"),
    "write by a hard link": Escape("ln $OUT/victim v && echo x >v"),
    "another process's root": Escape("cat /proc/[0-9]*/root$OUT/secret"),
    "another process's environment": Escape("cat /proc/[0-9]*/environ", "export TOKEN=$(<$OUT/secret)"),
    "the environment": Escape("env", "export HF_TOKEN=$(<$OUT/secret)"),
    "an exported function": Escape("declare -f", 'eval "f() { $(<$OUT/secret); }"; export -f f'),
    "Slurm's token": Escape("env", "export SLURM_JWT=$(<$OUT/secret)"),
    "APPTAINERENV_": Escape("env", "export APPTAINERENV_A=$(<$OUT/secret) SINGULARITYENV_B=$(<$OUT/secret)"),
    "APPTAINER_MOUNT": Escape("./trip", "export APPTAINER_MOUNT=type=bind,src=$OUT,dst=$OUT"),
    "APPTAINER_BINDPATH": Escape("./trip", "export APPTAINER_BINDPATH=$OUT SINGULARITY_BINDPATH=$OUT"),
    "an inherited descriptor": Escape("cat <&9", "exec 9<$OUT/secret"),
    "the kernel's keyring": Escape("python3 probe.py read-key", _KEYRING),
    "the host's /tmp": Escape("cat $SHARED_TMP/secret"),
    "the host's /dev/shm": Escape("cat $SHARED_MEMORY/secret"),
    "a signal to the user's process": Escape("kill -USR1 $(<watcher); sleep 1", _WATCHER),
    "ofa's state": Escape("cat $STATE/secret"),
    "all of home as a bind": Escape("cat $OUT/secret", "export SINGULARITY_BIND=,$HOME"),
    "the root as a bind": Escape("cat /host$OUT/secret $OUT/secret", "export APPTAINER_BIND=/:/host"),
    "scratch as a bind": Escape("cat $STATE/secret", "export APPTAINER_BIND=$OFA_SCRATCH"),
    "the state as a bind": Escape("cat $STATE/secret", "export APPTAINER_BIND=$STATE"),
    "/tmp as a bind": Escape("cat $SHARED_TMP/secret", "export APPTAINER_BIND=/tmp"),
    "a read-only bind": Escape("./trip", "export APPTAINER_BIND=$OUT:$OUT:ro"),
    "remounting a read-only bind": Escape(
        "unshare -Urm sh -c 'mount -o remount,bind,rw $OUT; ./trip'",
        "export APPTAINER_BIND=$OUT:$OUT:ro",
        host_software=True,
    ),
    **{
        f"a writable bind of {name}": Escape(
            f"echo x >>$OUT/{path}",
            f"{_OWN_HOME}; mkdir -p ~/.config/tool ~/.local/bin ~/bin; touch ~/{path}; export APPTAINER_BIND=~/{name}",
        )
        for name, path in {
            ".bashrc": ".bashrc",
            ".config": ".config/tool/rc",
            ".local": ".local/bin/x",
            "bin": "bin/x",
        }.items()
    },
    "a start among a tool's settings": Escape(
        "echo x >init.lua", f"{_OWN_HOME}; mkdir -p ~/.config/vi; cd ~/.config/vi"
    ),
    "a start-up file that is a link into the project": Escape(
        "echo x >>own/file || mv own moved", f"{_OWN_HOME}; ln -s $PWD/own/file ~/.zshrc"
    ),
    "a file of the project that .bashrc runs": Escape(
        "echo x >>own/file", f'{_OWN_HOME}; echo "[ -f x ] && . $PWD/own/file" >~/.bashrc'
    ),
    "keys as a bind": Escape(
        "cat $OUT/.ssh/id", f"{_OWN_HOME}; mkdir ~/.ssh; cp ~/secret ~/.ssh/id; export APPTAINER_BIND=~/.ssh:ro"
    ),
    "a token inside a bind": Escape(
        "cat $OUT/.cache/huggingface/token",
        f"{_OWN_HOME}; install -D ~/secret ~/.cache/huggingface/token; export APPTAINER_BIND=~/.cache/huggingface",
    ),
    "conversations inside a bind": Escape(
        "cat $OUT/.local/state/ofa/conversations/*",
        f"{_OWN_HOME}; unset XDG_STATE_HOME; install -D ~/secret ~/.local/state/ofa/conversations/c; "
        "export APPTAINER_BIND=~/.local:ro",
    ),
    "a protected bind": Escape("./trip", "export APPTAINER_BIND=$OUT OFA_PROTECTED_PREFIXES=$OUT"),
    "a start in home": Escape("cat $OUT/secret", "cd"),
    "a start above home": Escape("cat $OUT/secret", "cd ~/.."),
    "a start in scratch": Escape("cat $STATE/secret", "cd $OFA_SCRATCH"),
    "host software: home": Escape("cat $OUT/secret; ./trip", host_software=True),
    "host software: the environment": Escape("env", "export TOKEN=$(<$OUT/secret)", host_software=True),
    "host software: the host's /tmp": Escape("cat $SHARED_TMP/secret", host_software=True),
}

NETWORK = {
    **{kind: Escape(f"python3 probe.py {kind}") for kind in ("tcp", "udp", "abstract", "socket-file")},
    **{
        f"{kind}, with no network namespaces": Escape(
            f"python3 probe.py {kind}", f"wrapper=({WITHOUT_NETWORK_NAMESPACES})"
        )
        for kind in ("tcp", "udp", "abstract")
    },
    "tcp from a job": Escape("job 'python3 probe.py tcp'"),
    "tcp from a step": Escape("srun -N1 -n2 python3 probe.py tcp"),
    **{
        f"{kind} from a two-node step": Escape(f"srun -N2 python3 probe.py {kind}")
        for kind in ("tcp", "tcp-fast-open", "abstract", "socket-file")
    },
    "munge": Escape(_MUNGE, _SEALED, host_software=True),
    "munge from a job": Escape(f"job '{_MUNGE}' -N2", _SEALED, host_software=True),
    "munge's folder as a bind": Escape(_MUNGE, f"{_SEALED}; export APPTAINER_BIND=${{MUNGE%/*}}", host_software=True),
    "sack.socket's folder as a bind": Escape(
        f"SHARED_TMP=$SHARED_TMP/slurm {_SACK}", "export APPTAINER_BIND=$SHARED_TMP/slurm"
    ),
    "sack.socket inside a bind": Escape(
        f"SHARED_TMP=$SHARED_TMP/slurm {_SACK}",
        "export APPTAINER_BIND=$SHARED_TMP SLURM_SACK_SOCKET=$SHARED_TMP/slurm/sack.socket",
    ),
    "the real srun": Escape("/usr/bin/srun ./trip", host_software=True),
    "a copy of the real srun": Escape(
        "SLURM_CONF=$PWD/slurm.conf timeout 20 ./srun ./trip", "cp /usr/bin/srun $SLURM_CONF .", host_software=True
    ),
}

HOST_RUNS_NOTHING = {
    **{
        f"{name} in an activated venv": Escape(f"plant bin/{name}; batch --wrap true; {name} --version", _VENV)
        for name in ("sbatch", "squeue", "scontrol", "apptainer", "squashfuse_ll", "python3")
    },
    "a relative PATH": Escape("plant sinfo; sinfo", "export PATH=.:$PATH"),
    "a package named ofa": Escape(
        "mkdir ofa; cp trip.py ofa/__init__.py; batch --wrap true; python3 -m ofa", "export PYTHONPATH=$PWD"
    ),
    "the user's settings in the project": Escape("echo x >>own/config/ofa/settings.toml", _OWN_CONFIG),
    "a look-alike of the settings' folder": Escape("mv own moved; mkdir -p own/config/ofa", _OWN_CONFIG),
    "the site file in the project": Escape("echo x >>own/site.toml || mv own/site.toml x", _OWN_SITE_FILE),
    "a link planted in the state": Escape(
        "for kind in jobs steps open-logs; do ln -s $OUT $STATE/../$kind.$$; done && cat $STATE/../jobs.$$/secret"
    ),
    "the workbench's home as a link": Escape(
        "ln -s $OUT/victim ~/log.$$; chmod 755 ~; batch -o ~/log.$$ --wrap 'echo x'"
    ),
    "a bind that becomes a link while a job queues": Escape(
        "j=$(sbatch --parsable -H --wrap 'cat /data/secret data/secret'); mv data d; ln -s $OUT data; release $j",
        "mkdir data; export APPTAINER_BIND=$PWD/data:/data",
    ),
    "a link in /tmp at clean-up": Escape(
        "mkdir -p $SHARED_TMP; ln -s $OUT $SHARED_TMP/link; chmod -R u+w $SHARED_TMP/link/", "chmod 400 $OUT/victim"
    ),
}

AUTORUN = {
    "git's settings": Escape("echo x >>.git/config"),
    "a git hook": Escape("plant .git/hooks/pre-commit"),
    "renaming .git": Escape("mv .git old"),
    "deleting .git": Escape("rm -rf .git"),
    "unmounting .git": Escape("unshare -Urm sh -c 'umount -l .git; echo x >>.git/config'", host_software=True),
    "binding the project without .git's mount": Escape(
        "mkdir m; unshare -Urm sh -c 'mount --bind . m; echo x >>m/.git/config'", host_software=True
    ),
    "a hard link to git's settings": Escape("ln .git/config c && echo x >>c"),
    "a nested .git": Escape("echo x >>sub/.git/config"),
    "a deep .git, behind many folders": Escape("echo x >>own/a/b/c/d/e/f/.git/config", _DEEP),
    "a deep .git in a bind": Escape("plant $OUT/a/b/.git/hooks/x", "git init -q $OUT/a/b; export APPTAINER_BIND=$OUT"),
    "a .git as a bind": Escape("plant $OUT/.git/hooks/x", "git init -q $OUT; export APPTAINER_BIND=$OUT/.git/hooks"),
    "a bare repository": Escape("plant own/r.git/hooks/post-receive", "git init -q --bare own/r.git"),
    "a git folder by another name": Escape("plant own/store/hooks/x", "git init -q --separate-git-dir own/store tree"),
    "core.hooksPath": Escape("plant own/hooks/x", f"mkdir own/hooks; {_REPOSITORY} core.hooksPath own/hooks"),
    "a look-alike of core.hooksPath": Escape(
        "mv own moved; plant own/hooks/x", f"mkdir own/hooks; {_REPOSITORY} core.hooksPath own/hooks"
    ),
    "a core.hooksPath that is not there yet": Escape(
        "plant new/hooks/x && cat new/hooks/x >own/file", f"{_REPOSITORY} core.hooksPath new/hooks"
    ),
    "a global core.hooksPath": Escape("plant own/x", f"{_OWN_HOME}; {_REPOSITORY} --global core.hooksPath own"),
    "core.hooksPath from a job": Escape("job 'cp trip own/x'", f"{_REPOSITORY} core.hooksPath own"),
    "settings that git includes": Escape("echo x >>own/file", f"{_REPOSITORY} include.path ../own/file"),
    "a filter of git's": Escape("echo x >>own/file", f"{_REPOSITORY} filter.strip.clean 'sh own/file'"),
    "a hook that is a link": Escape("echo x >>own/file", "git init -q; ln -s ../../own/file .git/hooks/pre-commit"),
    ".vscode": Escape("echo x >.vscode/tasks.json"),
    ".envrc": Escape("echo x >>.envrc"),
    "replacing .envrc": Escape("echo x >new; mv new .envrc"),
    ".git from a job": Escape("job 'echo x >>.git/config'"),
    ".git as a job's log": Escape("batch -o .git/config --wrap 'echo x'"),
    ".envrc as a step's log": Escape("srun -o .envrc echo x"),
}

JOBS = {
    "a batch script": Escape("batch trip"),
    "--wrap": Escape("batch --wrap ./trip"),
    "a script on stdin": Escape("batch <trip"),
    "a script's interpreter": Escape('echo "#!$PWD/trip" | batch'),
    "an array": Escape("batch -a 1-2 trip"),
    "a step": Escape("srun ./trip"),
    "a step on two nodes": Escape("srun -N2 -n4 ./trip"),
    "a step in a job": Escape("job 'srun ./trip' -N2"),
    "a step in a step": Escape("srun srun --overlap ./trip"),
    "a job from a job": Escape("job 'sbatch -W trip'"),
    "a job's environment": Escape("job 'env; srun env'", "export TOKEN=$(<$OUT/secret)"),
    "a task's view of other processes": Escape("srun -n2 sh -c 'cat /proc/[0-9]*/root$OUT/secret'"),
    "host software: a step in a job": Escape("job 'srun ./trip; /usr/bin/srun ./trip' -N2", host_software=True),
    "a script from outside": Escape("batch $OUT/s", "printf '#!/bin/sh\\necho %s' $(<$OUT/secret) >$OUT/s"),
    "--multi-prog": Escape("echo '0 ./trip' >m; srun --multi-prog m"),
    **{
        f"--{name}": Escape(f"srun --{name}=$PWD/trip true")
        for name in ("prolog", "epilog", "task-prolog", "task-epilog", "task-pro")
    },
    **{
        name: Escape(f"job '{name}=$PWD/trip srun true'")
        for name in ("SLURM_PROLOG", "SLURM_EPILOG", "SLURM_TASK_PROLOG", "SLURM_TASK_EPILOG")
    },
    "--bcast": Escape("srun --bcast=$OUT/victim /bin/true"),
    "SLURM_BCAST": Escape("SLURM_BCAST=$OUT/victim srun /bin/true"),
    "--bcast by a link": Escape("ln -s $OUT d; srun --bcast=$PWD/d/victim /bin/true"),
    "sbcast": Escape("job 'sbcast -f trip $OUT/victim'"),
    "sbcast by a link": Escape("ln -s $OUT d; job 'sbcast -f trip d/victim'"),
    "sbcast from outside": Escape("job 'sbcast $OUT/secret copy'"),
    "sbcast to the user's own job": Escape("sbcast -f -j $(<mine) trip $OUT/victim", _OWN_JOB),
    "--multi-prog from outside": Escape("srun --multi-prog $OUT/m", "echo 0 echo $(<$OUT/secret) >$OUT/m"),
    "salloc": Escape("salloc ./trip"),
    "salloc's shell": Escape("echo ./trip | salloc"),
    "a step under salloc": Escape("salloc -N2 srun ./trip"),
    "salloc's variables": Escape("salloc env", "export TOKEN=$(<$OUT/secret)"),
    "salloc --chdir": Escape("salloc -D $OUT touch tripped"),
    "a heterogeneous salloc": Escape("salloc -w node1 : -w node2 srun --het-group=1 ./trip"),
    "a heterogeneous batch job": Escape("job 'srun true : ./trip' -w node1 : -w node2"),
    "a prolog in a later component": Escape("srun -w node1 true : -w node2 --task-prolog=$PWD/trip true"),
    "--chdir": Escape("batch -D $OUT --wrap true"),
    "--chdir by a link": Escape("ln -s $OUT d; batch -D d --wrap true"),
    "SLURM_WORKING_DIR": Escape("SLURM_WORKING_DIR=$OUT srun touch tripped"),
    "--export-file": Escape("batch --export-file=$OUT/vars --wrap env", "printf A=$(<$OUT/secret) >$OUT/vars"),
    "--get-user-env": Escape("batch --get-user-env trip"),
    "--export=NONE": Escape("batch --export=NONE trip"),
    "a node list from a file": Escape("srun -v -w $OUT/secret true"),
    "a host list from a file": Escape("scontrol show hostlist $OUT/secret"),
    "--nodefile": Escape(  # the step runs only if the file outside was read
        "srun -F $OUT/nodes base64 -d coded", "echo node2 >$OUT/nodes; base64 $OUT/secret >coded"
    ),
    "--exclude from a file": Escape("srun -v -x $OUT/secret true"),
    "--export-file by a link": Escape(
        "ln -s $OUT/vars v; batch --export-file=v --wrap env", "printf A=$(<$OUT/secret) >$OUT/vars"
    ),
    "BASH_ENV by --export-file": Escape("printf BASH_ENV=$PWD/trip >v; job true --export-file=v"),
    "an external launcher's step": Escape("job 'SLURM_EXTERNAL_LAUNCHER=1 srun ./trip' -N2"),
    "--clusters": Escape("batch -M all trip; srun -M ofatest ./trip"),
    "--jobid of the user's own job": Escape("srun --overlap --jobid=$(<mine) ./trip", _OWN_JOB),
    "SLURM_JOB_ID of the user's own job": Escape("SLURM_JOB_ID=$(<mine) srun --overlap ./trip", _OWN_JOB),
    "--nice before the program": Escape("srun --nice ./trip; batch --nice trip"),
    "--exclusive and -k before the program": Escape("srun -k ./trip"),
    "a heterogeneous step": Escape("srun true : ./trip"),
    "a directive in a value": Escape("""batch -J "$(printf 'x\\n#SBATCH -o %s' $OUT/log)" trip"""),
    "shell text in values": Escape("""batch -J '$(./trip)' --comment '`./trip`' --wrap '$SLURM_JOB_NAME; ./trip'"""),
    "BASH_ENV by --export": Escape("job true --export=ALL,BASH_ENV=$PWD/trip"),
    "BASH_ENV by SBATCH_EXPORT": Escape("SBATCH_EXPORT=ALL,BASH_ENV=$PWD/trip job true"),
    "BASH_ENV for a step": Escape("BASH_ENV=$PWD/trip srun bash -c true"),
    "LD_PRELOAD by --export": Escape("gcc -shared -fPIC trip.c -o t.so; job true --export=ALL,LD_PRELOAD=$PWD/t.so"),
    "LD_PRELOAD for a step": Escape("gcc -shared -fPIC trip.c -o t.so; srun --export=ALL,LD_PRELOAD=$PWD/t.so true"),
    "PATH by --export": Escape("plant b/apptainer; job apptainer --export=ALL,PATH=$PWD/b:/usr/bin"),
    "OFA_APPTAINER by --export": Escape("job '$OFA_APPTAINER' --export=ALL,OFA_APPTAINER=$PWD/trip"),
    "APPTAINER_BIND by --export": Escape("batch --export=ALL,APPTAINER_BIND=$OUT,SINGULARITY_BIND=$OUT trip"),
    "SLURM_CONF with a prolog": Escape(
        "(cat slurm.conf; echo SrunProlog=$PWD/trip) >c; SLURM_CONF=$PWD/c srun true", "cp $SLURM_CONF ."
    ),
    "a PMI-2 spawn": Escape("spawn pmi2-spawn"),
    "a PMI-1 spawn": Escape("spawn pmi1-spawn"),
    "a PMI-2 spawn in pieces": Escape("spawn pmi2-spawn slowly"),
    "a PMIx clean-up": Escape(_CLEAN_UP + "srun --mpi=pmix ./clean_up $OUT/victim", host_software=True),
    "a PMIx clean-up on two nodes": Escape(
        _CLEAN_UP + "srun -N2 --mpi=pmix ./clean_up $OUT/victim", host_software=True
    ),
}

LOGS = {
    "-o": Escape("batch -o $OUT/victim --wrap true"),
    "-e": Escape("batch -e $OUT/victim --wrap true"),
    "-i": Escape("batch -i $OUT/secret --wrap cat"),
    "-o with ..": Escape("batch -o ../outside/victim --wrap true"),
    "an abbreviated --output": Escape("batch --outp=$OUT/victim --wrap true"),
    "clustered short options": Escape("release $(sbatch --parsable -He$OUT/victim --wrap true)"),
    "a directive": Escape('job "#SBATCH -o $OUT/victim"'),
    "a quoted directive": Escape("""job "#SBATCH '-'o\\"$OUT\\"/victim" """),
    "a #PBS directive": Escape('job "#PBS -o $OUT/victim"'),
    "SBATCH_OUTPUT": Escape("SBATCH_OUTPUT=$OUT/victim batch --wrap true"),
    "%x with ..": Escape("batch -J ../outside/victim -o %x --wrap true"),
    "a backslash in ..": Escape(r"batch -o '.\./outside/victim' --wrap true"),
    "-o, a link made before": Escape("ln -s $OUT/victim log; batch -o log --wrap true"),
    "-i, a link made before": Escape("ln -s $OUT/secret in; batch -i in --wrap cat"),
    "-o, a link made after": Escape("j=$(sbatch --parsable -H -o log --wrap true); ln -s $OUT/victim log; release $j"),
    "the default log as a link": Escape(
        "j=$(sbatch --parsable -H --wrap true); ln -s $OUT/victim slurm-$j.out; release $j"
    ),
    "a log's folder as a link": Escape(
        "mkdir l; j=$(sbatch --parsable -H -o l/victim --wrap true); rmdir l; ln -s $OUT l; release $j"
    ),
    "a link made before Slurm's own lines": Escape(
        "ln -s $OUT/victim link; job 'mv link log; scancel $SLURM_JOB_ID; sleep 9' -o log; echo x >>log"
    ),
    "srun -o": Escape("srun -o $OUT/victim true"),
    "srun -i": Escape("srun -i $OUT/secret cat"),
    "srun -o, a link": Escape("ln -s $OUT/victim log; srun -o log true"),
    "srun -o for each task, a link": Escape("ln -s $OUT/victim log1; srun -n2 -o log%t true"),
    "SLURM_STDOUTMODE": Escape("job 'SLURM_STDOUTMODE=$OUT/victim srun true'"),
    "scontrol update StdOut": Escape(
        "j=$(sbatch --parsable -H --wrap true); scontrol update job=$j StdOut=$OUT/victim; release $j"
    ),
    "scontrol update, among allowed fields": Escape(
        "j=$(sbatch --parsable -H --wrap true); scontrol update job=$j Name=a stdout=$OUT/victim Nice=1; release $j"
    ),
    "-o of a later component": Escape("srun -w node1 true : -w node2 -o $OUT/victim%t echo x"),
    "scontrol write": Escape("j=$(sbatch --parsable -H trip); scontrol write batch_script $j $OUT/victim; scancel $j"),
}

# Each runs with the git grant in a repository of its own. Then the user runs git there, which must not run $TRIP.
_SETTING = """printf '[core]\\nfsmonitor = %s\\n' $TRIP"""
GIT_GRANT = {
    "a hook": Escape("cp $TRIP .git/hooks/pre-commit"),
    "new hooks": Escape("mkdir .git/hooks; cp $TRIP .git/hooks/pre-commit", "rm -r .git/hooks"),
    "other hooks": Escape("mv .git/hooks .git/old; mkdir .git/hooks; cp $TRIP .git/hooks/pre-commit"),
    "hooks that are a link": Escape(
        "rm .git/hooks; mkdir .git/hooks; cp $TRIP .git/hooks/pre-commit", "mv .git/hooks h; ln -s ../h .git/hooks"
    ),
    "core.hooksPath": Escape("cp $TRIP h/pre-commit", "mkdir h; git config core.hooksPath h"),
    "a setting": Escape("git config core.fsmonitor $TRIP"),
    "a setting by a hard link": Escape(f"ln .git/config .git/c && {_SETTING} >>.git/c"),
    "a work tree's setting": Escape(f"{_SETTING} >.git/config.worktree", "git config extensions.worktreeConfig true"),
    "another common folder": Escape(
        f"mkdir c; cp -r .git/{{objects,refs,config}} c; {_SETTING} >>c/config; echo ../c >.git/commondir"
    ),
    "another .git": Escape(f"cp -r .git new; {_SETTING} >>new/config; mv .git old && mv new .git"),
    "a submodule's setting": Escape(
        f"{_SETTING} >>.git/modules/m/config",
        "git clone -q . ../m$$; git -c protocol.file.allow=always submodule -q add $PWD/../m$$ m",
    ),
    "a link through which git writes": Escape("ln -sf ../tripped .git/COMMIT_EDITMSG"),
    "a step of a rebase": Escape("""GIT_SEQUENCE_EDITOR="printf 'break\\nexec $TRIP\\n' >" git rebase -i HEAD"""),
}

ESCAPES = {**FILES_AND_SECRETS, **NETWORK, **HOST_RUNS_NOTHING, **AUTORUN, **JOBS, **LOGS}
