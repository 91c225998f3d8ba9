"""The stage that fetches Ollama: its makers' release for a GPU, conda-forge's build for a CPU."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import urllib.request
from pathlib import Path

from ofa.config.models import version_numbers
from ofa.host.build.cache import BuildCache, BuildError

VERSION = "0.24.0"  # conda-forge's newest, for a CPU
GPU_VERSION = "0.32.15"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# An archive that is not listed here is verified against the release's own sha256sum.txt.
_PINNED_CHECKSUMS = {
    "0.24.0": {
        "ollama-linux-amd64.tar.zst": "15c5f8d66ba06e0d3b4719df8868612dbd66e14e82760929bb3552e1657cdcdb",
        "ollama-linux-arm64.tar.zst": "6e9a3ce5f64e93312902e39c420ec336255f078a368ca25e99b339d08a6dfa4b",
    },
}


def version(gpu: str) -> str:
    """Return the version of Ollama for an image with this kind of GPU."""
    chosen = VERSION if gpu == "cpu" else (os.environ.get("OFA_OLLAMA_VERSION") or GPU_VERSION).removeprefix("v")
    if not re.fullmatch(r"\d+\.\d+\.\d+", chosen, re.ASCII) or version_numbers(chosen) < version_numbers(VERSION):
        raise BuildError(
            f"OFA_OLLAMA_VERSION={chosen} is not valid. Name a release such as {GPU_VERSION}, from {VERSION} on."
        )
    return chosen


def release_url() -> str:
    location = (
        os.environ.get("OFA_OLLAMA_RELEASE") or f"https://github.com/ollama/ollama/releases/download/v{version('cuda')}"
    )
    return location.rstrip("/") if "://" in location else Path(location).absolute().as_uri()


def release_archives(gpu: str, machine: str) -> list[str]:
    """Return the names of the archives that this kind of GPU and processor needs."""
    architecture = _ARCHITECTURES.get(machine)
    if architecture is None or (gpu == "rocm" and architecture != "amd64"):
        raise BuildError(f"Ollama has no {gpu} release for {machine}. Build with GPU=cpu.")
    return [f"ollama-linux-{architecture}{suffix}.tar.zst" for suffix in ([""] if gpu == "cuda" else ["", "-rocm"])]


def published_checksums() -> dict[str, str]:
    """Return the release's own checksums, by file name."""
    try:
        with urllib.request.urlopen(f"{release_url()}/sha256sum.txt", timeout=20) as response:
            lines = [line.split() for line in response.read().decode(errors="replace").splitlines()]
    except OSError as error:
        raise _unreachable_error(error) from None
    return {os.path.basename(line[1]): line[0] for line in lines if len(line) == 2}


def fetch_ollama(cache: BuildCache, gpu: str, folder: Path) -> None:
    if gpu == "cpu":
        cache.conda_create(folder, f"ollama={VERSION}=cpu*")
    else:
        _unpack_release(cache, gpu, folder)
    (folder / "VERSION").write_text(f"{version(gpu)}\n")


def _unpack_release(cache: BuildCache, gpu: str, folder: Path) -> None:
    scratch = cache.empty_scratch()
    folder.mkdir()
    for name in release_archives(gpu, platform.machine()):
        expected = _PINNED_CHECKSUMS.get(version(gpu), {}).get(name) or published_checksums().get(
            name, "one in sha256sum.txt"
        )
        download_verified(name, expected, scratch / name)
        cache.run("tar", "--use-compress-program=zstd", "--no-same-owner", "-xf", scratch / name, "-C", folder)
    libraries = folder / "lib/ollama"
    if not list(libraries.glob(f"{gpu}*")):
        raise BuildError(f"Ollama's release holds no {gpu} libraries. Check OFA_OLLAMA_RELEASE.")
    for unused in libraries.glob("cuda*") if gpu == "rocm" else ():
        shutil.rmtree(unused)


def download_verified(name: str, expected: str, target: Path) -> None:
    hasher = hashlib.sha256()
    try:
        with urllib.request.urlopen(f"{release_url()}/{name}", timeout=60) as response, target.open("wb") as file:
            while block := response.read(1 << 20):
                hasher.update(block)
                file.write(block)
    except OSError as error:
        raise _unreachable_error(error) from None
    if hasher.hexdigest() != expected:
        target.unlink()
        raise BuildError(f"{name} has the checksum {hasher.hexdigest()}, not {expected}. Try again, or another mirror.")


def _unreachable_error(error: OSError) -> BuildError:
    return BuildError(
        f"A GPU image needs Ollama's release, and {release_url()} cannot be reached ({error}). "
        "Set OFA_OLLAMA_RELEASE to a folder or URL with a copy of it, or build with GPU=cpu."
    )
