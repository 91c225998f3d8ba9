"""Slurm and MPI from inside the workbench, beside the real commands. The two sides take turns."""

import json
import statistics

from support.site import SOURCE, deployed_user

# Run on each side. Prints the seconds of each trial.
TIMER = """
import json, random, subprocess, time
from concurrent.futures import ThreadPoolExecutor

def run(command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout

def seconds(action):
    if action is batch:
        time.sleep(random.random())  # or each would meet the same moment of the scheduler's cycle
    start = time.time()
    return (action() or time.time()) - start

def query(_=None):
    run(["squeue", "--me"])

def step():
    return float(run(["srun", "date", "+%s.%N"]))

def whole_step():
    run(["srun", "true"])

def batch():
    run(["sbatch", "--wait", "-o", "began", "--wrap", "date +%s.%N"])
    return float(open("began").read())

def crowd():
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(query, range(50)))

print(json.dumps({
    "squeue": [seconds(query) for _ in range(20)],
    "srun, until the task runs": [seconds(step) for _ in range(3)],
    "srun true, until it returns": [seconds(whole_step) for _ in range(2)],
    "sbatch, until the script runs": [seconds(batch) for _ in range(3)],
    "50 squeue at once, all answered": [seconds(crowd)],
}))
"""


def side_by_side(user, command, read, rounds):
    """Return the median of each figure that `read` finds in the command's output, natively and through ofa."""
    samples = {}
    for _ in range(rounds):
        for side, prefix in enumerate(("", "ofa exec -- ")):
            for label, values in read(user.output(prefix + command, timeout=600)).items():
                samples.setdefault(label, ([], []))[side].extend(values)
    return {label: [statistics.median(values) for values in sides] for label, sides in samples.items()}


def commands(user):
    user.write("timer.py", TIMER)
    for label, (native, ours) in side_by_side(user, "python3 timer.py", json.loads, rounds=5).items():
        print(f"  {label:36} {native * 1000:7.1f} ms {ours * 1000:7.1f} ms  {(ours - native) * 1000:+.1f} ms")


def ranks(user):
    def read(output):
        start, *times = map(float, output.split())
        return {"128 ranks, until the last one runs": [max(times) - start]}

    command = "sh -c 'date +%s.%N; srun --overcommit -N1 -n128 date +%s.%N'"
    for label, (native, ours) in side_by_side(user, command, read, rounds=5).items():
        print(f"  {label:36} {native:8.2f} s {ours:8.2f} s  {ours - native:+.2f} s")


def mpi(user):
    def read(output):
        rows = [line.split() for line in output.splitlines() if line.startswith("latency")]
        return {"latency, µs": [float(row[1]) for row in rows], "bandwidth, MB/s": [float(row[3]) for row in rows]}

    user.write("ranks.c", (SOURCE / "tests/support/ranks.c").read_text())
    user.output("module load openmpi; mpicc -O2 -o ranks ranks.c")
    user.write("job.sh", "#!/bin/bash\nmodule load openmpi\nsrun --mpi=pmix ./ranks timed\n")
    for nodes in (1, 2):
        command = f"sh -c 'sbatch -Q -W -N{nodes} -n2 -o log job.sh; cat log'"
        for label, (native, ours) in side_by_side(user, command, read, rounds=15).items():
            print(f"  {f'MPI on {nodes}, {label}':36} {native:10.2f} {ours:10.2f}  {ours / native - 1:+.1%}")


def main():
    with deployed_user() as user:
        print(f"{'Slurm, medians':38} {'native':>10} {'ofa':>10}")
        commands(user)
        ranks(user)
        user.use_host_software()
        print('With sandbox.software = "host"')
        commands(user)
        ranks(user)
        mpi(user)


if __name__ == "__main__":
    main()
