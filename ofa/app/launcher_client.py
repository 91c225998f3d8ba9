"""What a chat gets from outside its container, and how it asks the launcher for that."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ofa.common.errors import ConfigError, ModelError, OfaError, SlurmError, suppress
from ofa.common.ipc import Channel


class Surroundings(NamedTuple):
    model: str
    parameters: Mapping[str, float]
    model_socket: str
    model_states: Callable[[], Iterator[Mapping[str, Any]]]  # the last one is ready
    folders: dict[Path, bool]  # whether each is writable
    project: Path | None
    installed: Sequence[str] = ()  # models
    protected: Sequence[str] = ()  # read-only, within the folders
    model_status: Callable[[], Mapping[str, Any]] = dict  # asks for no model
    open_workbench: Callable[[Sequence[str]], tuple[Channel, Channel]] | None = None  # given the grants
    notices: Callable[[], list[str]] = list
    describe_jobs: Callable[[str, float], str] | None = None  # given an id or none, and how long to wait
    job_ends: Callable[[], Iterable[str]] = list
    create_in_state: Callable[[Path, bytes], int] | None = None  # for when a purge has taken the bound folder
    call_history: Callable[..., Any] | None = None  # see ofa/storage/trash/history.py
    covers_commands: bool = True  # the trash gets what they destroy


def from_launcher(session: Mapping[str, Any]) -> Surroundings:
    requests = socket.socket(fileno=session["requests"])
    model_socket = os.open(os.devnull, os.O_PATH)  # becomes the keeper's, whenever the model is ready

    def call(service: str, count: int = 1) -> list[Channel]:
        pairs = [socket.socketpair() for _ in range(count)]
        socket.send_fds(requests, [service.encode()], [theirs.fileno() for _, theirs in pairs])
        for _, theirs in pairs:
            theirs.close()
        return [Channel(ours) for ours, _ in pairs]

    def model_states() -> Iterator[Mapping[str, Any]]:
        launcher, for_socket = call("model", 2)
        with contextlib.closing(launcher), contextlib.closing(for_socket):
            for status in launcher:
                if "error" in status:
                    raise ModelError(status["error"])
                if status["state"] == "ready":
                    for descriptor in socket.recv_fds(for_socket.connection, 16, 1)[1]:
                        os.dup2(descriptor, model_socket, inheritable=False)
                        os.close(descriptor)
                yield status

    def create_in_state(path: Path, content: bytes) -> int:
        with contextlib.closing(call("state file")[0]) as launcher:
            launcher.send(name=str(path.relative_to(session["state"])), text=content.decode())
            reply, descriptors, _, _ = socket.recv_fds(launcher.connection, 16, 1)
        if not descriptors:
            number = int(reply or errno.EPIPE)
            raise OSError(number, os.strerror(number))
        return descriptors[0]

    def open_workbench(grants: Sequence[str]) -> tuple[Channel, Channel]:
        shell, control = call("workbench", 2)
        with suppress(OSError):  # the first reply is then missing too
            control.send(grants=grants)
        return shell, control

    def one_reply(service: str) -> Mapping[str, Any]:
        with contextlib.closing(call(service)[0]) as launcher:
            return launcher.receive() or {}

    def ask(service: str, failure: type[OfaError], **request: object) -> Mapping[str, Any]:
        with contextlib.closing(call(service)[0]) as launcher:
            with suppress(OSError):  # a launcher with no descriptor left has closed its end
                launcher.send(**request)
            reply = launcher.receive() or {"error": "The launcher did not answer. Try again."}
        if "error" in reply:
            raise failure(reply["error"])
        return reply

    def call_history(*arguments: object) -> Any:
        return ask("history", ConfigError, arguments=arguments)["result"]

    def describe_jobs(job_id: str, wait_seconds: float) -> str:
        return str(ask("jobs", SlurmError, id=job_id, wait_seconds=wait_seconds)["text"])

    return Surroundings(
        model=session["model"],
        parameters=session["parameters"],
        model_socket=f"/proc/self/fd/{model_socket}",
        model_states=model_states,
        protected=session.get("protected", ()),
        folders={Path(path): writable for path, writable in session["folders"].items()},
        project=session["project"] and Path(session["project"]),
        installed=session.get("installed", ()),
        model_status=lambda: one_reply("model status"),
        open_workbench=open_workbench,
        notices=lambda: list(one_reply("notices").get("notices", ())),
        describe_jobs=describe_jobs if session.get("has_slurm") else None,
        job_ends=lambda: (message["text"] for message in call("job ends")[0]),
        create_in_state=create_in_state,
        call_history=call_history,
        covers_commands=session.get("covers_commands", False),
    )
