"""Full disks, purges and a host that has gone, where no cluster is needed."""

import asyncio
import errno
import os
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest
from support.project import Project

from ofa.agent import events
from ofa.agent.history import journal
from ofa.agent.history.conversation import Conversation
from ofa.common import protocol
from ofa.common.errors import KnowledgeError, SlurmError, explained
from ofa.common.ipc import Channel
from ofa.common.requests import ListModesRequest
from ofa.common.struct import Struct
from ofa.config.paths import Paths
from ofa.knowledge.index.generations import writer_lock
from ofa.sandbox.context import Context
from ofa.slurm.commands import Slurm
from ofa.slurm.ledger import Ledger, UsageMeter
from ofa.storage.conversations import ChatStore
from ofa.ui.chat import Chat


@pytest.mark.parametrize(
    ("number", "name", "words"),
    [
        (errno.EDQUOT, None, "quota is full"),
        (errno.ENOSPC, "/data/a", "/data/a: the disk or your quota is full"),
        (errno.ENOENT, "/scratch/ada/.ofa/tmp", "scratch was purged"),
        (errno.EIO, None, "Input/output error."),
    ],
)
def test_an_os_error_is_put_in_words(number, name, words):
    text = explained(OSError(number, os.strerror(number), name))
    assert words in text and "Errno" not in text


def test_a_purged_conversation_is_saved_again_whole(tmp_path):
    store = ChatStore(tmp_path / "chats")
    saved = journal.Journal(store, journal.new_conversation("code"), pytest.fail)
    conversation = Conversation("Rules.", saved)
    conversation.add_question("One.")
    shutil.rmtree(tmp_path / "chats")
    conversation.add_question("Two.")
    assert journal.load(store, "").entries == conversation.entries
    shutil.rmtree(tmp_path / "chats")
    assert saved.catch_up() and journal.load(store, "").entries == conversation.entries


def test_an_index_folder_that_has_just_been_purged_is_explained(tmp_path):
    with pytest.raises(KnowledgeError, match="purged"), writer_lock(tmp_path / "gone"):
        pass


def test_an_edit_waits_for_another_chats_and_then_leaves_it_alone(tmp_path, monkeypatch):
    project, waiting, outcomes = Project(tmp_path), threading.Event(), []
    project.put({"a": "one two"})
    monkeypatch.setattr(time, "sleep", lambda _: waiting.set())
    edit = threading.Thread(target=lambda: outcomes.append(project.call("edit", path="a", old="one", new="1")))
    with project.workspace.exclusively(project / "a"):
        edit.start()
        assert waiting.wait(60)
        project.put({"a": "one 2"})
    edit.join()
    assert "changed meanwhile" in outcomes[0].for_model and (project / "a").read_text() == "one 2"


@pytest.mark.parametrize("event", [events.Status("Queued"), events.Notice("A job ended.")])
def test_an_event_that_comes_as_the_prompt_ends_is_still_shown(tmp_path, event):
    shown, loop = [], asyncio.new_event_loop()
    chat = Chat(shown.append, tmp_path / "history")
    loop.close()
    chat._prompt.app.loop, chat._prompt.app._is_running = loop, True
    chat.show(event)
    assert shown == [event]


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


def test_the_private_index_is_still_ours_without_its_lock(tmp_path):
    paths = Paths.find({"HOME": str(tmp_path), "OFA_SCRATCH": str(tmp_path / "scratch")})
    (paths.private_store() / "notes").mkdir()
    assert paths.private_store() == paths.private_vectordb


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


def test_the_ledger_counts_meters_with_and_without_a_version_and_refuses_a_later_one(tmp_path):
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1"}
    context = Context({"HOME": str(tmp_path), "OFA_SCRATCH": str(tmp_path / "scratch"), **job}, tmp_path)
    ledger, folder, hour_ago = (
        Ledger(context, Slurm.for_context(context)),
        context.paths.state_folder("usage"),
        time.time() - 3600,
    )
    UsageMeter(context)
    (meter,) = folder.iterdir()
    assert meter.name.endswith("_1_7_0.v1")
    for name in ("2_5_0", "3_6_0.v1"):
        (path := folder / f"{hour_ago:.0f}_{name}").touch()
        os.utime(path, (0, round(hour_ago) + 1800))
    assert ledger.usage() == (3, pytest.approx(2.5, abs=0.01))
    (folder / f"{hour_ago:.0f}_1_8_0.v2").touch()
    with pytest.raises(SlurmError, match="not in format 1"):
        ledger.usage()
