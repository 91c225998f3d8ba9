"""ofa install: an image, the launcher from inside it, a site file and a modulefile."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path

from ofa.errors import ConfigError, SandboxError, tell
from ofa.sandbox.apptainer import apptainer_environment, exec_command, explain_failure
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount


def install(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    prefix = arguments.prefix.resolve()
    install_image(context, arguments.image.resolve() if arguments.image else context.image(), prefix)
    tell(
        f"Installed. Get a model with `{prefix}/bin/ofa models setup`. "
        f"Users type `module use {prefix}/modulefiles && module load assistant`."
    )
    if "MODULESHOME" in os.environ and context.settings.sandbox.software != "host":
        folders = os.environ.get("MODULEPATH", "").split(":")
        tops = {"/" + folder.split("/")[1] for folder in folders if folder.startswith("/")}
        trees = sorted(tops - {"/usr", "/etc", "/opt", f"/{''.join(context.paths.home.parts[1:2])}"})
        tell(
            "This site has environment modules. For `module load` and MPI in the sandbox, put this under "
            f'[sandbox] in {prefix}/site.toml:\n  software = "host"\n'
            f"  read_only = {json.dumps(trees)}  # narrow these to the folders that hold software"
        )
    return 0


def install_image(context: Context, image: Path, prefix: Path) -> None:
    if not image.is_file():
        raise ConfigError(f"There is no image at {image}. Name one with --image.")
    apptainer = context.apptainer()
    (prefix / "libexec").mkdir(parents=True, exist_ok=True)
    command = exec_command(apptainer, image, [Mount.in_place(prefix, writable=True)], network=True)
    result = subprocess.run(
        [*command, "-m", "ofa", "unpack", str(prefix)],
        env=apptainer_environment(apptainer, context.environ),
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        raise SandboxError(f"Could not unpack {image}: {explain_failure(result.stderr)}")
    link = prefix / "libexec/apptainer"
    link.unlink(missing_ok=True)
    link.symlink_to(apptainer)
    if image != prefix / "ofa.sif":
        partial = prefix / ".ofa.sif.partial"  # running chats keep the old file
        shutil.copyfile(image, partial)
        partial.chmod(0o755)
        partial.replace(prefix / "ofa.sif")
