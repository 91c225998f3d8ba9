"""A user's folders and small stand-ins for Slurm's commands, for tests that need no cluster."""

import os
import socket

from ofa.common.ipc import in_background
from ofa.sandbox.context import Context
from ofa.sandbox.guest.slurm_client import CONTENT, READ_FILE, REQUEST, STATUS, frame
from ofa.slurm.spool import ADMITTED, JobRequest

COMMANDS = ("sacct", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")


class Account:
    """A home folder, a scratch folder and a project, all below `top`."""

    def __init__(self, top):
        self.top = top
        self.home, self.scratch, self.project = (self.folder(name) for name in ("home", "scratch", "home/project"))

    def folder(self, name):
        (self.top / name).mkdir(parents=True, exist_ok=True)
        return self.top / name

    def write(self, name, text=""):
        path = self.top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def context(self, folder=None, site="", read_only=False, **variables):
        environ = {"HOME": self.home, "OFA_SCRATCH": self.scratch, "OFA_SITE_TOML": self.write("site.toml", site)}
        environ = {name: str(value) for name, value in {**environ, **variables}.items()}
        return Context(environ, folder or self.project, read_only)


class StandInCluster(Account):
    """Its contexts have only the stand-ins on PATH, so nothing can reach a real cluster."""

    def __init__(self, top):
        super().__init__(top)
        self.bin = self.folder("bin")
        for name in COMMANDS:
            self.write(f"{name}.out")
            self.program(name, f"/bin/cat {top}/{name}.out")
        # Asked about one job in detail, squeue tells of a held one that no filter has rewritten.
        details = "0|1|1|*|OK|1|cpu=1|N/A|N/A|N/A|N/A|/dev/null|%j.log|%j.log|".replace("|", "\x1f")
        self.program(
            "squeue",
            f'case $* in *STDOUT*) /bin/sed -n "s,^${{1#--jobs=}}\x1f.*\x1f,{details},p" {top}/squeue.out;;\n'
            f"*) /bin/cat {top}/squeue.out; esac",
        )

    def context(self, *arguments, **options):
        context = super().context(*arguments, **options)
        context.environ["PATH"] = str(self.bin)
        return context

    def program(self, name, script):
        self.write(f"bin/{name}", f'#!/bin/sh\necho "$*" >>{self.top}/{name}.calls\n{script}\n').chmod(0o755)

    def prints(self, name, *lines):
        """Add lines to a command's output. Each | stands for the separator that the runner asks for."""
        with (self.top / f"{name}.out").open("a") as output:
            output.writelines(f"{line}\n".replace("|", "\x1f") for line in lines)

    def calls(self, name):
        path = self.top / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def queue(self, job_id, context=None, admitted=True, own_id=None, nodes=1, time="1:00:00", state="PD"):
        """Put a job in the queue: one of ofa's for the context's project, or else one of the user's own."""
        folder = self.project
        if context:
            project = str(context.view.project)
            folder = JobRequest(project, project, project, ["job.sh"], {}, 0o022, -1).write_spool(context)
            if admitted:
                (folder / ADMITTED).touch()
        self.prints("squeue", f"{job_id}|{own_id or job_id}|short|{nodes}|{time}|{time}|{state}|{folder}")
        return folder


def call_broker(broker, folder, *argv, script="", **variables):
    """Do as a workbench's Slurm command does, and return its status and all that it prints."""
    ours, theirs = socket.socketpair()
    in_background(broker.answer, theirs)
    fields = [str(folder), f"{len(argv)} 18 -1", *argv, *(f"{name}={value}" for name, value in variables.items())]
    with ours, ours.makefile("rb") as replies:
        ours.sendall(frame(REQUEST, os.fsencode("\0".join(fields))))
        printed = ""
        while header := replies.read(5):
            kind, payload = header[:1], replies.read(int.from_bytes(header[1:], "big"))
            if kind == STATUS:
                return int(payload), printed
            if kind == READ_FILE:
                ours.sendall(frame(CONTENT, script.encode()))
            else:
                printed += payload.decode()
    raise AssertionError(f"The broker sent no status after {printed!r}")
