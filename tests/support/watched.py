"""Real commands under the workbench's seccomp filter and the host's file watch, with no container around them."""

import contextlib
import os
import socket
import subprocess

from ofa.common.ipc import in_background
from ofa.common.protocol import Command
from ofa.sandbox import seccomp
from ofa.sandbox.mounts import Mount
from ofa.sandbox.supervisor.file_watch import FileWatch
from ofa.sandbox.supervisor.notifications import supervise


@contextlib.contextmanager
def started(project, command, may_lose=False):
    """Yield the command's process. Its background processes stay watched after the block."""

    def ask(path, reason):
        project.asked.append(f"{path}: {reason}")
        return may_lose

    def install_filter():
        watched = Command(argv=(), environment={}, folder="/", watched=True)
        socket.send_fds(theirs, [b"calls"], [seccomp.install(*seccomp.command_filter(watched))])

    ours, theirs = socket.socketpair()
    with project.undo.recording_command() as mark, ours, theirs:
        process = subprocess.Popen(
            ["bash", "-c", f"ulimit -Sx {mark}; {command}"],
            cwd=project.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=install_filter,
            text=True,
        )
        watch = FileWatch(project.history, [Mount.in_place(project.folder, writable=True)], ask)
        listener = socket.recv_fds(ours, 16, 1)[1][0]
        in_background(supervise, listener, watch)
        yield process


def run(project, command, may_lose=False):
    with started(project, command, may_lose) as process:
        return process.communicate()[0]


def tree(project):
    """Return the mode and the content of everything in the project."""

    def content(path):
        return os.fsencode(path.readlink()) if path.is_symlink() else b"" if path.is_dir() else path.read_bytes()

    paths = project.folder.rglob("*")
    return {str(path.relative_to(project.folder)): (path.lstat().st_mode & 0o7777, content(path)) for path in paths}
