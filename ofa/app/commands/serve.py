"""ofa --serve, in the image: with what the launcher hands over, or with no launcher."""

from __future__ import annotations

import functools
import os
import signal
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from ofa.agent.prompt.system import memory_prompt, server_system_prompt
from ofa.app.launcher_client import LauncherClient
from ofa.app.library import hide_private_index, open_library, warn_if_private_text_is_sent
from ofa.checks.registry import check_names
from ofa.common.errors import ConfigError, OfaError, report_failure, tell
from ofa.common.ipc import in_background
from ofa.common.once import once
from ofa.common.protocol import AuthPolicy, ModelStatus, ServerSocket
from ofa.common.requests import ServeRequest
from ofa.config.models import DEMO_MODEL, DEMO_WARNING
from ofa.config.modes import load_mode, mode_files
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.settings import Settings, load_settings
from ofa.listener.ports import Serve, serve_api
from ofa.listener.registry import ending_signals
from ofa.model.connection import ModelConnection
from ofa.model.factory import open_backend
from ofa.model.thinking_level import ThinkingChoice

if TYPE_CHECKING:
    from ofa.serve.prompts import ServedMode

_RESULTS_KEPT = 256  # for each mode: a client sends its earlier questions again with every new one


def run(request: ServeRequest, launcher: LauncherClient | None) -> int:
    paths = Paths.find(os.environ)
    settings = load_settings(paths, os.environ)
    if launcher:
        connection = launcher.model()
    else:
        from ofa.app.standalone import standalone_model

        _require_visible_scratch(paths)
        connection = standalone_model(paths, settings, request.model)
    model = _ServedModel(connection, settings, ThinkingChoice(request.think))
    given = launcher.server if launcher else None
    is_for_workbench = bool(given and given.is_for_workbench)
    if is_for_workbench:
        hide_private_index()
    elif request.retrieves:
        warn_if_private_text_is_sent(paths, settings.model.endpoint)
    memory = str if is_for_workbench else functools.partial(memory_prompt, paths)
    personas = _personas(paths, settings, memory, retrieve=request.retrieves, with_bare=is_for_workbench)

    def make_server() -> Callable[[socket.socket, AuthPolicy], int]:
        from ofa.serve import app

        library = once(functools.partial(open_library, None))
        routes = app.api_routes(personas, model.backend, request.enables_tools, library, model.facts)
        return functools.partial(app.run, routes, library, quiet=request.is_quiet)

    def run_server(server: ServerSocket) -> int:
        # If one of these fails, the server stays up and the next request tries again.
        for load in filter(None, (model.load, personas["ofa-code"].library)):
            in_background(report_failure, load)
        return make_server()(socket.socket(fileno=server.socket_fd), server.auth)

    if given is None:
        return serve_api(request, paths, settings, _ending_by_signal(run_server))
    if not is_for_workbench:
        return run_server(given)
    # `ofa exec --with-model`: load the model, report its context size, and get the socket to listen on.
    prepared_server = once(make_server)
    in_background(prepared_server)
    model.load()
    model.say = lambda _: None  # the terminal is the other agent's from here on
    to_launcher = socket.socket(fileno=given.socket_fd)
    to_launcher.send(b"%d" % model.backend.window())
    listeners = socket.recv_fds(to_launcher, 16, 1)[1]
    return prepared_server()(socket.socket(fileno=listeners[0]), given.auth) if listeners else 0


class _ServedModel:
    """The back end, and the lines that tell the user where the model is."""

    def __init__(self, connection: ModelConnection, settings: Settings, thinking: ThinkingChoice) -> None:
        self.say: Callable[[str], None] = tell
        self._connection = connection
        self._endpoint = settings.model.endpoint
        self._last_state = ""
        self.facts: dict[str, object] = {}  # for the model list, which must never wait for an allocation
        self.backend = open_backend(connection, settings.model, thinking, self._notify, self._show_status)

    def load(self) -> None:
        try:
            self._load()
            window, longest = self.backend.window(), int(self._connection.parameters.get("num_predict", -1))
            reply = min(longest if longest > 0 else window, window // 4)
            limits = {"max_input_tokens": window - reply, "max_output_tokens": reply}
            self.facts.update(limits, base_model=self._connection.name, images=self.backend.sees_images())
        except OfaError as error:
            self.facts["failure"] = str(error)
            raise

    def _load(self) -> None:
        name = self._connection.name
        if name == DEMO_MODEL:
            self.say(DEMO_WARNING)
        if self._endpoint:
            self.say(f"Requests go to {name} at {self._endpoint}.")
        else:
            self.backend.load(self._notify)
            self.say(f"{name} is loaded.")

    def _notify(self, text: str) -> None:
        self.say(text)

    def _show_status(self, status: ModelStatus) -> None:
        state = status.replace(end=None).describe()  # without the minutes left, which would make each line new
        if state != self._last_state:
            self._last_state = state
            self.say(state)


def _personas(
    paths: Paths, settings: Settings, memory: Callable[[], str], retrieve: bool, with_bare: bool
) -> dict[str, ServedMode]:
    from ofa.serve.prompts import ServedMode

    layers = [IMAGE_ROOT, paths.root]
    personas = {}
    libraries = functools.cache(lambda names: once(lambda: open_library(names, results_kept=_RESULTS_KEPT)))
    for name in sorted(mode_files(layers)):
        mode = load_mode(name, layers, check_names())
        library = libraries(mode.collections) if retrieve and mode.collections else None
        personas[f"ofa-{name}"] = ServedMode(server_system_prompt(mode, layers, settings), memory, library)
    if with_bare:  # for an agent that brings its own rules
        personas["ofa-bare"] = ServedMode("", str, None)
    return personas


def _require_visible_scratch(paths: Paths) -> None:
    if not os.access(next(folder for folder in (paths.scratch, *paths.scratch.parents) if folder.exists()), os.W_OK):
        raise ConfigError(
            f"The key and the port go in {paths.scratch}, which cannot be written from here. "
            f"Run: apptainer run -B {paths.scratch} {paths.image} --serve"
        )


def _ending_by_signal(serve: Serve) -> Serve:
    """Make SIGTERM and SIGHUP end the server in order, so that the port's file and the model's worker go too."""

    def wrapped(server: ServerSocket) -> int:
        for number in ending_signals():
            signal.signal(number, signal.default_int_handler)
        try:
            return serve(server)
        except KeyboardInterrupt:
            return 130

    return wrapped
