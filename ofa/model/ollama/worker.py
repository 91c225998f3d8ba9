"""The model's container: Ollama at the far end of a tunnel on stdin and stdout. EOF ends it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping

from ofa.common.cores import physical_cores
from ofa.common.errors import ModelError, exit_status, suppress
from ofa.common.ipc import accept_forever, in_background
from ofa.common.log import DEBUG_VARIABLE, RELAYED, start_stream_log
from ofa.common.protocol import StartWorker, WorkerInfo
from ofa.common.struct import decode
from ofa.common.tunnel import Tunnel, send_greeting
from ofa.model.ollama.server import OllamaServer, enter_private_network

_MAX_RESTARTS, _WITHIN_SECONDS = 3, 300


class _Supervisor:
    """Starts Ollama again when it dies, which spares a new wait in Slurm's queue."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._server = OllamaServer(variables)
        self._restarts: list[float] = []
        self._restarting = threading.Lock()

    def running_server(self) -> OllamaServer:
        """Return Ollama, started again if it has died. Give up if it keeps dying."""
        with self._restarting:
            if self._server.process.poll() is not None:
                now = time.monotonic()
                self._restarts = [then for then in self._restarts if now - then < _WITHIN_SECONDS]
                if len(self._restarts) >= _MAX_RESTARTS:
                    raise ModelError(self._server.describe_exit())
                self._restarts.append(now)
                self._server.close()
                self._server = OllamaServer(self._variables)
            return self._server

    def dial(self) -> socket.socket:
        try:
            return self.running_server().dial()
        except ModelError as error:
            raise ConnectionError from error

    def close(self) -> None:
        self._server.close()


def _serve_relay(connection: socket.socket, worker: WorkerInfo, ollama: _Supervisor) -> None:
    """Give another login node a tunnel of its own."""
    with suppress(OSError), connection, connection.makefile("rb") as incoming, connection.makefile("wb") as outgoing:
        send_greeting(outgoing, worker)
        Tunnel(incoming, outgoing, ollama.dial).run()


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it comes from Slurm, and again from Apptainer
    raise SystemExit(128 + signal.SIGTERM)


def main() -> int:
    start: StartWorker = decode(sys.argv[1])
    variables = dict(start.environment)
    os.environ[DEBUG_VARIABLE] = variables.pop(DEBUG_VARIABLE, "")
    start_stream_log(sys.stderr, "model worker", prefix=RELAYED)
    if start.needs_private_network:
        enter_private_network()
    signal.signal(signal.SIGTERM, _terminate)
    with contextlib.closing(_Supervisor(variables)) as ollama:
        gpus = [value for name, value in variables.items() if name.endswith("_VISIBLE_DEVICES")]
        worker = WorkerInfo(
            node=variables.get("SLURMD_NODENAME") or socket.gethostname(),
            cores=physical_cores(variables),
            gpus=gpus[0] if gpus else None,
            gpu_bytes=ollama.running_server().gpu_bytes,
        )
        if sys.argv[2:]:
            listener = socket.socket(fileno=int(sys.argv[2]))
            in_background(accept_forever, listener, lambda connection: _serve_relay(connection, worker, ollama))
        send_greeting(sys.stdout.buffer, worker)
        tunnel = Tunnel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), ollama.dial)
        tunnel_thread = in_background(tunnel.run)
        while tunnel_thread.is_alive():
            ollama.running_server()
            tunnel_thread.join(timeout=0.5)
    return 0


if __name__ == "__main__":
    try:
        status = exit_status(main)
    except SystemExit:
        status = 128 + signal.SIGTERM
    # An orderly shutdown crashes in the threads that still read, and its noise would pass for the cause.
    os._exit(status)
