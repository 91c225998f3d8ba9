"""Getting a model, from a registry and a hub on loopback."""

import contextlib
import hashlib
import io
import json
import os
import random
import shutil
import types

import httpx
import pytest
from support.tiny_model import CHATML, write_gguf

from ofa.app.commands import models
from ofa.common.errors import ModelError
from ofa.config.models import DEMO_MODEL, DEMO_SOURCE, SMALL_SOURCE, installed_models
from ofa.model.downloads import importer

WEIGHTS = random.Random(0).randbytes(3 << 20)
DEMO, SMALL = DEMO_SOURCE.removeprefix("hf:"), SMALL_SOURCE.removeprefix("hf:")
SETTINGS = {"config.json": b'{"architectures": ["LlamaForCausalLM"]}', "chat_template.jinja": CHATML.encode()}
FOLDER = {"model.safetensors": WEIGHTS, **SETTINGS}
pytestmark = pytest.mark.usefixtures("oldest_ollama")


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

    def record(folder, name, *_):
        seen[str(name)] = {path.name: path.read_bytes() for path in folder.iterdir()}

    monkeypatch.setattr(importer, "import_folder", record)
    return seen


def publish_in_registry(server, name, config=b"{}", **layer):
    """Returns the address of the weights."""
    model, tag = name.split(":")
    base = f"/v2/library/{model}"
    entries = [{"digest": f"sha256:{sha256(blob)}", "size": len(blob)} for blob in (config, WEIGHTS)]
    for entry, blob in zip(entries, (config, WEIGHTS), strict=True):
        server.files[f"{base}/blobs/{entry['digest']}"] = blob
    manifest = {"config": entries[0], "layers": [{**entries[1], **layer}]}
    server.files[f"{base}/manifests/{tag}"] = json.dumps(manifest).encode()
    return f"{base}/blobs/{entries[1]['digest']}"


def publish_on_hub(server, repository, files):
    listing = [
        {"path": path, "size": len(content), **({"lfs": {"oid": sha256(content)}} if content[99:] else {})}
        for path, content in files.items()
    ]
    server.files[f"/api/models/{repository}/tree/main"] = json.dumps(listing).encode()
    server.files.update({f"/{repository}/resolve/main/{path}": content for path, content in files.items()})


def blob(weights):
    return weights / f"blobs/sha256-{sha256(WEIGHTS)}"


def test_a_pull_installs_the_model_and_a_second_fetches_no_blob(server, client, tmp_path):
    address = publish_in_registry(server, "own:1b")
    for _ in range(2):
        assert models.pull(client, "own:1b", tmp_path, ask=False) == 0
    assert installed_models(tmp_path) == ["own:1b"] and blob(tmp_path).read_bytes() == WEIGHTS
    assert [path for path, _ in server.requests].count(address) == 1


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_installs_nothing_and_is_resumed(server, client, tmp_path, honours_ranges):
    server.break_after[publish_in_registry(server, "own:1b")] = 2 << 20
    server.honours_ranges = honours_ranges
    with pytest.raises(ModelError, match="Try again"):
        models.pull(client, "own:1b", tmp_path, ask=False)
    assert installed_models(tmp_path) == []
    models.pull(client, "own:1b", tmp_path, ask=False)
    assert server.requests[-1][1]["Range"] == f"bytes={2 << 20}-"
    assert blob(tmp_path).read_bytes() == WEIGHTS


def test_a_damaged_blob_is_thrown_away(server, client, tmp_path):
    server.files[publish_in_registry(server, "own:1b")] = WEIGHTS[::-1]
    with pytest.raises(ModelError, match="does not match its checksum"):
        models.pull(client, "own:1b", tmp_path, ask=False)
    assert installed_models(tmp_path) == []
    assert [path.name for path in (tmp_path / "blobs").iterdir()] == [f"sha256-{sha256(b'{}')}"]


