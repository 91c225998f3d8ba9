"""`ofa` with no command: a chat, one task, the server, or private collections."""

from __future__ import annotations

import argparse
import os

from ofa import __version__
from ofa.cli.parser import Parser, path, port
from ofa.cli.registry import command_names, summary
from ofa.common.errors import ConfigError
from ofa.common.requests import (
    THINKING_LEVELS,
    ChatRequest,
    ListModesRequest,
    ModelsRequest,
    PrivateRequest,
    Request,
    ServeRequest,
)

_NAMED_AS_THEIR_FLAGS = ("code", "hpc", "openfoam", "amrex", "marbles", "quantum-computing", "vasp")
MODES = {**{name: name for name in _NAMED_AS_THEIR_FLAGS}, "rhel9_reframe": "reframe"}  # by flag
APPROVAL_MODES = ("read-only", "ask", "auto", "all")


class _ChatParser(Parser):
    def format_help(self) -> str:
        commands = "".join(f"  ofa {name:8} {summary(name)}\n" for name in command_names())
        return f"{super().format_help()}\nother commands:\n{commands}"


def make_parser() -> Parser:
    parser = _ChatParser(prog="ofa", description="An AI assistant for Slurm clusters. It sees only the current folder.")
    add_arguments(parser)
    return parser


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("question", nargs="*", help="one task, then exit; piped input joins it (default: chat)")
    add("--mode", default="code", metavar="NAME", help="a mode of the image or the site (default: code)")
    for flag, mode in MODES.items():
        add(f"--{flag}", dest="mode", action="store_const", const=mode, help=f"the same as --mode {mode}")
    add("--list-modes", action="store_true", help="list the modes, the site's own included")
    add("--resume", nargs="?", const="", metavar="ID", help="go on with the project's latest chat, or with that one")
    add("--model", metavar="ID", help="the model to use")
    add("--think", choices=THINKING_LEVELS, default="", help="how much the model thinks (default: its own way)")
    add("--list-models", action="store_true", help="list the installed models")
    add("--approve", choices=APPROVAL_MODES, default="ask", help="what needs no asking (default: ask)")
    add("--no-rag", action="store_true", help="do not add documentation to questions")
    add("--no-checks", action="store_true", help="do not verify the files that the model writes")
    add("--local", action="store_true", help="run the model here, without an allocation")
    add("--json", action="store_true", help="print a task's events as JSON Lines")
    add("--trial", action="store_true", help=argparse.SUPPRESS)  # for eval: no memory, and jobs need no asking
    add("--tool-trial", action="store_true", help=argparse.SUPPRESS)  # for doctor
    case = parser.add_argument_group("OpenFOAM cases").add_argument
    case("--save", type=path, metavar="DIR", help="write the case into this new or empty folder")
    case("--fast", action="store_true", help="write it in one pass, without a plan")
    private = parser.add_argument_group("your own documents, which every mode then searches")
    one_of = private.add_mutually_exclusive_group().add_argument
    one_of("--add-private", type=path, metavar="DIR", help="index a folder, or refresh it")
    one_of("--list-private", action="store_true", help="list your private collections")
    one_of("--forget-private", metavar="NAME", help="remove one from the index, or all")
    private.add_argument("--private-name", metavar="NAME", help="its name (default: the folder's)")
    private.add_argument(
        "--private-ocr", choices=("auto", "force", "off"), help="read PDF pages as images (default: auto)"
    )
    server = parser.add_argument_group("an OpenAI-compatible server").add_argument
    server("--serve", action="store_true", help="serve each mode as a model")
    server("--serve-port", type=port, metavar="N", help="default: one that is stable for you")
    server("--serve-local-port", type=port, metavar="N", help="the laptop's end of the printed tunnel")
    server("--serve-host", metavar="ADDR", help="the address to listen on (default: loopback)")
    server("--serve-api-key-file", type=path, metavar="PATH", help="default: $OFA_SCRATCH/.ofa_api_key")
    server("--serve-no-auth", action="store_true", help="need no key, and answer only your own processes")
    server("--serve-quiet", action="store_true", help="print no line for each request")
    server("--serve-enable-tools", action="store_true", help="pass clients' tools to the model")
    add("--version", action="version", version=f"ofa {__version__}")


def make_request(arguments: argparse.Namespace) -> Request:
    private, serve = _private_request(arguments), _serve_request(arguments)
    if private and (serve or arguments.list_models or arguments.list_modes):
        raise ConfigError("Flags for private collections go with neither --serve nor a listing. Run each by itself.")
    if arguments.list_modes:
        return ListModesRequest()
    if arguments.list_models:
        return ModelsRequest(action="list")
    return private or serve or _chat_request(arguments)


def run(arguments: argparse.Namespace) -> int:
    """Import only what this request needs, so that the prompt comes up quickly."""
    request = make_request(arguments)
    if isinstance(request, ChatRequest):
        from ofa.host.chat import launch_chat

        return launch_chat(request)
    if isinstance(request, ServeRequest):
        from ofa.host.serve import launch_api_server

        return launch_api_server(request)
    if isinstance(request, PrivateRequest):
        from ofa.host.private import launch_private_indexing

        return launch_private_indexing(request)
    from ofa.config.models import list_models
    from ofa.host.launcher import run_agent
    from ofa.sandbox.context import Context

    context = Context(os.environ)
    return list_models(context.paths.models) if isinstance(request, ModelsRequest) else run_agent(context, request)


def _chat_request(arguments: argparse.Namespace) -> ChatRequest:
    return ChatRequest(
        question=arguments.question,
        mode=arguments.mode,
        resume=arguments.resume,
        model=arguments.model,
        think=arguments.think,
        approve=arguments.approve,
        retrieves=not arguments.no_rag,
        runs_checks=not arguments.no_checks,
        is_local=arguments.local,
        as_json=arguments.json,
        save_to=arguments.save,
        is_fast=arguments.fast,
        is_trial=arguments.trial,
        is_tool_trial=arguments.tool_trial,
    )


def _private_request(arguments: argparse.Namespace) -> PrivateRequest | None:
    if not arguments.add_private and (arguments.private_name or arguments.private_ocr):
        raise ConfigError("--private-name and --private-ocr go with --add-private DIR.")
    if not (arguments.add_private or arguments.list_private or arguments.forget_private is not None):
        return None
    if arguments.question:
        raise ConfigError(f"{arguments.question[0]!r} is left over. Give one folder or name, and ask afterwards.")
    return PrivateRequest(
        add=arguments.add_private,
        forget=arguments.forget_private,
        name=arguments.private_name,
        ocr=arguments.private_ocr or "auto",
        model=arguments.model,
        is_local=arguments.local,
    )


def _serve_request(arguments: argparse.Namespace) -> ServeRequest | None:
    if not arguments.serve:
        for name in (name for name, value in vars(arguments).items() if name.startswith("serve_") and value):
            raise ConfigError(f"--{name.replace('_', '-')} goes with --serve.")
        return None
    if arguments.question:
        raise ConfigError(f"{arguments.question[0]!r} is left over. --serve takes its questions over HTTP.")
    return ServeRequest(
        model=arguments.model,
        think=arguments.think,
        retrieves=not arguments.no_rag,
        is_local=arguments.local,
        host=arguments.serve_host,
        port=arguments.serve_port,
        local_port=arguments.serve_local_port,
        key_file=arguments.serve_api_key_file,
        needs_key=not arguments.serve_no_auth,
        is_quiet=arguments.serve_quiet,
        enables_tools=arguments.serve_enable_tools,
    )
