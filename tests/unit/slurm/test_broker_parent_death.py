import select
import subprocess
import sys
from pathlib import Path

PARENT = """
import subprocess, time
from ofa.slurm.broker.parent_death import terminate_with_parent
child = subprocess.Popen(["/bin/sh", "-c", "trap 'echo terminated; exit' TERM; read _; echo ready; read _"])
with terminate_with_parent(child.pid):
    print("armed", flush=True)
    time.sleep(60)
"""


def test_the_child_gets_sigterm_when_its_parent_is_killed():
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=Path(__file__).parents[3], **streams) as parent:
        assert parent.stdout.readline() == b"armed\n"
        parent.stdin.write(b"\n")
        assert parent.stdout.readline() == b"ready\n"
        parent.kill()
        assert select.select([parent.stdout], [], [], 10)[0] and parent.stdout.readline() == b"terminated\n"
