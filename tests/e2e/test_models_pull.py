"""Importing weights that are already on the cluster, with the real Ollama."""

import json
import os
import shutil

import pytest
from support.site import DEMO_MODEL
from support.tiny_model import CHATML, write_gguf

from ofa.config.models import DEMO_SOURCE
from ofa.model.downloads import download


@pytest.fixture
def user(user):
    user.environment.update(OLLAMA_MODELS=str(user.home / "weights"), OFA_NUM_PREDICT=60, OFA_TEMPERATURE=0)
    return user


def assert_is_installed_and_answers(user, name):
    assert user.output("ofa --list-models") == f"{name}\n"
    assert sorted(os.listdir(user.home / "weights")) == ["blobs", "manifests"]
    result = user.run("ofa --no-rag --local 'What is the capital of France?'")
    assert result.status == 0 and "Paris" in result.stdout, result


def test_a_folder_of_links_as_in_a_hugging_face_cache_is_imported(user, monkeypatch):
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # its thread would outlive us, and later tests fork
    cache = user.site.top / "hub-cache"  # outlasts the cluster, so that it is downloaded once
    with download.web_client() as client:
        download.download(client, download.safetensors_model(download.hub_listing(client, DEMO_SOURCE[3:], cache)))
    snapshot = user.mkdir(user.project / "My Model")
    for file in cache.iterdir():
        (snapshot / file.name).symlink_to(file)
    user.output("ofa models pull 'My Model/'")
    assert_is_installed_and_answers(user, "my-model")


def test_a_gguf_file_is_imported(user):
    blobs = (user.site.prefix / "models/blobs").iterdir()
    shutil.copy(max(blobs, key=lambda blob: blob.stat().st_size), user.project / f"{DEMO_MODEL}-F16.gguf")
    user.output("ofa models pull *.gguf")
    assert_is_installed_and_answers(user, f"{DEMO_MODEL}-f16")


def test_a_call_that_an_imported_gemma_gets_wrong_is_no_success(user):
    pieces = ["It is mended.", "<|tool_call>", "call:read{path:[a}}", "<tool_call|>"]
    jinja = "<|turn>{% for tool in tools %}<|tool>declaration:{{ tool.function.name }}{% endfor %}"
    write_gguf(user.project / "gemma.gguf", pieces, jinja, context_length=32768)
    user.output("ofa models pull gemma.gguf")
    result = user.run("ofa --no-rag --local --think off 'What is wrong?'")
    assert result.status == 1 and "Asking again" in result.stderr, result


def test_a_file_whose_tools_would_be_lost_is_refused(user):
    write_gguf(user.project / "odd.gguf", jinja="{{ tools }}" + CHATML)
    result = user.run("ofa models pull odd.gguf")
    assert result.status == 1 and "format for tools" in result.stderr and os.listdir(user.home / "weights") == []


def test_think_sets_the_level_and_the_chat_changes_it(user):
    user.script_model({"echo": True}, thinks=True)
    assert json.loads(user.output("ofa --no-rag --local --think off 'Who are you?'"))["think"] is False
    assert user.run("ofa --think much hi").status == 2
    chat = user.terminal("exec ofa --no-rag --local --think low")
    chat.resize(200, 200)
    for count, (line, answer) in enumerate(
        [("/think", "is low"), ("/think much", "Choose from"), ("/think high", "is high"), ("Who?", '"high"')], 1
    ):
        chat.expect("ofa>", count=count)
        chat.type(line)
        chat.expect(answer)
