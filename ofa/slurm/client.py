"""What sbatch, squeue and the rest are inside a workbench: a call to the broker."""

from __future__ import annotations

import os
import signal
import socket
import sys

from ofa.wire import BROKER_SOCKET, Channel

_MAX_READ_BYTES = (4 << 20) + 1  # one more than the broker takes, so that it can tell


def main() -> int:
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    command = os.path.basename(sys.argv[0])
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(BROKER_SOCKET)
    except OSError:
        sys.exit(f"{command}: error: there is no Slurm broker here. Start with `ofa exec -- COMMAND`.")
    broker = Channel(connection)
    broker.send(argv=[command, *sys.argv[1:]], folder=os.getcwd(), environment=dict(os.environ))
    for message in broker:
        if "status" in message:
            return int(message["status"])
        if "read" in message:
            _send_file(broker, message["read"])
        for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
            stream.buffer.write(os.fsencode(message.get(name, "")))
            stream.buffer.flush()
    sys.exit(f"{command}: error: ofa's Slurm broker went away.")


def _send_file(broker: Channel, path: str | None) -> None:
    try:
        with open(0 if path is None else path, "rb") as file:
            content = file.read(_MAX_READ_BYTES)
    except OSError as error:
        broker.send(error=error.strerror)
    else:
        broker.send(content=os.fsdecode(content))
