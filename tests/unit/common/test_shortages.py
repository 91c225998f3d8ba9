"""Running out of descriptors, and state files that a crash has damaged."""

import json
import resource
import socket
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.ipc import connect, listen
from ofa.common.state_files import read_state

SERVER = """
import os, resource, socket, sys
from ofa.common.ipc import accept_forever, in_background
listener = socket.socket(fileno=int(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_NOFILE, (3, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
accept_forever(listener, lambda caller: caller.sendall(b"hello"))
"""


def test_a_listener_outlasts_a_lack_of_descriptors_says_so_and_ends_when_hung_up(tmp_path):
    with listen(tmp_path / "s") as listener, connect(tmp_path / "s") as caller:
        command = [sys.executable, "-c", SERVER, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=subprocess.PIPE, text=True) as server:
            try:
                assert "Too many open files" in server.stderr.readline()
                resource.prlimit(server.pid, resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE))
                caller.settimeout(30)
                assert caller.recv(5) == b"hello"
            finally:
                listener.shutdown(socket.SHUT_RDWR)
            assert server.wait(30) == 0


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
)


@given(VALUES)
def test_a_state_file_gives_its_value_only_in_the_wanted_shape(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "state.json"
    path.write_text(json.dumps(value))
    fits = isinstance(value, dict) and all(isinstance(item, bool) and "\0" not in key for key, item in value.items())
    assert read_state(path, {str: bool}) == (value if fits else None)


@pytest.mark.parametrize("content", [b"", b"\0" * 20, b'{"a": tr', b"\xff\xfe{", b"[" * 100_000, b'{"b": true}'])
def test_a_damaged_state_file_gives_nothing(tmp_path, content):
    (tmp_path / "state.json").write_bytes(content)
    assert read_state(tmp_path / "state.json", {"a": bool}) is None
