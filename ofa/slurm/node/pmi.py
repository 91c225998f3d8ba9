"""A filter between MPI and Slurm's PMI servers, which run outside the sandbox.

PMI-1 and PMI-2 answer a spawn request by running the real srun. PMIx deletes the paths that a client registers for
clean-up. Both requests are spelled out in the byte stream, whatever its framing, so they can be found without parsing
it.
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
_LONGEST_MATCH = 16
# The task gets its job's data by message, and so needs none of the server's folders.
PMIX_SETTINGS = {"PMIX_GDS_MODULE": "hash", "PMIX_MCA_gds": "hash", "PMIX_SERVER_TMPDIR": "/tmp"}


class RequestFilter:
    """Overwrites the last byte of each match in a stream, even where the match began in an earlier chunk."""

    def __init__(self, pattern: re.Pattern[bytes]) -> None:
        self._pattern = pattern
        self._tail = b""

    def __call__(self, chunk: bytes) -> bytes:
        text = self._pattern.sub(lambda match: match[0][:-1] + b"_", self._tail + chunk)
        chunk, self._tail = text[len(self._tail) :], text[-_LONGEST_MATCH:]
        return chunk


def relay_pmi2(task: socket.socket, server: socket.socket) -> None:
    """Relay a task's PMI connection. End it at a spawn request, since Slurm would not answer a garbled one."""
    in_background(_copy, server, task)
    request_filter = RequestFilter(_SPAWN)
    with suppress(OSError):
        while chunk := task.recv(1 << 16):
            if request_filter(chunk) != chunk:
                os.write(2, b"ofa: MPI_Comm_spawn is not allowed, since it would leave the sandbox.\n")
                break
            server.sendall(chunk)
    hang_up(task)


def address_variables(environ: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that hold the PMIx server's address."""
    return [name for name in environ if name.startswith("PMIX_SERVER_URI")]


def pmix_port(environ: Mapping[str, str]) -> int | None:
    """Return the PMIx server's port, or None without PMIx. Raise SandboxError if it cannot be relayed."""
    addresses = [environ[name] for name in address_variables(environ)]
    if not addresses:
        return None
    for address in addresses:
        if match := re.search(r";tcp4://127\.0\.0\.1:([0-9]+)$", address):
            return int(match[1])
    raise SandboxError("This PMIx does not listen on TCP loopback, so ofa cannot guard it. Use --mpi=pmi2.")


def relay_pmix(listener: socket.socket, port: int) -> None:
    """Relay each connection to the PMIx server, with its clean-up requests garbled."""

    def relay(task: socket.socket) -> None:
        with task, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
            for end in (task, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = in_background(_copy, server, task)
            request_filter = RequestFilter(_CLEAN_UP)
            with suppress(OSError):
                while chunk := task.recv(1 << 16):
                    server.sendall(request_filter(chunk))
            hang_up(server)
            replies.join()

    accept_forever(listener, relay)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            target.sendall(chunk)
    hang_up(target)
