"""ofa models: get a model, or list them."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ofa.cli.parser import Parser, positive
from ofa.common.errors import tell
from ofa.common.requests import ModelsRequest
from ofa.config.models import ModelName, installed_models, list_models, split_quantisation
from ofa.host.launcher import run_agent, writable_mount
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount


def add_arguments(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    pull = actions.add_parser("pull", help="get a named model")
    pull.add_argument("name", help="an Ollama name, hf:ORG/REPO, a GGUF file or a safetensors folder")
    actions.add_parser("list", help="list the installed ones, best first")
    setup = actions.add_parser("setup", help="get one that suits the hardware, unless one is installed")
    setup.add_argument("--memory-gb", type=positive, help="the memory to fit (default: detected)")


def make_request(arguments: argparse.Namespace) -> ModelsRequest:
    given = vars(arguments)
    return ModelsRequest(action=arguments.action, name=given.get("name", ""), memory_gb=given.get("memory_gb"))


def run(arguments: argparse.Namespace) -> int:
    context, request = Context(os.environ), make_request(arguments)
    if request.action == "list":
        return list_models(context.paths.models)
    mounts = []
    if request.action == "setup":
        from ofa.host.hardware import model_memory_gb

        if reason := _why_no_model_is_needed(context):
            tell(reason)
            return 0
        request = request.replace(memory_gb=request.memory_gb or model_memory_gb(context))
    elif os.path.exists(source := split_quantisation(request.name)[0]):
        given = Path(os.path.abspath(source))
        # A Hugging Face cache holds links to files elsewhere, so each file is bound by itself.
        files = [file for file in given.iterdir() if file.is_file()] if given.is_dir() else [given]
        request = request.replace(name=f"{given}{request.name.removeprefix(source)}")
        mounts = [Mount(file.resolve(), file) for file in files]
    return run_agent(context, request, [*mounts, writable_mount(context.paths.models, "OLLAMA_MODELS")])


def _why_no_model_is_needed(context: Context) -> str:
    settings = context.settings.model
    if settings.endpoint:
        return f"No model is needed here, since {settings.endpoint} serves it."
    installed = installed_models(context.paths.models)
    if settings.default:
        installed = [name for name in installed if name == str(ModelName.parse(settings.default))]
    return f"{installed[0]} is installed. `ofa models pull NAME` gets another." if installed else ""
