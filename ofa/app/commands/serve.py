"""ofa --serve and ofa mcp, in the image: with what the launcher hands over, or with no launcher."""

from __future__ import annotations

import argparse
import functools
import os
import signal
import socket
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ofa.agent.prompt.system import memory_prompt, server_system_prompt
from ofa.app.launcher_client import Surroundings, from_launcher
from ofa.app.library import open_library, tell_if_sent
from ofa.common.errors import ConfigError, ModelError, OfaError, tell
from ofa.common.ipc import in_background
from ofa.common.once import once
from ofa.common.progress import describe
from ofa.config.models import DEMO_MODEL, DEMO_WARNING
from ofa.config.modes import load_mode
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.settings import Settings, load_settings
from ofa.listener.ports import AuthPolicy, Serve, serve_api, serve_mcp
from ofa.listener.registry import ending_signals
from ofa.model.ollama.backend import OllamaBackend
from ofa.model.openai.backend import EndpointBackend, open_endpoint
from ofa.model.thinking_level import ThinkingChoice

if TYPE_CHECKING:
    from ofa.serve.prompts import ServedMode

_RESULTS_KEPT = 256  # for each mode: a client sends its earlier questions again with every new one


def serve(arguments: argparse.Namespace) -> int:
    paths = Paths.find(os.environ)
    settings = load_settings(paths, os.environ)
    session = getattr(arguments, "session", None)
    if session:
        outside = from_launcher(session)
    else:
        from ofa.app.standalone import without_launcher

        _require_visible_scratch(paths)
        outside = without_launcher(paths, settings, arguments.model, read_only=True)
    model = _Model(outside, settings, ThinkingChoice(arguments.think))
    is_lent = bool(session and "handover" in session)
    if is_lent:
        _hide_private_index()
    elif not arguments.no_rag:
        tell_if_sent(paths, settings.model.endpoint)
    memory = str if is_lent else functools.partial(memory_prompt, paths)
    personas = _personas(paths, settings, memory, retrieve=not arguments.no_rag, with_bare=is_lent)

    def make_server() -> Serve:
        from ofa.serve.app import api_routes, run

        library = once(functools.partial(open_library, None))
        routes = api_routes(personas, model.backend, arguments.serve_enable_tools, library, model.facts)
        return functools.partial(run, routes, library, quiet=arguments.serve_quiet)

    def run_server(listener: socket.socket, door: AuthPolicy) -> int:
        in_background(_reporting_failure, model.load)
        in_background(_reporting_failure, personas["ofa-code"].library)
        return make_server()(listener, door)

    if not session:
        return serve_api(arguments, paths, settings, _ending_by_signal(run_server))
    if not is_lent:
        return run_server(socket.socket(fileno=session["listener"]), AuthPolicy(*session["door"]))
    server = once(make_server)
    in_background(server)
    model.load()
    model.say = lambda _: None  # the terminal is the other agent's from here on
    launcher = socket.socket(fileno=session["handover"])
    launcher.send(b"%d" % model.backend.window())
    listeners = socket.recv_fds(launcher, 16, 1)[1]
    return server()(socket.socket(fileno=listeners[0]), AuthPolicy(*session["door"])) if listeners else 0


def mcp(arguments: argparse.Namespace) -> int:
    from ofa.serve.app import run
    from ofa.serve.docs_mcp import docs_server

    if not arguments.http and (arguments.host or arguments.port):
        raise ConfigError("--host and --port go with --http.")
    if arguments.public:
        _hide_private_index()
    library = once(functools.partial(open_library, None))
    in_background(_reporting_failure, library)
    if not arguments.http:
        docs_server(library).run()
        return 0
    run_server = functools.partial(run, [], library, quiet=False)
    if session := getattr(arguments, "session", None):
        return run_server(socket.socket(fileno=session["listener"]), AuthPolicy(*session["door"]))
    paths = Paths.find(os.environ)
    return serve_mcp(arguments, paths, load_settings(paths, os.environ), run_server)


