"""A container's first process, when its home or its host has gone."""

import os
import socket
import subprocess
import sys

import pytest

from ofa.common import protocol
from ofa.common.ipc import Channel
from ofa.common.requests import ListModesRequest
from ofa.common.struct import Struct


def test_a_shell_whose_home_was_purged_before_it_started_runs_nothing(tmp_path):
    (tmp_path / "home").mkdir()
    home, (ours, theirs) = os.open(tmp_path / "home", os.O_PATH), socket.socketpair()
    (tmp_path / "home").rmdir()
    variables = {**os.environ, "HOME": f"/proc/self/fd/{home}", "PWD": str(tmp_path)}
    command = [sys.executable, "-m", "ofa.sandbox.guest.shell"]
    with theirs, subprocess.Popen(command, stdin=theirs, env=variables, pass_fds=[home]):
        agent = Channel(ours)
        agent.send(protocol.RunShellCommand(command="true", environment={}, mark=0))
        reply = agent.receive(Struct)
        agent.close()
    os.close(home)
    assert reply == protocol.ShellPurged()


@pytest.mark.parametrize("module", ["ofa.sandbox.guest.init", "ofa.app.main"])
def test_a_container_whose_host_has_gone_shows_no_traceback(tmp_path, module):
    (ours, theirs), (to_host, _) = socket.socketpair(), socket.socketpair()
    with (tmp_path / "said").open("w") as said, socket.socket(socket.AF_UNIX) as broker, ours, theirs, to_host, _:
        descriptors = {"stderr": said.fileno(), "broker": broker.fileno(), "to_host": to_host.fileno()}
        workbench = protocol.StartWorkbench(
            broker_fd=broker.fileno(), broker_path=str(tmp_path / "b"), host_fd=to_host.fileno(), for_job=False
        )
        Channel(ours).send(protocol.ContainerSetup(mounts=[], stderr_fd=said.fileno()))
        Channel(ours).send(workbench if "init" in module else protocol.StartAgent(request=ListModesRequest()))
        ours.shutdown(socket.SHUT_RDWR)
        command = [sys.executable, "-m", module, str(theirs.fileno())]
        status = subprocess.call(command, pass_fds=[theirs.fileno(), *descriptors.values()], stdout=subprocess.DEVNULL)
    assert status in (0, 129) and "Traceback" not in (tmp_path / "said").read_text()
