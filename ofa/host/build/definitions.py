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

from ofa.host.build.cache import BuildCache, BuildError
from ofa.sandbox.apptainer import apptainer_environment
from ofa.sandbox.context import Context
from ofa.sandbox.runtime import ask_runtime

_OLDEST_BUILDER = (1, 2)  # with --build-arg
_OLDEST_WITH_MKSQUASHFS_ARGS = (1, 4)
# gzip's default level takes several times as long, for an image that is a tenth smaller and starts no sooner.
_MKSQUASHFS_ARGS = {"gzip": "-comp gzip -Xcompression-level 1", "lz4": "-comp lz4", "zstd": "-comp zstd"}


def packing_options(context: Context, compression: str) -> list[str]:
    """Return the options of `apptainer build` for a compression, or raise BuildError if this runtime cannot build."""
    program = context.apptainer()
    runtime = ask_runtime(program, apptainer_environment(program, context.environ))
    fix = "Set OFA_APPTAINER to one, or build elsewhere and copy the SIF."
    # SingularityCE has neither --ignore-subuid nor --ignore-fakeroot-command.
    if not runtime.is_apptainer or runtime.version < _OLDEST_BUILDER:
        raise BuildError(f"{program} cannot build the image, which takes Apptainer 1.2 or later. {fix}")
    if runtime.version >= _OLDEST_WITH_MKSQUASHFS_ARGS:
        return [f"--mksquashfs-args={_MKSQUASHFS_ARGS[compression]}"]
    if compression != "gzip":
        raise BuildError(f"--compression {compression} takes Apptainer 1.4 or later. {fix}")
    return []


@contextlib.contextmanager
def _spython_client(cache: BuildCache, wrapper: Sequence[str] = ()) -> Iterator[Any]:
    """Yield a spython client that runs the Apptainer which ofa chose.

    spython calls whatever `singularity` is on PATH, so a script of that name is put first on PATH meanwhile.
    """
    apptainer = cache.context.apptainer()
    shim = cache.folder / "shim/singularity"
    shim.parent.mkdir(exist_ok=True)
    variables = {"APPTAINER_TMPDIR": cache.folder / "tmp", "APPTAINER_CACHEDIR": cache.folder / "layers"}
    # Otherwise the user's own binds would also be mounted during %post.
    unset = [f"-u{name}" for name in os.environ if name.startswith(("APPTAINER", "SINGULARITY"))]
    command = ["env", *unset, *(f"{name}={value}" for name, value in variables.items()), *wrapper, str(apptainer)]
    # A build's stderr goes to stdout, since spython reads only stdout and a full stderr pipe would hang it.
    shim.write_text(
        f'#!/bin/sh\n[ "$1" != build ] || exec 2>&1\n'
        f'cd {shlex.quote(str(cache.folder))} && exec {shlex.join(command)} "$@"\n'
    )
    shim.chmod(0o755)
    path = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = f"{shim.parent}:{apptainer.parent}:{path}"
    try:
        yield get_client()
    finally:
        os.environ["PATH"] = path


def build_definition(
    cache: BuildCache, recipe: Path | str, target: Path, arguments: Mapping[str, str], options: Sequence[str]
) -> None:
    """Run `apptainer build` as a single mapped user id, which takes neither root nor a subuid range."""
    options = [
        *options,
        "--ignore-fakeroot-command",
        *(f"--build-arg={key}={value}" for key, value in arguments.items()),
    ]
    if os.getuid():
        options += ["--fakeroot", "--ignore-subuid"]
    with _spython_client(cache, [] if os.getuid() else ["unshare", "--map-root-user"]) as client:
        _, lines = client.build(
            str(recipe), str(target), sudo=False, force=True, options=options, quiet=True, stream=True
        )
        with cache.log_file.open("a") as log_file:
            try:
                log_file.writelines(lines)
            except subprocess.CalledProcessError:
                log_file.flush()
                raise cache.error_from_log("apptainer build") from None


def image_labels(cache: BuildCache, image: Path) -> dict[str, str]:
    with _spython_client(cache) as client:
        return dict(client.inspect(str(image)).get("attributes", {}).get("labels", {}))
