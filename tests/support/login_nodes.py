"""Further login nodes: each has its own name, its own processes, and the same files."""

import subprocess

# Slurm's controller looks up the name of a host that asks for a job. Both of these are read as 127.0.0.1.
FIRST, SECOND = "0x7f000001", "2130706433"


class LoginNode:
    """Runs a user's commands in UTS and PID namespaces.

    Between real hosts a socket in scratch leads nowhere, so the folders of the other nodes' sockets are covered here.
    """

    def __init__(self, user, name, others):
        folders = [user.mkdir(user.state / "run" / other) for other in others]
        script = f"hostname {name}; for folder; do mount -t tmpfs -o ro tmpfs $folder; done; echo; read -r _"
        self._process = subprocess.Popen(
            ["unshare", "--uts", "--pid", "--mount-proc", "--kill-child", "bash", "-ec", script, "-", *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdout.readline() == b"\n"
        spaces = f"/proc/{self._process.pid}/ns"
        enter = ["nsenter", f"--uts={spaces}/uts", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        self.user = user.behind([*enter, f"--wdns={user.project}"])

    def crash(self):
        """End every process at once, so that none can clear up."""
        if self._process.returncode is None:
            self._process.communicate()
