"""How `ofa status` and `ofa stop` find running servers."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from ofa.common.errors import suppress
from ofa.common.ipc import Channel, accept_forever, connect, hang_up, in_background, listen
from ofa.common.processes import continue_if_stopped
from ofa.common.protocol import Announcement, GetStatus, ServerInfo, Stop
from ofa.config.paths import Paths
from ofa.listener.heartbeats import Heartbeat

_ANSWER_SECONDS = 10


def run_folder(paths: Paths, environ: Mapping[str, str]) -> Path:
    """Return this host's folder for sockets. A job has its own, since it has its own GPUs and its own end."""
    job = environ.get("SLURM_JOB_ID")
    return paths.state_folder("run", socket.gethostname() + (f"-job{job}" if job else ""))


def ending_signals() -> list[signal.Signals]:
    """Return the signals that should end ofa. Under nohup, SIGHUP is not one of them."""
    return [signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)


@contextlib.contextmanager
def registered_server(paths: Paths, url: str, key_file: Path) -> Iterator[threading.Event]:
    """Answer `ofa status` during the block. `ofa stop` sets the event, sends us SIGTERM, and waits for its end."""
    stopped, ended = threading.Event(), threading.Event()
    server = ServerInfo(url=url, key_file=str(key_file))

    def stop() -> None:
        stopped.set()
        os.kill(os.getpid(), signal.SIGTERM)
        ended.wait()

    def answer(connection: socket.socket) -> None:
        with contextlib.closing(Channel(connection)) as caller, suppress(OSError):
            request = caller.receive((GetStatus, Stop))
            caller.send(server)
            if isinstance(request, Stop):
                stop()

    heartbeat = Heartbeat(paths, os.environ)
    path = run_folder(paths, os.environ) / f"server-{os.urandom(4).hex()}.sock"
    with listen(path) as listener:
        in_background(accept_forever, listener, answer)
        heartbeat.start(lambda: Announcement(host=socket.gethostname(), server=server), stop)
        try:
            yield stopped
        finally:
            path.unlink(missing_ok=True)
            heartbeat.close()
            hang_up(listener)
            ended.set()


def ask_servers(folder: Path, request: GetStatus | Stop) -> list[ServerInfo]:
    """Send the request to each of the user's servers on this host, and return their answers."""
    servers: list[ServerInfo] = []
    for path in folder.glob("server-*.sock"):
        try:
            with contextlib.closing(Channel(connect(path))) as server:
                if isinstance(request, Stop):  # it may have been suspended
                    continue_if_stopped(server.connection)
                server.connection.settimeout(_ANSWER_SECONDS)
                server.send(request)
                servers += server.messages(ServerInfo)
        except (ConnectionError, FileNotFoundError):  # it was killed, or has just ended
            path.unlink(missing_ok=True)
    return sorted(servers, key=lambda server: server.url)