class _Model:
    """The back end, and the lines that tell where the model is."""

    def __init__(self, outside: Surroundings, settings: Settings, thinking: ThinkingChoice) -> None:
        self.say: Callable[[str], None] = tell
        self._outside = outside
        self._endpoint = settings.model.endpoint
        self._last_state = ""
        self.facts: dict[str, object] = {}  # for the model list, which must never wait for an allocation
        self.backend = (
            open_endpoint(settings.model, outside.model, outside.parameters, thinking, self._notify)
            if self._endpoint
            else OllamaBackend(outside.model_socket, self._acquire, outside.model, outside.parameters, thinking)
        )

    def load(self) -> None:
        try:
            self._load()
            window, longest = self.backend.window(), int(self._outside.parameters.get("num_predict", -1))
            reply = min(longest if longest > 0 else window, window // 4)
            limits = {"max_input_tokens": window - reply, "max_output_tokens": reply}
            self.facts.update(limits, base_model=self._outside.model, images=self.backend.sees_images())
        except OfaError as error:
            self.facts["failure"] = str(error)
            raise

    def _load(self) -> None:
        name = self._outside.model
        if name == DEMO_MODEL:
            self.say(DEMO_WARNING)
        if isinstance(self.backend, EndpointBackend):
            self.say(f"Requests go to {name} at {self._endpoint}.")
        else:
            self.backend.load(self._notify)
            self.say(f"{name} is loaded.")

    def _notify(self, text: str) -> None:
        self.say(text)

    def _acquire(self) -> Mapping[str, Any]:
        for status in self._outside.model_states():
            state = describe({**status, "end": None})
            if state != self._last_state:
                self._last_state = state
                self.say(state)
            if status["state"] == "ready":
                return status
        raise ModelError("The launcher has gone. Start ofa again.")


def _personas(
    paths: Paths, settings: Settings, memory: Callable[[], str], retrieve: bool, with_bare: bool
) -> dict[str, ServedMode]:
    from ofa.serve.prompts import ServedMode

    layers = [IMAGE_ROOT, paths.root]
    personas = {}
    libraries = functools.cache(lambda names: once(lambda: open_library(names, results_kept=_RESULTS_KEPT)))
    for name in sorted({path.stem for layer in layers for path in (layer / "prompts/modes").glob("*.toml")}):
        mode = load_mode(name, layers)
        library = libraries(mode.collections) if retrieve and mode.collections else None
        personas[f"ofa-{name}"] = ServedMode(server_system_prompt(mode, layers, settings), memory, library)
    if with_bare:  # for an agent that brings its own rules
        personas["ofa-bare"] = ServedMode("", str, None)
    return personas


def _reporting_failure(load: Callable[[], object] | None) -> None:
    """The server stays up, and the next request tries again."""
    try:
        if load:
            load()
    except OfaError as error:
        tell(str(error))


def _hide_private_index() -> None:
    """The launcher does not even bind it, but `apptainer run` binds all of the home folder."""
    os.environ["OFA_PRIVATE_VECTORDB"] = "/nowhere"


def _require_visible_scratch(paths: Paths) -> None:
    if not os.access(next(folder for folder in (paths.scratch, *paths.scratch.parents) if folder.exists()), os.W_OK):
        raise ConfigError(
            f"The key and the port go in {paths.scratch}, which cannot be written from here. "
            f"Run: apptainer run -B {paths.scratch} {paths.image} --serve"
        )


def _ending_by_signal(serve: Serve) -> Serve:
    """So that the port's file is removed and the model's worker is ended."""

    def wrapped(listener: socket.socket, door: AuthPolicy) -> int:
        for number in ending_signals():
            signal.signal(number, signal.default_int_handler)
        try:
            return serve(listener, door)
        except KeyboardInterrupt:
            return 130

    return wrapped
