"""The real broker on a socket, sent malformed and oversized requests."""

import contextlib
import os
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.ipc import connect, hang_up, in_background, listen
from ofa.sandbox.context import Context
from ofa.sandbox.guest.slurm_client import CONTENT, REQUEST, frame
from ofa.slurm import commands
from ofa.slurm.broker import caller
from ofa.slurm.broker.server import Broker


def request(*argv):
    return frame(REQUEST, "\0".join(["/", f"{len(argv)} 18 -1", *argv]).encode())


TYPO = request("squeue", "--noheaders")  # the answer suggests the right name, and needs no Slurm


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Its only Slurm command is an sinfo that hangs, so nothing here can reach a cluster."""
    top = tmp_path_factory.mktemp("broker")
    (top / "project").mkdir()
    (top / "sinfo").write_text("#!/bin/sh\nexec /bin/sleep 60\n")
    (top / "sinfo").chmod(0o755)
    context = Context({"HOME": str(top), "OFA_SCRATCH": str(top / "scratch")}, top / "project")
    context.environ["PATH"] = str(top)
    with listen(top / "socket") as listener:
        in_background(Broker(context).serve, listener)
        yield top / "socket"
        hang_up(listener)


def reply_to(address, data, then_close=True):
    with connect(address) as connection:
        connection.settimeout(20)
        connection.sendall(data)
        if then_close:
            connection.shutdown(socket.SHUT_WR)
        reply = b""
        while reply[-6:-1] != frame(b"x", b"1")[:5]:
            more = connection.recv(1 << 16)
            assert more, f"no status after {reply}"
            reply += more
        return reply


fields = st.sampled_from([b"/", b"1 18 -1", b"2 0 8", b"3 18 -1", b"sbatch", b"srun", b"scontrol", b"--wrap=x"])
payloads = st.lists(fields | st.binary(max_size=8), max_size=6).map(b"\0".join)
mutations = st.builds(
    lambda at, new: TYPO[:at] + new + TYPO[at + 1 :], st.integers(0, len(TYPO)), st.binary(max_size=2)
)


@given(st.binary(max_size=40) | payloads.map(lambda payload: frame(REQUEST, payload)) | mutations)
def test_any_bytes_get_a_status_and_leave_the_broker_working(address, data):
    assert reply_to(address, data)[-1:] in b"01"
    assert b"--noheader?" in reply_to(address, TYPO)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (REQUEST + b"\xff" * 4, b"over 4 MB"),
        (request("sbatch") + CONTENT + b"\xff" * 4, b"over 4 MB"),
        (request("sbatch") + frame(CONTENT, b"#!/bin/sh\n\0"), b"NUL"),
        (request("squeue", *"v" * 100_000), b"100000 words"),
        (TYPO[:-3], b"cut short"),
    ],
    ids=["request", "script", "binary", "words", "truncated"],
)
def test_oversized_and_truncated_requests_are_refused_by_name(address, data, cause):
    assert cause in reply_to(address, data)


def test_a_stalled_request_is_refused(address, monkeypatch):
    monkeypatch.setattr(caller, "REQUEST_SECONDS", 0.1)
    assert b"stalled" in reply_to(address, TYPO[:-3], then_close=False)


def test_stalled_callers_hold_up_nobody(address, monkeypatch):
    monkeypatch.setattr(caller, "REQUEST_SECONDS", 3600)
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect(address)).send(TYPO[:7])
        assert b"--noheader?" in reply_to(address, TYPO)


def test_descriptors_that_were_not_asked_for_are_closed(address):
    reading, writing = os.pipe()
    with connect(address) as connection:
        socket.send_fds(connection, [TYPO], [writing] * 50)
        os.close(writing)
        assert os.read(reading, 1) == b""
    os.close(reading)


def test_a_timeout_is_reported_as_one(address, monkeypatch):
    monkeypatch.setattr(commands, "_TIMEOUT_SECONDS", 0.1)
    assert b"sinfo gave no answer" in reply_to(address, request("sinfo"))
