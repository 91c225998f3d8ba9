"""Importing weights that are already on the cluster, with the real Ollama."""

import os
import shutil

import pytest
from support.site import DEMO_MODEL

from ofa.config.models import DEMO_SOURCE
from ofa.model import download


@pytest.fixture
def user(user):
    user.environment.update(OLLAMA_MODELS=str(user.home / "weights"), OFA_NUM_PREDICT=60, OFA_TEMPERATURE=0)
    return user


def assert_is_installed_and_answers(user, name):
    assert user.output("ofa --list-models") == f"{name}\n"
    assert sorted(os.listdir(user.home / "weights")) == ["blobs", "manifests"]
    result = user.run("ofa --no-rag --local 'What is the capital of France?'")
    assert result.status == 0 and "Paris" in result.stdout, result


def test_a_folder_of_links_as_in_a_hugging_face_cache(user, monkeypatch):
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # its thread would outlive us, and later tests fork
    cache = user.site.top / "hub-cache"  # outlasts the cluster, so that it is downloaded once
    with download.web_client() as client:
        download.download(client, download.safetensors_model(download.hub_listing(client, DEMO_SOURCE[3:], cache)))
    snapshot = user.mkdir(user.project / "My Model")
    for file in cache.iterdir():
        (snapshot / file.name).symlink_to(file)
    user.output("ofa models pull 'My Model/'")
    assert_is_installed_and_answers(user, "my-model")


def test_a_gguf_file(user):
    blobs = (user.site.prefix / "models/blobs").iterdir()
    shutil.copy(max(blobs, key=lambda blob: blob.stat().st_size), user.project / f"{DEMO_MODEL}-F16.gguf")
    user.output("ofa models pull *.gguf")
    assert_is_installed_and_answers(user, f"{DEMO_MODEL}-f16")
