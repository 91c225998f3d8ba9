#!/ofa/python/bin/python3 -IS
"""The broker's client, which stands in for sbatch, squeue and the rest inside a workbench.

Scripts call these in loops, so this file stands alone and loads only built-in modules. A frame is a letter, a four-byte
length and that many bytes. Fields within it are separated by NUL.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

BROKER_SOCKET = "/dev/shm/.ofa-broker"
MAX_FILE_BYTES = 4 << 20  # Slurm's own limit on a script
# To the broker.
REQUEST, CONTENT, FAILURE, STREAMS, SIGNAL = b"R", b"C", b"F", b"S", b"K"
# From the broker.
STDOUT, STDERR, STATUS, READ_FILE, OPEN_STREAMS, RUN, KILL = b"o", b"e", b"x", b"r", b"s", b"c", b"k"
FORWARDED_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGWINCH")


def frame(kind: bytes, payload: bytes = b"") -> bytes:
    return kind + len(payload).to_bytes(4, "big") + payload


def _receive(broker: _socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := broker.recv(count - len(data), _socket.MSG_WAITALL)):
            raise ConnectionResetError
        data += more
    return data


def _request(command: str) -> bytes:
    umask = posix.umask(0)
    posix.umask(umask)
    stack = -1
    if command in ("srun", "sbatch"):
        import resource

        stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
    argv = [word.encode(errors="surrogateescape") for word in (command, *sys.argv[1:])]
    variables = [name + b"=" + value for name, value in posix.environ.items()]
    return b"\0".join([posix.getcwdb(), b"%d %d %d" % (len(argv), umask, stack), *argv, *variables])


def _send_file(broker: _socket.socket, path: bytes) -> None:
    with open(path or 0, "rb") as file:
        broker.sendall(frame(CONTENT, file.read(MAX_FILE_BYTES + 1)))


def _send_streams(broker: _socket.socket, payload: bytes) -> None:
    """Send the real srun our standard streams, or the files that it was asked to use, and pass on our signals."""
    source, output, errors, append = payload.split(b"\0")
    flags = posix.O_WRONLY | posix.O_CREAT | posix.O_APPEND | (0 if append else posix.O_TRUNC)
    streams = [
        posix.open(source, posix.O_RDONLY) if source else 0,
        posix.open(output, flags, 0o666) if output else 1,
        posix.open(errors, flags, 0o666) if errors else 2,
    ]
    packed = b"".join(stream.to_bytes(4, sys.byteorder) for stream in streams)
    broker.sendmsg([frame(STREAMS)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])
    for name in FORWARDED_SIGNALS:
        _signal.signal(getattr(_signal, name), lambda number, _: broker.send(frame(SIGNAL, bytes([number]))))


class _Command:
    """salloc's command. Once it has ended we stop sending, which tells the broker to release the allocation."""

    def __init__(self, broker: _socket.socket, payload: bytes) -> None:
        import _thread

        count, folder, *fields = payload.split(b"\0")
        argv, variables = fields[: int(count)], (entry.partition(b"=") for entry in fields[int(count) :])
        environment = {**posix.environ, **{name: value for name, _, value in variables}}
        self.status: int | None = None
        try:
            posix.chdir(folder)
            self._process = posix.posix_spawnp(argv[0], argv, environment, setsigdef=[_signal.SIGXFSZ])
        except OSError as error:
            name = (error.filename or argv[0]).decode(errors="replace")
            print(f"salloc: error: Unable to run or enter {name}: {error.strerror}", file=sys.stderr, flush=True)
            self._end(broker, 1)
            return
        for name in FORWARDED_SIGNALS:
            from_terminal = name in ("SIGINT", "SIGQUIT", "SIGWINCH") and posix.isatty(0)  # the command gets those too
            handler = _signal.SIG_IGN if from_terminal else lambda number, _: self.signal(number)
            _signal.signal(getattr(_signal, name), handler)
        _signal.signal(_signal.SIGTTOU, _signal.SIG_IGN)  # a shell may have taken the terminal
        _thread.start_new_thread(self._wait, (broker,))

    def signal(self, number: int) -> None:
        if self.status is None:
            posix.kill(self._process, number)

    def _wait(self, broker: _socket.socket) -> None:
        # The process is not reaped, so its id stays ours to signal.
        ended = posix.waitid(posix.P_PID, self._process, posix.WEXITED | posix.WNOWAIT)
        assert ended
        self._end(broker, ended.si_status + (0 if ended.si_code == posix.CLD_EXITED else 128))

    def _end(self, broker: _socket.socket, status: int) -> None:
        self.status = status
        broker.shutdown(_socket.SHUT_WR)


def _serve_broker(broker: _socket.socket) -> int:
    """Print the broker's output and open the files that it asks for, until it sends the exit status."""
    command = None
    while True:
        header = _receive(broker, 5)
        kind, payload = header[:1], _receive(broker, int.from_bytes(header[1:], "big"))
        if kind == STATUS:
            return int(payload) if command is None or command.status is None else command.status
        if kind == RUN:
            command = _Command(broker, payload)
            continue
        if kind == KILL and command:
            command.signal(int(payload))
            continue
        if kind in (STDOUT, STDERR):
            while payload:
                payload = payload[posix.write(1 if kind == STDOUT else 2, payload) :]
            continue
        try:
            (_send_file if kind == READ_FILE else _send_streams)(broker, payload)
        except OSError as error:
            name = (error.filename or b"").decode(errors="replace")
            broker.sendall(frame(FAILURE, f"Unable to open file {name}: {error.strerror}".encode()))


def main() -> int:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    command = sys.argv[0].rpartition("/")[2]
    broker = _socket.socket(_socket.AF_UNIX)
    try:
        broker.connect(BROKER_SOCKET)
        broker.sendall(frame(REQUEST, _request(command)))
        return _serve_broker(broker)
    except ConnectionError:
        sys.exit(f"{command}: error: ofa's Slurm broker went away.")
    except OSError as error:
        sys.exit(f"{command}: error: cannot use ofa's Slurm broker from here: {error.strerror}.")


if __name__ == "__main__":
    posix._exit(main())
