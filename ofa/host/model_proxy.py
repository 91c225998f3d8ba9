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
from ofa.common.protocol import AuthPolicy, Command, ServerSocket, StartAgent
from ofa.common.requests import ServeRequest
from ofa.host.launcher import refuse_visible_private_index, select_model, start_agent
from ofa.host.rpc_server import RpcServer
from ofa.sandbox.apptainer import has_network_namespaces
from ofa.sandbox.context import Context

# The port is known only once the command is about to start.
_WITH_URLS = 'export OPENAI_BASE_URL="$OFA_BYOK_URL/v1" OFA_MCP_URL="$OFA_BYOK_URL/mcp"; exec "$@"'
# Each would wait for a network that is not there.
_OFFLINE = ("OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_LSP_DOWNLOAD", "OPENCODE_DISABLE_DEFAULT_PLUGINS")


class ModelProxy(NamedTuple):
    """A server that is waiting for the socket on which it is to listen."""

    key: str
    window: int  # the model's context, in tokens
    server: socket.socket

    def with_model(self, command: Command) -> Command:
        """Return the command with the variables through which other agents find a model."""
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
        argv = ["/bin/bash", "-c", _WITH_URLS, "ofa", *command.argv]
        return command.replace(argv=argv, environment=environment, relayed=["OFA_BYOK_URL"])

    def send_listener(self, listener: socket.socket) -> None:
        """Give the server a socket on the workbench's own loopback, so that there is no port on the host."""
        with listener:
            socket.send_fds(self.server, [b"listener"], [listener.fileno()])


@contextlib.contextmanager
def open_model_proxy(context: Context, asked: str | None) -> Iterator[ModelProxy]:
    """Wait until the model is loaded, since another agent cannot show the queue and would time out."""
    if not has_network_namespaces() and context.settings.sandbox.network != "host":
        raise SandboxError(
            "This node forbids network namespaces, so the workbench has no loopback of its own for the model. "
            'Use another node, or set sandbox.network = "host", which gives it the whole network.'
        )
    refuse_visible_private_index(context)
    model = select_model(context, asked)
    auth = AuthPolicy(key=f"ofa-{secrets.token_urlsafe(32)}", admits="key")
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    start = StartAgent(
        request=ServeRequest(is_quiet=True, enables_tools=True),
        model=model,
        server=ServerSocket(socket_fd=theirs.detach(), auth=auth, is_for_workbench=True),
    )
    with ours, open(os.devnull, "r+b") as null:
        streams = (null.fileno(), null.fileno(), 2)
        server = start_agent(context, start, [], RpcServer(context, is_local=False), streams, sees_private_index=False)
        with contextlib.closing(server), contextlib.ExitStack() as ending:
            ending.callback(server.signal, signal.SIGHUP)  # or it takes the closed lifeline for a killed launcher
            window = ours.recv(32)
            if not window:
                raise ModelError("The command was not started, since it would have no model.")
            yield ModelProxy(auth.key, int(window), ours)
