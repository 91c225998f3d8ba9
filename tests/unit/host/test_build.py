"""Fetching Ollama's GPU release and micromamba, from a release page on loopback."""

import hashlib
import io
import os
import platform
import subprocess
import tarfile
from pathlib import Path

import pytest

from ofa.host.build import ollama
from ofa.host.build.cache import BuildCache, BuildError

SOURCE = Path(__file__).parents[3]
AMD64, ARM64, ROCM = (f"ollama-linux-{kind}.tar.zst" for kind in ("amd64", "arm64", "amd64-rocm"))
PINNED = ollama._PINNED_CHECKSUMS[ollama.VERSION]
CUDA_FILES = ("bin/ollama", "lib/ollama/cuda_v12/libggml-cuda.so")


@pytest.fixture
def publish(server, monkeypatch):
    monkeypatch.setenv("OFA_OLLAMA_RELEASE", server.url)
    monkeypatch.setenv("OFA_OLLAMA_VERSION", ollama.VERSION)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{SOURCE}/build/tools/env/bin")  # for zstd

    def publish(name, *files, pin=True):
        plain = io.BytesIO()
        with tarfile.open(fileobj=plain, mode="w") as archive:
            for path in files:
                archive.addfile(tarfile.TarInfo(path))
        content = server.files[f"/{name}"] = subprocess.check_output(["zstd"], input=plain.getvalue())
        checksum = hashlib.sha256(content).hexdigest()
        listed = server.files.get("/sha256sum.txt", b"")
        server.files["/sha256sum.txt"] = listed + f"{checksum}  ./{name}\n".encode()
        if pin and name in PINNED:
            monkeypatch.setitem(PINNED, name, checksum)

    return publish


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    def fetch(gpu, machine="x86_64"):
        monkeypatch.setattr(platform, "machine", lambda: machine)
        cache = BuildCache(None, SOURCE, tmp_path)
        folder = cache.stage("ollama", "", [gpu], lambda into: ollama.fetch_ollama(cache, gpu, into))
        return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()} - {"VERSION"}

    return fetch


@pytest.mark.parametrize(("machine", "archive"), [("x86_64", AMD64), ("aarch64", ARM64)])
def test_cuda_takes_the_machines_own_archive_and_needs_no_other_file(server, publish, fetch, machine, archive):
    publish(archive, *CUDA_FILES)
    del server.files["/sha256sum.txt"]
    assert fetch("cuda", machine) == set(CUDA_FILES)


def test_a_gpu_image_has_a_newer_ollama_than_a_cpus_and_records_it(publish, fetch, tmp_path, monkeypatch):
    publish(AMD64, *CUDA_FILES)
    monkeypatch.delenv("OFA_OLLAMA_VERSION")
    fetch("cuda")
    assert (tmp_path / "ollama/VERSION").read_text() == f"{ollama.GPU_VERSION}\n" != f"{ollama.version('cpu')}\n"


@pytest.mark.parametrize("version", ["latest", "0.9.6", "0.33", "0.32.0/../x"])
def test_a_version_that_is_too_old_or_malformed_is_refused(monkeypatch, version):
    monkeypatch.setenv("OFA_OLLAMA_VERSION", version)
    with pytest.raises(BuildError, match="Name a release"):
        ollama.version("cuda")


def test_rocm_adds_its_libraries_and_drops_cudas(publish, fetch):
    publish(AMD64, *CUDA_FILES)
    publish(ROCM, "lib/ollama/rocm/libggml-hip.so")
    assert fetch("rocm") == {"bin/ollama", "lib/ollama/rocm/libggml-hip.so"}


def test_a_mirrors_own_checksum_cannot_override_the_pinned_one(publish, fetch, tmp_path):
    publish(AMD64, *CUDA_FILES, pin=False)
    with pytest.raises(BuildError, match=f"not {PINNED[AMD64]}"):
        fetch("cuda")
    assert list((tmp_path / "ollama").iterdir()) == []


def test_an_unpinned_archive_is_verified_against_the_published_checksum(server, publish, fetch):
    publish(AMD64, *CUDA_FILES)
    publish(ROCM, "lib/ollama/rocm/libggml-hip.so")
    server.files[f"/{ROCM}"] = server.files[f"/{AMD64}"]
    with pytest.raises(BuildError, match=f"{ROCM} has the checksum"):
        fetch("rocm")


def test_a_gpu_build_never_falls_back_to_cpu(publish, fetch, tmp_path):
    with pytest.raises(BuildError, match=r"cannot be reached.*OFA_OLLAMA_RELEASE"):
        fetch("cuda")
    publish(AMD64, "bin/ollama", "lib/ollama/libggml-cpu.so")
    with pytest.raises(BuildError, match="holds no cuda libraries"):
        fetch("cuda")
    assert not (tmp_path / "ollama.done").exists()


@pytest.mark.parametrize(("gpu", "machine"), [("rocm", "aarch64"), ("cuda", "ppc64le")])
def test_a_machine_without_a_release_is_told_so(publish, fetch, gpu, machine):
    with pytest.raises(BuildError, match=f"no {gpu} release for {machine}"):
        fetch(gpu, machine)


@pytest.mark.parametrize("prefix", ["file://", ""])
def test_a_folder_can_hold_the_release(server, publish, fetch, tmp_path_factory, monkeypatch, prefix):
    publish(AMD64, *CUDA_FILES)
    folder = tmp_path_factory.mktemp("mirror")
    (folder / AMD64).write_bytes(server.files.pop(f"/{AMD64}"))
    monkeypatch.setenv("OFA_OLLAMA_RELEASE", f"{prefix}{folder}")
    assert fetch("cuda") == set(CUDA_FILES)


def fetch_micromamba(server, folder, machine):
    (folder / "uname").write_text(f"#!/bin/sh\necho {machine}\n")
    (folder / "uname").chmod(0o755)
    environment = {**os.environ, "MICROMAMBA_RELEASE": server.url, "PATH": f"{folder}:{os.environ['PATH']}"}
    command = [SOURCE / "scripts/fetch-micromamba", folder / "micromamba"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


PROGRAM = b"#!/bin/sh\necho works\n"
CHECKSUM = hashlib.sha256(PROGRAM).hexdigest().encode()


@pytest.mark.parametrize(("machine", "name"), [("x86_64", "64"), ("aarch64", "aarch64")])
def test_micromamba_is_fetched_ready_to_run(server, tmp_path, machine, name):
    server.files = {f"/micromamba-linux-{name}": PROGRAM, f"/micromamba-linux-{name}.sha256": CHECKSUM}
    assert fetch_micromamba(server, tmp_path, machine).returncode == 0
    assert subprocess.check_output([tmp_path / "micromamba"]) == b"works\n"


@pytest.mark.parametrize(("content", "message"), [(b"other", "match its checksum"), (404, "Cannot download")])
def test_a_bad_micromamba_is_not_kept(server, tmp_path, content, message):
    server.files = {"/micromamba-linux-64": content, "/micromamba-linux-64.sha256": CHECKSUM}
    result = fetch_micromamba(server, tmp_path, "x86_64")
    assert result.returncode == 1 and message in result.stderr
    assert list(tmp_path.glob("micromamba*")) == []
