"""Getting a model, from a registry and a hub on loopback."""

import hashlib
import io
import json
import random
import shutil
import types

import httpx
import pytest

from ofa.config.models import DEMO_MODEL, DEMO_SOURCE, installed_models
from ofa.errors import ModelError
from ofa.image import models

WEIGHTS = random.Random(0).randbytes(3 << 20)
DEMO = DEMO_SOURCE.removeprefix("hf:")


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class ToLoopback(httpx.HTTPTransport):
    def __init__(self, port):
        super().__init__(verify=False)
        self._port = port

    def handle_request(self, request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self._port)
        return super().handle_request(request)


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    with httpx.Client(transport=ToLoopback(server.port)) as client:
        yield client


@pytest.fixture
def imported(monkeypatch):
    """The files that reach Ollama's importer, which needs the image: tests/e2e runs it."""
    seen = {}

    def record(folder, weights):
        seen.update({f"{folder.name}/{path.name}": path.read_bytes() for path in folder.iterdir()})
        return 0

    monkeypatch.setattr(models, "_import", record)
    return seen


def offer(server, name, **layer):
    """Returns the address of the weights."""
    model, tag = name.split(":")
    base = f"/v2/library/{model}"
    entries = [{"digest": f"sha256:{sha256(blob)}", "size": len(blob)} for blob in (b"{}", WEIGHTS)]
    for entry, blob in zip(entries, (b"{}", WEIGHTS), strict=True):
        server.files[f"{base}/blobs/{entry['digest']}"] = blob
    manifest = {"config": entries[0], "layers": [{**entries[1], **layer}]}
    server.files[f"{base}/manifests/{tag}"] = json.dumps(manifest).encode()
    return f"{base}/blobs/{entries[1]['digest']}"


def offer_on_hub(server, repository, files):
    listing = [
        {"path": path, "size": len(content), **({"lfs": {"oid": sha256(content)}} if content[99:] else {})}
        for path, content in files.items()
    ]
    server.files[f"/api/models/{repository}/tree/main"] = json.dumps(listing).encode()
    server.files.update({f"/{repository}/resolve/main/{path}": content for path, content in files.items()})


def blob(weights):
    return weights / f"blobs/sha256-{sha256(WEIGHTS)}"


def test_a_pull_installs_the_model_and_a_second_fetches_no_blob(server, client, tmp_path):
    address = offer(server, "own:1b")
    for _ in range(2):
        assert models.pull(client, "own:1b", tmp_path, ask=False) == 0
    assert installed_models(tmp_path) == ["own:1b"] and blob(tmp_path).read_bytes() == WEIGHTS
    assert [path for path, _ in server.requests].count(address) == 1


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_installs_nothing_and_is_resumed(server, client, tmp_path, honours_ranges):
    server.break_after[offer(server, "own:1b")] = 2 << 20
    server.honours_ranges = honours_ranges
    with pytest.raises(ModelError, match="Try again"):
        models.pull(client, "own:1b", tmp_path, ask=False)
    assert installed_models(tmp_path) == []
    models.pull(client, "own:1b", tmp_path, ask=False)
    assert server.requests[-1][1]["Range"] == f"bytes={2 << 20}-"
    assert blob(tmp_path).read_bytes() == WEIGHTS


def test_a_damaged_blob_is_thrown_away(server, client, tmp_path):
    server.files[offer(server, "own:1b")] = WEIGHTS[::-1]
    with pytest.raises(ModelError, match="does not match its checksum"):
        models.pull(client, "own:1b", tmp_path, ask=False)
    assert installed_models(tmp_path) == []
    assert [path.name for path in (tmp_path / "blobs").iterdir()] == [f"sha256-{sha256(b'{}')}"]


