"""The build from start to end: each stage in order, then the image, then its launcher."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ofa import __version__
from ofa.common.errors import tell
from ofa.config.collections import Collections
from ofa.config.paths import IMAGE_ROOT
from ofa.host.build import ollama
from ofa.host.build.base import build_base
from ofa.host.build.cache import BuildCache, BuildError, digest
from ofa.host.build.definitions import build_definition, image_labels, packing_options
from ofa.host.build.extension import build_extension
from ofa.host.build.sources import Sources, checkout_from_package, gather_sources, is_checkout, require_weights
from ofa.host.hardware import cluster_gpu, local_gpu
from ofa.host.install.installer import add_version, make_default
from ofa.sandbox.apptainer import apptainer_argv
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.storage.git_sources import fetch_git_sources

_PYTHON = "3.12"
_SITE_PACKAGES = f"lib/python{_PYTHON}/site-packages"
_BUILT_HERE_MARKER = ".built-here"
_UNUSED_PYTHON_FILES = (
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


class BuildOptions(NamedTuple):
    """The flags of `ofa build`, which cli/commands/build.py describes."""

    source: Path | None
    output: Path | None
    config: Path | None
    weights: Path | None
    only_vscode: bool
    gpu: str
    base: str
    compression: str


def build(options: BuildOptions) -> None:
    """Build the image and install its launcher, reusing each stage whose inputs have not changed."""
    os.umask(0o022)
    # The build runs the checkout's own scripts, so nothing is gained by distrusting the current folder.
    context = Context({**os.environ, "APPTAINER_BIND": "", "SINGULARITY_BIND": ""}, folder=Path("/"))
    source = (options.source or Path()).resolve()
    if options.source and not is_checkout(source):
        raise BuildError(f"{source} is not a checkout of ofa. Name the folder that holds container/ofa.def.")
    output = (options.output or (source / "build" if is_checkout(source) else context.paths.root)).resolve()
    weights = require_weights(options.weights) if options.weights else None
    if not is_checkout(source):
        source = checkout_from_package(output / "cache/source")
    cache = BuildCache(context, source, output / "cache")
    with (cache.folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        extension = build_extension(cache)
        if options.only_vscode:
            tell(f"Built {shutil.copy(extension, output)}.")
            return
        packing = packing_options(context, options.compression)
        gpu, sources = _choose_gpu(context, options.gpu), gather_sources(cache, options.config)
        _make_stages(cache, sources, gpu, options.base)
        _make_image(cache, sources.tree, weights, gpu, packing, output / "ofa.sif")
        _install_beside_image(context, output / "ofa.sif")


def _choose_gpu(context: Context, requested: str) -> str:
    if requested != "auto":
        return requested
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


def _make_stages(cache: BuildCache, sources: Sources, gpu: str, base_uri: str) -> None:
    source, keys, stage = cache.source, cache.keys, cache.stage
    recipes = source / "container"
    embedder = sources.embedder
    stage(
        "ollama",
        f"Fetching Ollama ({gpu})",
        [ollama.VERSION, gpu],
        lambda folder: ollama.fetch_ollama(cache, gpu, folder),
    )
    inputs = [recipes / "base.def", recipes / "seed.sh"]
    stage("base", "Making the base system", [*inputs, base_uri], lambda folder: build_base(cache, base_uri, folder))
    lock = source / "requirements/image.lock"
    stage(
        "python",
        "Installing Python and its packages",
        [lock, _PYTHON],
        lambda folder: _install_python(cache, lock, folder),
    )
    environment = recipes / "export.yml"
    exporter = stage(
        "export",
        "Installing the embedder's exporter",
        [environment],
        lambda folder: cache.conda_create(folder, "--file", environment),
    )

    def export(folder: Path) -> None:
        folder.mkdir()
        cache.run(exporter / "bin/python", "-I", recipes / "export_embedder.py", embedder, folder)

    stage(
        "embedder",
        f"Exporting {embedder}",
        [recipes / "export_embedder.py", recipes / "export_topics.json", embedder, keys["export"]],
        export,
    )
    document_sources = [document for collections in sources.collections for document in collections.all_sources()]
    fetch_git_sources(document_sources, cache.context.environ)
    inputs = [
        source / "ofa/knowledge",
        *(collections.file for collections in sources.collections),
        *(document.path for document in document_sources),
    ]
    stage(
        "vectordb",
        "Indexing the documentation",
        [*inputs, keys["base"], keys["python"], keys["embedder"]],
        lambda folder: _index_documents(cache, sources.collections, folder),
        keep=True,
    )


def _install_python(cache: BuildCache, lock: Path, folder: Path) -> None:
    cache.conda_create(folder, "--always-copy", f"--relocate-prefix={IMAGE_ROOT}/python", f"python={_PYTHON}", "pip")
    python = folder / "bin/python3"
    cache.run(python, "-I", "-m", "pip", "install", "--no-compile", "--no-deps", "--require-hashes", "-r", lock)
    scripts = [path for path in (folder / "bin").iterdir() if not path.name.startswith("python3")]
    for path in (*scripts, *(path for pattern in _UNUSED_PYTHON_FILES for path in folder.glob(pattern))):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    # The bytecode is unchecked, so that no import reads the source's date and copies stay valid.
    options = ["-fq", "-j0", "--invalidation-mode=unchecked-hash", f"-s{folder}", f"-p{IMAGE_ROOT}/python"]
    cache.run(python, "-I", "-m", "compileall", *options, "-x", "/tests?/", folder / "lib")
    (folder / _SITE_PACKAGES / "ofa").mkdir()


def _index_documents(cache: BuildCache, configs: Sequence[Collections], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    visible = [path for config in configs for path in (config.file, *(source.path for source in config.all_sources()))]
    for stale in folder.iterdir():
        if stale.is_symlink() and not any(stale.name in config.sources for config in configs):
            shutil.rmtree(stale.resolve())
            stale.unlink()
    mounts = [
        *(Mount(cache.folder / name, IMAGE_ROOT / name) for name in ("python", "embedder")),
        Mount(cache.source / "ofa", IMAGE_ROOT / "python" / _SITE_PACKAGES / "ofa"),
        Mount(folder, Path("/out/vectordb"), writable=True),
        *(Mount.in_place(path) for path in visible if path.exists()),
    ]
    command = apptainer_argv(cache.context.apptainer(), cache.folder / "base", mounts, network=True)
    variables = ["APPTAINER_BIND=", "SINGULARITY_BIND=", "APPTAINERENV_OFA_ROOT=/out", "SINGULARITYENV_OFA_ROOT=/out"]
    for config in configs:
        options = [f"--config={config.file}", f"--checkouts={cache.folder / 'checkouts'}"]
        options += [f"--collection={name}" for name in config.sources]
        cache.run("env", *variables, *command, "-m", "ofa", "index", *options)


def _make_image(cache: BuildCache, tree: Path, weights: Path | None, gpu: str, packing: list[str], image: Path) -> None:
    definition = cache.source / "container/ofa.def"
    key = digest([definition, tree, *cache.keys.values(), *packing, weights / "manifests" if weights else ""])
    if image.exists() and image_labels(cache, image).get("ofa.inputs") == key:
        return
    tell("Assembling the image ...")
    cache.log_file.write_text("")
    built = cache.empty_scratch() / "ofa.sif"
    if weights:
        built.with_name("models").symlink_to(weights)
    labels = {"VERSION": __version__, "GPU": gpu, "INPUTS": key}
    build_definition(cache, definition, built, labels, packing)
    built.replace(image)
    tell(f"Built {image} ({image.stat().st_size / 1e6:.0f} MB, {gpu}).")


def _install_beside_image(context: Context, image: Path) -> None:
    """Install the launcher in the image's folder. Unlike a site's prefix, that keeps only the two newest versions."""
    output = image.parent
    current, launcher = output / "current/ofa.sif", output / "bin/ofa"
    if current.exists() and current.samefile(image) and launcher.exists() and str(output) in launcher.read_text():
        return
    kept = {current.parent.resolve()}
    version = add_version(context, image, output, os.link)
    make_default(version)
    if not (output / "site.toml").exists():
        shutil.copy(version / "site.toml", output)
    for old in set(version.parent.iterdir()) - kept - {version}:
        if (old / _BUILT_HERE_MARKER).exists():
            shutil.rmtree(old)
    (version / _BUILT_HERE_MARKER).touch()
    for link in (output / "modulefiles/assistant").iterdir():
        if not link.exists():
            link.unlink()
    tell(f"Its launcher is {launcher}.")
