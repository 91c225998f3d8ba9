"""ofa models, on the host: what the download or the import gets to see."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ofa.common.errors import tell
from ofa.config.models import ModelName, installed_models, list_models, split_quantisation
from ofa.host.launcher import run_agent, writable_mount
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount


def models(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    if arguments.action == "list":
        return list_models(context.paths.models)
    argv, mounts = list(arguments.argv), []
    if arguments.action == "setup":
        from ofa.host.hardware import model_memory_gb

        if reason := _needs_none(context):
            tell(reason)
            return 0
        argv.append(f"--memory-gb={arguments.memory_gb or model_memory_gb(context)}")
    elif os.path.exists(source := split_quantisation(arguments.name)[0]):
        given = Path(os.path.abspath(source))
        # A Hugging Face cache holds links to files elsewhere, so each file is bound by itself.
        files = [path for path in given.iterdir() if path.is_file()] if given.is_dir() else [given]
        argv = ["models", "pull", f"{given}{arguments.name.removeprefix(source)}"]
        mounts = [Mount(path.resolve(), path) for path in files]
    return run_agent(context, argv, [*mounts, writable_mount(context.paths.models, "OLLAMA_MODELS")])


def _needs_none(context: Context) -> str:
    settings = context.settings.model
    if settings.endpoint:
        return f"No model is needed here, since {settings.endpoint} serves it."
    installed = installed_models(context.paths.models)
    if settings.default:
        installed = [name for name in installed if name == str(ModelName.parse(settings.default))]
    return f"{installed[0]} is installed. `ofa models pull NAME` gets another." if installed else ""
