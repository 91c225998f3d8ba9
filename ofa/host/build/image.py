"""ofa build: the stages in order, then the image, then its launcher."""

from __future__ import annotations

import argparse
import fcntl
import os
import shutil
from pathlib import Path

from ofa import __version__
from ofa.config.checkouts import fetch_git_sources
from ofa.config.collections import Collections, load_collections
from ofa.config.paths import IMAGE_ROOT
from ofa.errors import tell
from ofa.host.build import ollama
from ofa.host.build.base import build_base
from ofa.host.build.definitions import build_definition, image_labels
from ofa.host.build.workshop import BuildError, Workshop, digest
from ofa.host.hardware import cluster_gpu, local_gpu
from ofa.host.install import install_image
from ofa.sandbox.apptainer import exec_command
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount

_PYTHON = "3.12"
_PACKAGES = f"lib/python{_PYTHON}/site-packages"
_BAKED = ("ofa", "prompts", "modulefiles", "client", "AGENTS.md", "site.toml", "collections.toml")
_UNUSED = (
    "include",
    "share",
    "man",
    "conda-meta",
    "compiler_compat",
    "*-conda*",
    "lib/terminfo",
    "lib/*.a",
    "lib/*tcl*",
    "lib/*tk*",
    "lib/tdbc*",
)


def build(arguments: argparse.Namespace) -> int:
    source, output = arguments.source.resolve(), arguments.output.resolve()
    if not (source / "container/ofa.def").is_file():
        raise BuildError(f"{source} is not a checkout of ofa. Run this in one, or name it with --source.")
    os.umask(0o022)
    # The build runs the checkout's own scripts, so nothing is gained by distrusting the current folder.
    context = Context({**os.environ, "APPTAINER_BIND": "", "SINGULARITY_BIND": ""}, folder=Path("/"))
    workshop = Workshop(context, source, output / "cache")
    with (workshop.cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        gpu = _chosen_gpu(context, arguments.gpu)
        _make_stages(workshop, gpu, arguments.base)
        _make_image(workshop, gpu, arguments.compression, output)
    return 0


def _chosen_gpu(context: Context, asked: str) -> str:
    if asked != "auto":
        return asked
    if found := local_gpu():
        return found
    guess = cluster_gpu(context)
    if guess:
        try:
            ollama.published_checksums()
        except BuildError as error:
            tell(f"The cluster has GPUs, but this image will use only CPUs. {error}")
            return "cpu"
    return guess or "cpu"


def _make_stages(workshop: Workshop, gpu: str, base_uri: str) -> None:
    source, keys, stage = workshop.source, workshop.keys, workshop.stage
    recipes = source / "container"
    collections = load_collections(source / "collections.toml", workshop.cache / "checkouts")
    embedder = collections.embedder
    stage(
        "ollama",
        f"Fetching Ollama ({gpu})",
        [ollama.VERSION, gpu],
        lambda folder: ollama.fetch_ollama(workshop, gpu, folder),
    )
    inputs = [recipes / "base.def", recipes / "seed.sh"]
    stage("base", "Making the base system", [*inputs, base_uri], lambda folder: build_base(workshop, base_uri, folder))
    lock = source / "requirements/image.lock"
    stage(
        "python",
        "Installing Python and its packages",
        [lock, _PYTHON],
        lambda folder: _install_python(workshop, lock, folder),
    )
    environment = recipes / "export.yml"
    exporter = stage(
        "export",
        "Installing the embedder's exporter",
        [environment],
        lambda folder: workshop.conda_create(folder, "--file", environment),
    )

    def export(folder: Path) -> None:
        folder.mkdir()
        workshop.run(exporter / "bin/python", "-I", recipes / "export_embedder.py", embedder, folder)

    stage(
        "embedder",
        f"Exporting {embedder}",
        [recipes / "export_embedder.py", recipes / "export_topics.json", embedder, keys["export"]],
        export,
    )
    fetch_git_sources(collections.all_sources(), workshop.context.environ)
    inputs = [collections.file, source / "ofa/knowledge", *(each.path for each in collections.all_sources())]
    stage(
        "vectordb",
        "Indexing the documentation",
        [*inputs, keys["base"], keys["python"], keys["embedder"]],
        lambda folder: _index(workshop, collections, folder),
        keep=True,
    )


def _install_python(workshop: Workshop, lock: Path, folder: Path) -> None:
    workshop.conda_create(folder, "--always-copy", f"--relocate-prefix={IMAGE_ROOT}/python", f"python={_PYTHON}", "pip")
    python = folder / "bin/python3"
    workshop.run(python, "-I", "-m", "pip", "install", "--no-compile", "--no-deps", "--require-hashes", "-r", lock)
    scripts = [path for path in (folder / "bin").iterdir() if not path.name.startswith("python3")]
    for path in (*scripts, *(path for pattern in _UNUSED for path in folder.glob(pattern))):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    # Unchecked, so that no import reads the source's date, and copies stay valid.
    options = ["-fq", "-j0", "--invalidation-mode=unchecked-hash", f"-s{folder}", f"-p{IMAGE_ROOT}/python"]
    workshop.run(python, "-I", "-m", "compileall", *options, "-x", "/tests?/", folder / "lib")
    (folder / _PACKAGES / "ofa").mkdir()


def _index(workshop: Workshop, collections: Collections, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    visible = [collections.file, *(source.path for source in collections.all_sources())]
    for stale in folder.iterdir():
        if stale.is_symlink() and stale.name not in collections.sources:
            shutil.rmtree(stale.resolve())
            stale.unlink()
    mounts = [
        *(Mount(workshop.cache / name, IMAGE_ROOT / name) for name in ("python", "embedder")),
        Mount(workshop.source / "ofa", IMAGE_ROOT / "python" / _PACKAGES / "ofa"),
        Mount(folder, Path("/out/vectordb"), writable=True),
        *(Mount.in_place(path) for path in visible if path.exists()),
    ]
    command = exec_command(workshop.context.apptainer(), workshop.cache / "base", mounts, network=True)
    variables = ["APPTAINER_BIND=", "SINGULARITY_BIND=", "APPTAINERENV_OFA_ROOT=/out", "SINGULARITYENV_OFA_ROOT=/out"]
    places = [f"--config={collections.file}", f"--checkouts={workshop.cache / 'checkouts'}"]
    workshop.run("env", *variables, *command, "-m", "ofa", "index", *places)


def _make_image(workshop: Workshop, gpu: str, compression: str, output: Path) -> None:
    definition, image = workshop.source / "container/ofa.def", output / "ofa.sif"
    key = digest([definition, *(workshop.source / name for name in _BAKED), *workshop.keys.values(), compression])
    if not (image.exists() and image_labels(workshop, image).get("ofa.inputs") == key):
        tell("Assembling the image ...")
        workshop.log.write_text("")
        staged = workshop.scratch() / "source"
        for name in _BAKED:
            if (workshop.source / name).is_dir():
                shutil.copytree(workshop.source / name, staged / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(workshop.source / name, staged)
        built = staged.with_name("ofa.sif")
        labels = {"VERSION": __version__, "GPU": gpu, "INPUTS": key}
        build_definition(workshop, definition, built, labels, [f"--mksquashfs-args=-comp {compression}"])
        built.replace(image)
    launcher = output / "bin/ofa"
    if (
        not launcher.exists()
        or launcher.stat().st_mtime < image.stat().st_mtime
        or str(output) not in launcher.read_text()
    ):
        install_image(workshop.context, image, output)
        tell(f"Built {image} ({image.stat().st_size / 1e6:.0f} MB, {gpu}) and {launcher}.")
