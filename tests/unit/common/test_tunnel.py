"""The tunnel over real pipes, and messages over real sockets."""

import contextlib
import io
import os
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common import ipc
from ofa.common.ipc import Channel, in_background
from ofa.common.protocol import Ready, Result, WorkerInfo
from ofa.common.tunnel import Tunnel, lines, read_greeting, send_greeting


class Link:
    """Both ends of a tunnel, with an echo server behind the far one."""

    def __init__(self):
        (far_in, self.near_out), (near_in, self.far_out) = (
            (os.fdopen(reading, "rb"), os.fdopen(writing, "wb")) for reading, writing in (os.pipe(), os.pipe())
        )
        self.echoes = []
        self.near, self.far = Tunnel(near_in, self.near_out), Tunnel(far_in, self.far_out, self._dial)
        self.running = [in_background(end.run) for end in (self.near, self.far)]

    def _dial(self):
        ours, theirs = socket.socketpair()
        self.echoes.append(in_background(self._echo, theirs))
        return ours

    def _echo(self, connection):
        with connection, contextlib.suppress(OSError):
            while data := connection.recv(1 << 16):
                connection.sendall(data)

    def connect(self):
        ours, theirs = socket.socketpair()
        ours.settimeout(10)
        in_background(self.near.carry, theirs)
        return ours


@pytest.fixture
def link():
    link = Link()
    yield link
    link.near_out.close()
    link.far_out.close()


def echoed(connection, data):
    connection.sendall(data)
    with connection.makefile("rb") as replies:
        return replies.read(len(data))


def test_many_streams_at_once_arrive_whole_and_apart(link):
    def trip(data):
        with link.connect() as connection:
            return echoed(connection, data)

    sent = [random.Random(seed).randbytes(1 + seed * 40_000) for seed in range(16)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(trip, sent)) == sent


def test_a_client_that_stops_reading_holds_up_no_other(link):
    with link.connect() as stalled, link.connect() as other:
        stalled.sendall(bytes(4 << 20))
        assert echoed(other, b"hello") == b"hello"


def test_closing_a_connection_closes_the_servers_and_frees_the_tunnel(link):
    with link.connect() as connection:
        echoed(connection, b"x")
        assert link.near.busy
    link.echoes[0].join(10)
    assert not link.echoes[0].is_alive()
    deadline = time.monotonic() + 10
    while link.near.busy or link.far.busy:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_lost_far_end_closes_open_and_later_connections(link):
    with link.connect() as before:
        echoed(before, b"x")
        link.far_out.close()
        assert before.recv(1) == b""
    link.running[0].join(10)
    with link.connect() as after:
        assert echoed(after, b"x") == b""


def test_lines_from_a_prolog_are_passed_over(link):
    link.far_out.write(b"Welcome to node1\n\n")
    link.far_out.flush()
    with link.connect() as connection:
        assert echoed(connection, b"x") == b"x"


@given(st.lists(st.text().map(lambda text: text.replace("\n", "").encode())), st.integers(1, 9))
def test_lines_break_only_at_line_feeds_however_they_arrive(wanted, size):
    data = b"".join(line + b"\n" for line in wanted) + b"unfinished"
    assert list(lines(data[start : start + size] for start in range(0, len(data), size))) == wanted


def test_a_server_that_is_down_ends_only_that_stream(link, monkeypatch):
    with monkeypatch.context() as patch, link.connect() as refused:
        patch.setattr(link.far, "_dial", lambda: ipc.connect("/dev/null"))
        assert echoed(refused, b"x") == b""
    with link.connect() as connection:
        assert echoed(connection, b"x") == b"x"


def test_the_greeting_is_found_after_an_unfinished_line():
    stream = io.BytesIO()
    stream.write(b"prolog without a newline")
    send_greeting(stream, worker := WorkerInfo(node="node1", cores=2, gpus=None))
    assert read_greeting(io.BytesIO(stream.getvalue())) == worker
    assert read_greeting(io.BytesIO(b"srun: error\n")) is None


@given(st.lists(st.text(st.characters(), max_size=9) | st.just("\udcff\n") | st.integers(), max_size=4))
def test_messages_arrive_as_sent_until_the_peer_closes(values):
    sender, receiver = map(Channel, socket.socketpair())
    for value in values:
        sender.send(Result(value=value))
    sender.close()
    with contextlib.closing(receiver):
        assert list(receiver.messages(Result)) == [Result(value=value) for value in values]


@pytest.mark.parametrize(
    "line",
    [b"[1]", b"{", b"\xff", b"[" * 5000, b'{"=": "Result", "value": "' + b"x" * 9000 + b'"}'],
    ids=lambda line: line[:8],
)
def test_anything_but_a_message_of_bounded_size_ends_the_channel(line, monkeypatch):
    monkeypatch.setattr(ipc, "MAX_MESSAGE_BYTES", 8000)
    ours, theirs = socket.socketpair()
    with theirs, contextlib.closing(Channel(ours)) as channel:
        theirs.sendall(line + b"\n")
        assert channel.receive(Result) is None


def test_a_socket_works_at_a_path_too_long_for_an_address(tmp_path):
    path = tmp_path / ("x" * 200) / "model.sock"
    path.parent.mkdir()
    with ipc.listen(path) as listener:
        accepting = in_background(ipc.accept_forever, listener, lambda client: Channel(client).send(Ready()))
        with contextlib.closing(Channel(ipc.connect(path))) as channel:
            assert channel.receive(Ready) == Ready()
        ipc.hang_up(listener)
        accepting.join(10)
    assert not accepting.is_alive()