def test_the_size_is_shown_and_asked_about_before_any_blob(server, client, tmp_path, monkeypatch, capsys):
    address = publish_in_registry(server, "gemma4:31b", size=20 * 10**9)
    terminal = io.StringIO("n\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    with pytest.raises(ModelError, match="Nothing was downloaded"):
        models.setup(client, "", 40, tmp_path)
    assert "gemma4:31b is a download of 20.00 GB" in capsys.readouterr().err
    assert address not in dict(server.requests)


def test_a_full_disk_is_noticed_first(server, client, tmp_path, monkeypatch):
    address = publish_in_registry(server, "own:1b")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
    with pytest.raises(ModelError, match=r"no room.*OLLAMA_MODELS"):
        models.pull(client, "own:1b", tmp_path, ask=False)
    assert address not in dict(server.requests)


def test_a_digest_cannot_name_another_path(server, client, tmp_path):
    publish_in_registry(server, "own:1b", digest="sha256:../../escaped")
    with pytest.raises(ModelError, match="the digest"):
        models.pull(client, "own:1b", tmp_path, ask=False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("memory_gb", "name"), [(80, "gemma4:31b-it-q8_0"), (24, "gemma4:26b")])
def test_setup_takes_the_best_model_that_fits(server, client, tmp_path, memory_gb, name):
    publish_in_registry(server, name)
    models.setup(client, "", memory_gb, tmp_path)
    assert installed_models(tmp_path) == [name]


@pytest.mark.parametrize("answer", [403, 404, 502, b"<html>Blocked by policy</html>"])
def test_without_the_registry_setup_takes_a_model_that_can_use_tools(server, client, tmp_path, imported, answer):
    server.files["/v2/library/gemma4/manifests/31b"] = answer
    publish_on_hub(server, DEMO, FOLDER)
    publish_on_hub(server, SMALL, FOLDER)
    assert models.setup(client, "", 40, tmp_path) == 0
    assert imported == {"granite-3.3-2b-instruct": FOLDER}


@pytest.mark.parametrize("cause", ["absent", "declined", "no memory"])
def test_the_demonstration_is_the_last_resort(server, client, tmp_path, imported, capsys, monkeypatch, cause):
    publish_on_hub(server, DEMO, FOLDER)
    if cause != "absent":
        publish_on_hub(server, SMALL, FOLDER)
    terminal = io.StringIO("n\ny\n" if cause == "declined" else "y\n")
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    monkeypatch.setattr(models, "_ASK_ABOVE_BYTES", 0)
    assert models.setup(client, "", 2 if cause == "no memory" else 40, tmp_path) == 0
    assert list(imported) == [DEMO_MODEL] and "only shows that the set-up works" in capsys.readouterr().err


def test_setup_replaces_neither_the_sites_choice_nor_a_broken_download(server, client, tmp_path, imported):
    publish_on_hub(server, DEMO, FOLDER)
    server.files["/v2/library/phi4/manifests/14b"] = 502
    with pytest.raises(ModelError, match="refused phi4:14b"):
        models.setup(client, "phi4:14b", 40, tmp_path)
    server.break_after[publish_in_registry(server, "gemma4:31b")] = 2 << 20
    with pytest.raises(ModelError, match="Try again"):
        models.setup(client, "", 40, tmp_path)
    assert imported == {}


def test_the_demonstration_can_be_pulled_by_the_name_that_errors_give(server, client, tmp_path, imported):
    publish_on_hub(server, DEMO, FOLDER)
    models.pull(client, DEMO_MODEL, tmp_path, ask=False)
    assert imported == {DEMO_MODEL: FOLDER}


def test_only_weights_and_their_settings_come_from_a_hub(server, client, tmp_path, imported, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "token")
    unwanted = {"model.py": b"x", "pytorch_model.bin": b"x", "../up.json": b"x", "consolidated.safetensors": b"x"}
    publish_on_hub(server, "org/m", {**FOLDER, **unwanted})
    models.pull(client, "hf:org/m", tmp_path, ask=False)
    assert imported == {"m": FOLDER}
    assert {headers["Authorization"] for _, headers in server.requests} == {"Bearer token"}
    assert not (tmp_path / ".downloads/org/m").exists()


def test_a_file_without_a_checksum_is_checked_by_its_size(server, client, tmp_path, imported):
    publish_on_hub(server, "org/m", FOLDER)
    server.files["/org/m/resolve/main/config.json"] = b"<html>Please log in</html>"
    with pytest.raises(ModelError, match=r"config\.json does not match"):
        models.pull(client, "hf:org/m", tmp_path, ask=False)


@pytest.mark.parametrize(
    ("wanted", "advice"),
    [
        ("nothing:1b", "Check the name"),
        ("hf:org/gated", "HF_TOKEN"),
        ("hf:org/quantised", "not a usable GGUF file"),
        ("hf:../x", "hf:ORG/REPO"),
        ("two words", "Use the form"),
        ("absent.gguf", "Check the path"),
    ],
)
def test_a_bad_name_gets_advice(server, client, tmp_path, wanted, advice):
    server.files["/api/models/org/gated/tree/main"] = 401
    publish_on_hub(server, "org/quantised", {"q4.gguf": b"x"})
    with pytest.raises(ModelError, match=advice):
        models.pull(client, wanted, tmp_path, ask=False)


def test_a_hub_name_without_its_prefix_is_pointed_out(server, client, tmp_path):
    with pytest.raises(ModelError, match="write hf:org/m"):
        models.pull(client, "org/m", tmp_path, ask=False)


def test_a_registry_is_told_ollamas_version_and_its_412_is_explained(server, client, tmp_path):
    server.files["/v2/library/new/manifests/1b"] = 412
    with pytest.raises(ModelError, match=r"needs a newer Ollama than this image's, 0\.24\.0.*OFA_OLLAMA_VERSION"):
        models.pull(client, "new:1b", tmp_path, ask=False)
    assert server.requests[0][1]["User-Agent"].startswith("ollama/0.24.0 (")


def test_a_model_that_requires_a_newer_ollama_is_refused_before_its_weights(server, client, tmp_path):
    address = publish_in_registry(server, "new:1b", b'{"requires": "0.100.0"}')
    with pytest.raises(ModelError, match=r"needs Ollama 0\.100\.0"):
        models.pull(client, "new:1b", tmp_path, ask=False)
    assert address not in dict(server.requests)
    publish_in_registry(server, "old:1b", b'{"requires": "0.9.0"}')
    assert models.pull(client, "old:1b", tmp_path, ask=False) == 0


@pytest.mark.parametrize(
    ("changes", "wanted", "cause"),
    [
        ({"config.json": b'{"architectures": ["Qwen3ForCausalLM"]}'}, "m", "no converter for Qwen3ForCausalLM"),
        ({"config.json": b'{"architectures": ["LlamaForCausalLM"], "quantization_config": {}}'}, "m", "quantised"),
        ({"config.json": b'{"architectures": ["GraniteForCausalLM"]}'}, "m", "has no vocab_size"),
        ({"config.json": b"[1"}, "m", "damaged"),
        ({"chat_template.jinja": b""}, "m", "no chat template"),
        ({"chat_template.jinja": b"{{ tools }}" + CHATML.encode()}, "m", "format for tools"),
        ({"chat_template.jinja": b"{% for"}, "m", "template fails"),
        ({}, "m:Q3_K_S", "cannot be made Q3_K_S"),
    ],
)
def test_safetensors_that_would_not_work_are_refused_before_their_download(
    server, client, tmp_path, changes, wanted, cause
):
    publish_on_hub(server, "org/m", {**FOLDER, **changes})
    with pytest.raises(ModelError, match=cause):
        models.pull(client, f"hf:org/{wanted}", tmp_path, ask=False)
    assert not any(path.endswith(".safetensors") for path, _ in server.requests) and list(tmp_path.iterdir()) == []


@pytest.fixture
def gguf(tmp_path_factory):
    return lambda **given: write_gguf(tmp_path_factory.mktemp("gguf") / "m", **{"jinja": CHATML, **given}).read_bytes()


@pytest.mark.parametrize(
    ("offered", "wanted", "file", "name"),
    [
        ("m-Q4_K_M m-Q8_0 m-F16 mmproj-m-Q8_0", "", "m-Q8_0", "m"),
        ("m-Q2_K m-Q4_K_M m-BF16", "", "m-Q4_K_M", "m"),
        ("m.Q4_K_M m.Q4_K_S m-UD-Q4_K_XL", ":q4_k_s", "m.Q4_K_S", "m:q4_k_s"),
        ("model", "", "model", "m"),
    ],
)
def test_one_file_is_taken_from_a_repository_of_gguf_files(server, client, tmp_path, gguf, offered, wanted, file, name):
    publish_on_hub(server, "org/M-GGUF", {f"{each}.gguf": gguf() for each in offered.split()})
    models.pull(client, f"hf:org/M-GGUF{wanted}", tmp_path, ask=False)
    assert {path.rpartition("/")[2] for path, _ in server.requests[1:]} == {f"{file}.gguf"}
    assert installed_models(tmp_path) == [name] and sorted(os.listdir(tmp_path)) == ["blobs", "manifests"]


@pytest.mark.parametrize(
    ("given", "file", "wanted", "cause"),
    [
        ({"jinja": ""}, "m-Q8_0", "", "no chat template"),
        ({"jinja": "{{ tools }}" + CHATML}, "m-Q8_0", "", "format for tools"),
        ({"architecture": "bert"}, "m-Q8_0", "", "architecture 'bert'"),
        ({"general.type": "adapter"}, "m-Q8_0", "", "not a whole model"),
        ({}, "m-Q8_0-00001-of-00002", "", "llama-gguf-split"),
        ({}, "m-Q8_0", ":Q4_0", "It has: Q8_0"),
    ],
)
def test_a_gguf_file_that_would_not_work_is_refused_by_its_header(
    server, client, tmp_path, gguf, given, file, wanted, cause
):
    publish_on_hub(server, "org/m", {f"{file}.gguf": gguf(**given)})
    with pytest.raises(ModelError, match=cause):
        models.pull(client, f"hf:org/m{wanted}", tmp_path, ask=False)
    assert list(tmp_path.iterdir()) == []


def test_a_newer_ollama_is_left_to_read_a_template_itself(server, client, tmp_path, gguf, oldest_ollama):
    oldest_ollama.write_text("0.32.15\n")
    publish_on_hub(server, "org/m", {"m.gguf": gguf(jinja="{{ tools }}" + CHATML)})
    models.pull(client, "hf:org/m", tmp_path, ask=False)
    assert any(b'"requires": "0.30.0"' in path.read_bytes() for path in (tmp_path / "blobs").iterdir())


def test_a_damaged_gguf_file_is_refused_or_imported_but_never_a_crash(client, tmp_path, gguf):
    whole, generator, file = gguf(), random.Random(0), tmp_path / "m.gguf"
    for cut in (0, 3, 30, 2000, len(whole) - 1):
        file.write_bytes(whole[:cut])
        with pytest.raises(ModelError, match="Get it again"):
            models.pull(client, str(file), tmp_path, ask=False)
    for _ in range(200):
        place = generator.choice([generator.randrange(600), generator.randrange(7000)])
        file.write_bytes(whole[:place] + generator.randbytes(2) + whole[place + 2 :])
        with contextlib.suppress(ModelError):
            models.pull(client, str(file), tmp_path, ask=False)
