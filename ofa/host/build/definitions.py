"""Building from a definition file, and inspecting the result, through spython."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from spython.main import get_client

from ofa.host.build.cache import BuildCache


@contextlib.contextmanager
def _client(workshop: BuildCache, wrapper: Sequence[str] = ()) -> Iterator[Any]:
    """spython calls whatever `singularity` is on PATH, so for now that is the Apptainer we chose."""
    apptainer = workshop.context.apptainer()
    shim = workshop.cache / "shim/singularity"
    shim.parent.mkdir(exist_ok=True)
    variables = {"APPTAINER_TMPDIR": workshop.cache / "tmp", "APPTAINER_CACHEDIR": workshop.cache / "layers"}
    # A bind of the user's would be made in %post, too.
    unset = [f"-u{name}" for name in os.environ if name.startswith(("APPTAINER", "SINGULARITY"))]
    command = ["env", *unset, *(f"{name}={value}" for name, value in variables.items()), *wrapper, str(apptainer)]
    # One stream for a build: spython reads only stdout, and a full stderr pipe would hang it.
    shim.write_text(
        f'#!/bin/sh\n[ "$1" != build ] || exec 2>&1\n'
        f'cd {shlex.quote(str(workshop.cache))} && exec {shlex.join(command)} "$@"\n'
    )
    shim.chmod(0o755)
    path = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = f"{shim.parent}:{apptainer.parent}:{path}"
    try:
        yield get_client()
    finally:
        os.environ["PATH"] = path


def build_definition(
    workshop: BuildCache, recipe: Path | str, target: Path, arguments: Mapping[str, str], options: Sequence[str]
) -> None:
    """Everyone builds as one mapped user id, which takes neither root nor a subuid range."""
    options = [
        *options,
        "--ignore-fakeroot-command",
        *(f"--build-arg={key}={value}" for key, value in arguments.items()),
    ]
    if os.getuid():
        options += ["--fakeroot", "--ignore-subuid"]
    with _client(workshop, [] if os.getuid() else ["unshare", "--map-root-user"]) as client:
        _, lines = client.build(
            str(recipe), str(target), sudo=False, force=True, options=options, quiet=True, stream=True
        )
        with workshop.log.open("a") as log:
            try:
                log.writelines(lines)
            except subprocess.CalledProcessError:
                log.flush()
                raise workshop.failure("apptainer build") from None


def image_labels(workshop: BuildCache, image: Path) -> dict[str, str]:
    with _client(workshop) as client:
        return dict(client.inspect(str(image)).get("attributes", {}).get("labels", {}))
