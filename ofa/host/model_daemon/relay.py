"""Runs on the model's node, as a further step, and joins its standard streams to the worker's socket."""

from __future__ import annotations

import os
import select
import socket
import sys

from ofa.common.atomic_write import write_all
from ofa.common.errors import suppress
from ofa.common.ipc import connect, hang_up, in_background

_GREETING_SECONDS = 30


def _copy(source: int, target: int, worker: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(source, 1 << 16):
            write_all(target, data)
    hang_up(worker)


def main() -> None:
    try:
        worker = connect(sys.argv[1])
    except OSError as error:
        sys.exit(f"{sys.argv[1]}: {error.strerror}")
    if not select.select([worker], [], [], _GREETING_SECONDS)[0]:
        sys.exit(f"it gave no answer in {_GREETING_SECONDS} s")
    in_background(_copy, 0, worker.fileno(), worker)
    _copy(worker.fileno(), 1, worker)


if __name__ == "__main__":
    main()