def test_the_size_is_shown_and_asked_about_before_any_blob(server, client, tmp_path, monkeypatch, capsys):
    offer(server, "gemma4:31b", size=20 * 10**9)
    terminal = io.StringIO("n\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    with pytest.raises(ModelError, match="Nothing was downloaded"):
        models.setup(client, "", 40, tmp_path)
    assert "gemma4:31b is a download of 20.00 GB" in capsys.readouterr().err
    assert [path for path, _ in server.requests] == ["/v2/library/gemma4/manifests/31b"]


def test_a_full_disk_is_noticed_first(server, client, tmp_path, monkeypatch):
    address = offer(server, "own:1b")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
    with pytest.raises(ModelError, match=r"no room.*OLLAMA_MODELS"):
        models.pull(client, "own:1b", tmp_path, ask=False)
    assert address not in dict(server.requests)


def test_a_digest_cannot_name_another_path(server, client, tmp_path):
    offer(server, "own:1b", digest="sha256:../../escaped")
    with pytest.raises(ModelError, match="the digest"):
        models.pull(client, "own:1b", tmp_path, ask=False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("memory_gb", "name"), [(80, "gemma4:31b-it-q8_0"), (24, "gemma4:26b")])
def test_setup_takes_the_best_model_that_fits(server, client, tmp_path, memory_gb, name):
    offer(server, name)
    models.setup(client, "", memory_gb, tmp_path)
    assert installed_models(tmp_path) == [name]


@pytest.mark.parametrize("answer", [403, 404, 502, b"<html>Blocked by policy</html>"])
def test_setup_falls_back_to_the_demonstration_and_says_so(server, client, tmp_path, imported, capsys, answer):
    server.files["/v2/library/gemma4/manifests/31b"] = answer
    offer_on_hub(server, DEMO, {"model.safetensors": WEIGHTS})
    assert models.setup(client, "", 40, tmp_path) == 0
    assert imported == {"SmolLM2-135M-Instruct/model.safetensors": WEIGHTS}
    assert "only shows that the set-up works" in capsys.readouterr().err


def test_setup_replaces_neither_the_sites_choice_nor_a_broken_download(server, client, tmp_path, imported):
    offer_on_hub(server, DEMO, {"model.safetensors": WEIGHTS})
    server.files["/v2/library/phi4/manifests/14b"] = 502
    with pytest.raises(ModelError, match="refused phi4:14b"):
        models.setup(client, "phi4:14b", 40, tmp_path)
    server.break_after[offer(server, "gemma4:31b")] = 2 << 20
    with pytest.raises(ModelError, match="Try again"):
        models.setup(client, "", 40, tmp_path)
    assert imported == {}


def test_the_demonstration_can_be_pulled_by_the_name_that_errors_give(server, client, tmp_path, imported):
    offer_on_hub(server, DEMO, {"model.safetensors": WEIGHTS})
    models.pull(client, DEMO_MODEL, tmp_path, ask=False)
    assert list(imported.values()) == [WEIGHTS]


def test_only_weights_and_their_settings_come_from_a_hub(server, client, tmp_path, imported, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "token")
    unwanted = {"model.py": b"x", "pytorch_model.bin": b"x", "../up.json": b"x"}
    offer_on_hub(server, "org/m", {"model.safetensors": WEIGHTS, "config.json": b"{}", **unwanted})
    models.pull(client, "hf:org/m", tmp_path, ask=False)
    assert imported == {"m/model.safetensors": WEIGHTS, "m/config.json": b"{}"}
    assert {headers["Authorization"] for _, headers in server.requests} == {"Bearer token"}
    assert not (tmp_path / ".downloads/org/m").exists()


def test_a_file_without_a_checksum_is_held_to_its_size(server, client, tmp_path, imported):
    offer_on_hub(server, "org/m", {"model.safetensors": WEIGHTS, "config.json": b"{}"})
    server.files["/org/m/resolve/main/config.json"] = b"<html>Please log in</html>"
    with pytest.raises(ModelError, match=r"config\.json does not match"):
        models.pull(client, "hf:org/m", tmp_path, ask=False)


@pytest.mark.parametrize(
    ("wanted", "advice"),
    [
        ("nothing:1b", "Check the name"),
        ("hf:org/gated", "HF_TOKEN"),
        ("hf:org/quantised", "pull that file"),
        ("hf:../x", "hf:ORG/REPO"),
        ("two words", "Use the form"),
        ("absent.gguf", "Check the path"),
    ],
)
def test_a_bad_name_gets_advice(server, client, tmp_path, wanted, advice):
    server.files["/api/models/org/gated/tree/main"] = 401
    offer_on_hub(server, "org/quantised", {"q4.gguf": b"x"})
    with pytest.raises(ModelError, match=advice):
        models.pull(client, wanted, tmp_path, ask=False)


def test_a_hub_name_without_its_prefix_is_pointed_out(server, client, tmp_path):
    with pytest.raises(ModelError, match="write hf:org/m"):
        models.pull(client, "org/m", tmp_path, ask=False)
