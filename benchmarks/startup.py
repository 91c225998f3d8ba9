"""How long a user waits for ofa, with an ordinary account on the test cluster. `make bench` runs it."""

import os
import statistics
import subprocess
import time

import pexpect
from support.site import DEMO_MODEL, deployed_user, wait_for

ROUNDS = 9
PROMPT_TARGET_SECONDS = 0.6
QUESTION = "how do I run a job array?"


def seconds_to_exit(user, command):
    argv = user._command(command, {})
    start = time.perf_counter()
    subprocess.run(argv, cwd=user.project, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - start


def seconds_to_prompt(user):
    """Time from the start until the prompt has echoed a key."""
    program, *arguments = user._command(["ofa", "--hpc"], {})
    start = time.perf_counter()
    chat = pexpect.spawn(program, arguments, cwd=user.project)
    chat.delaybeforesend = None
    chat.expect_exact("ofa>")
    chat.send("@")
    chat.expect_exact("@")
    seconds = time.perf_counter() - start
    chat.send("\x15quit\r")
    chat.expect(pexpect.EOF)
    chat.close()
    return seconds


def seconds_to_first_token(user):
    argv = user._command(["ofa", "--hpc", QUESTION], {"OFA_NUM_PREDICT": 5, "OFA_TEMPERATURE": 0})
    start = time.perf_counter()
    with subprocess.Popen(
        argv, cwd=user.project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as task:
        task.stdout.read(1)
        seconds = time.perf_counter() - start
        _, messages = task.communicate()
    assert task.returncode == 0, messages
    return seconds


def stop_model(user):
    user.output("ofa stop")
    wait_for(lambda: "ofa" not in user.queue("%j") and set(user.processes().values()) <= {"sleep 3600"}, "rest")


def report(label, samples, note=""):
    spread = f"{min(samples):.2f} to {max(samples):.2f}, n={len(samples)}"
    print(f"  {label:48} {statistics.median(samples):6.2f} s  ({spread})  {note}".rstrip(), flush=True)


def measure(user):
    def from_cold_start(measurement, rounds=ROUNDS):
        samples = []
        for _ in range(rounds):
            samples.append(measurement(user))
            stop_model(user)
        return samples

    # Apptainer looks for squashfuse on PATH.
    path = f"PATH={user.site.apptainer.parent}:/usr/bin:/bin"
    bare = ["env", path, "apptainer", "exec", user.site.prefix / "ofa.sif", "true"]
    from_cold_start(seconds_to_first_token, rounds=1)  # fills the page cache
    report("reference: apptainer exec IMAGE true", [seconds_to_exit(user, bare) for _ in range(ROUNDS)])
    report("ofa exec -- true", [seconds_to_exit(user, ["ofa", "exec", "--", "true"]) for _ in range(ROUNDS)])
    target = f"target {PROMPT_TARGET_SECONDS} s"
    report("prompt takes typing, GPU free", from_cold_start(seconds_to_prompt), target)

    holder = user.output("sbatch --parsable --gres=gpu:2 -t 60 -o /dev/null --wrap 'exec sleep 3600'").strip()
    wait_for(lambda: user.queue("%T") == ["RUNNING"], "the job that holds the GPUs")
    report("prompt takes typing, model's job queued", from_cold_start(seconds_to_prompt), target)
    user.output(["scancel", holder])
    wait_for(lambda: not user.queue(), "free GPUs")

    report("first token, from no allocation", from_cold_start(seconds_to_first_token, rounds=3))
    seconds_to_first_token(user)
    report("first token, model loaded, same question", [seconds_to_first_token(user) for _ in range(ROUNDS)])


def main():
    with deployed_user() as user:
        user.configure("[scheduler]\nlinger_minutes = 5\n")
        cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
        print(f"Start-up, medians; {cores} cores, load {load:.1f}, {DEMO_MODEL} on the CPU")
        measure(user)


if __name__ == "__main__":
    main()
