"""ofa exec --with-model: a server of its own for another agent, on the workbench's loopback."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import signal
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import ModelError, SandboxError
from ofa.host.launcher import refuse_visible_private_index, start_agent
from ofa.host.model_access import model_access
from ofa.listener.ports import AuthPolicy
from ofa.sandbox.apptainer import has_network_namespaces
from ofa.sandbox.context import Context
from ofa.sandbox.workbench import Command

_SERVER = ("--serve", "--serve-quiet", "--serve-enable-tools")
# The port is known only once the command is about to start.
_WITH_URLS = 'export OPENAI_BASE_URL="$OFA_BYOK_URL/v1" OFA_MCP_URL="$OFA_BYOK_URL/mcp"; exec "$@"'
# Each would wait for a network that is not there.
_OFFLINE = ("OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_LSP_DOWNLOAD", "OPENCODE_DISABLE_DEFAULT_PLUGINS")


class ModelProxy(NamedTuple):
    key: str
    window: int
    server: socket.socket

    def offered_to(self, command: Command) -> Command:
        opencode = json.loads(Path(__file__).with_name("opencode.json").read_text())
        for model in opencode["provider"]["ofa"]["models"].values():
            model["limit"] = {"context": self.window, "output": self.window // 4}
        environment = {
            **command.environment,
            "OFA_BYOK_URL": "http://127.0.0.1:0",
            "OFA_BYOK_TOKEN": self.key,
            "OPENAI_API_KEY": self.key,
            "OPENCODE_CONFIG_CONTENT": json.dumps(opencode),
            **dict.fromkeys(_OFFLINE, "1"),
        }
        words = ["/bin/bash", "-c", _WITH_URLS, "ofa", *command.words]
        return command._replace(words=words, environment=environment, relayed=["OFA_BYOK_URL"])

    def hand_over(self, listener: socket.socket) -> None:
        """The server accepts on the workbench's own socket, so there is no port on the host."""
        with listener:
            socket.send_fds(self.server, [b"listener"], [listener.fileno()])


@contextlib.contextmanager
def lend_model(context: Context, asked: str | None) -> Iterator[ModelProxy]:
    """Waits until the model is loaded, since another agent cannot show the queue and would time out."""
    if not has_network_namespaces() and context.settings.sandbox.network != "host":
        raise SandboxError(
            "This node forbids network namespaces, so the workbench has no loopback of its own for the model. "
            'Use another node, or set sandbox.network = "host", which gives it the whole network.'
        )
    refuse_visible_private_index(context)
    model = model_access(context, asked, local=False)
    door = AuthPolicy(f"ofa-{secrets.token_urlsafe(32)}", "key", [])
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    session = {**model.session, "handover": theirs.fileno(), "door": door}
    with ours, open(os.devnull, "r+b") as nothing:
        streams = (nothing.fileno(), nothing.fileno(), 2)
        shared = [theirs, model.requests]
        server = start_agent(context, _SERVER, [], session, shared, streams, private=False, keep_terminal=False)
        with contextlib.closing(server), contextlib.ExitStack() as ending:
            ending.callback(server.signal, signal.SIGHUP)  # or it takes the closed lifeline for a killed launcher
            window = ours.recv(32)
            if not window:
                raise ModelError("The command was not started, since it would have no model.")
            yield ModelProxy(door.key, int(window), ours)
