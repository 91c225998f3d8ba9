"""Standing between MPI and Slurm's PMI servers, which run outside the sandbox.

PMI-1 and PMI-2 answer a spawn request by running the real srun. PMIx deletes the paths that a client
registers for clean-up. Both requests are spelled out in the byte stream, whatever its framing.
"""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Mapping

from ofa.common.errors import SandboxError, suppress
from ofa.common.ipc import accept_forever, hang_up, in_background

_SPAWN = re.compile(rb"cmd=spawn|mcmd=|cmd=mcmd")
_CLEAN_UP = re.compile(rb"pmix\.reg\.cleanup")
_LONGEST = 16
# The task gets its job's data by message, and so needs none of the server's folders.
PMIX_SETTINGS = {"PMIX_GDS_MODULE": "hash", "PMIX_MCA_gds": "hash", "PMIX_SERVER_TMPDIR": "/tmp"}


class Censor:
    """Spoils the last byte of each match, even where the match began in an earlier piece."""

    def __init__(self, pattern: re.Pattern[bytes]) -> None:
        self._pattern = pattern
        self._before = b""

    def __call__(self, piece: bytes) -> bytes:
        text = self._pattern.sub(lambda match: match[0][:-1] + b"_", self._before + piece)
        piece, self._before = text[len(self._before) :], text[-_LONGEST:]
        return piece


def relay_pmi2(task: socket.socket, server: socket.socket) -> None:
    """Slurm would leave a spoilt request unanswered, so the connection ends instead."""
    in_background(_copy, server, task)
    censor = Censor(_SPAWN)
    with suppress(OSError):
        while piece := task.recv(1 << 16):
            if censor(piece) != piece:
                os.write(2, b"ofa: MPI_Comm_spawn is not allowed, since it would leave the sandbox.\n")
                break
            server.sendall(piece)
    hang_up(task)


def address_variables(environ: Mapping[str, str]) -> list[str]:
    return [name for name in environ if name.startswith("PMIX_SERVER_URI")]


def pmix_port(environ: Mapping[str, str]) -> int | None:
    addresses = [environ[name] for name in address_variables(environ)]
    if not addresses:
        return None
    for address in addresses:
        if match := re.search(r";tcp4://127\.0\.0\.1:([0-9]+)$", address):
            return int(match[1])
    raise SandboxError("This PMIx does not listen on TCP loopback, so ofa cannot guard it. Use --mpi=pmi2.")


def relay_pmix(listener: socket.socket, port: int) -> None:
    def relay(task: socket.socket) -> None:
        with task, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
            for end in (task, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = in_background(_copy, server, task)
            censor = Censor(_CLEAN_UP)
            with suppress(OSError):
                while piece := task.recv(1 << 16):
                    server.sendall(censor(piece))
            hang_up(server)
            replies.join()

    accept_forever(listener, relay)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while piece := source.recv(1 << 16):
            target.sendall(piece)
    hang_up(target)
