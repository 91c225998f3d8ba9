"""What only root can do to the test cluster and its disks."""

import contextlib
import errno
import os
import signal
import subprocess
from pathlib import Path

from support.site import wait_for


@contextlib.contextmanager
def small_disk(user, folder):
    options = f"size=32m,mode=700,uid={user.account.pw_uid},gid={user.account.pw_gid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", user.mkdir(folder)], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, free_pages=0):
    """Fill the disk, and return the file whose removal frees it again."""
    ballast = disk / ".ballast"
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        file.truncate(max(0, file.tell() - 4096 * free_pages))
    return ballast


@contextlib.contextmanager
def controller_down(user):
    pid = int((user.site.top / "run/slurmctld.pid").read_text())
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not _is_running(pid), "the controller's end", seconds=60)
    try:
        yield
    finally:
        as_administrator(user, "slurmctld")
        wait_for(lambda: user.run("sinfo").status == 0, "the controller", seconds=60)


def as_administrator(user, *command, check=True):
    environment = {"SLURM_CONF": user.environment["SLURM_CONF"], "PATH": f"{os.defpath}:/usr/sbin"}
    nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(command, env=environment, cwd="/", check=check, **nowhere)


def _is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False
