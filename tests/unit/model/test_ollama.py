"""The Ollama back end. A function stands in for the GPU, since tests run on machines with none."""

import json
import re

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.protocol import WorkerInfo
from ofa.model.backend import (
    Delta,
)
from ofa.model.ollama.backend import OllamaBackend
from ofa.model.ollama.server import free_gpu_bytes
from ofa.model.ollama.stream import strip_response_tags

MB = 10**6
WEIGHTS = 34_000  # in MB; each token of context takes a quarter of one
INSTALLED = {"m:latest": WEIGHTS, "mid:26b": 18_000, "small:latest": 2_700, "nomic-embed-text:latest": 19_000}


class Gpu:
    def __init__(self, memory):
        self.memory = memory
        self.largest = 10**9  # what the node can hold with its main memory too
        self.loads = []

    def answer(self, request):
        if request.url.path == "/api/show":
            return {"model_info": {"general.architecture": "gemma", "gemma.context_length": 131072}}
        if request.url.path == "/api/tags":
            return {"models": [{"model": name, "size": size * MB} for name, size in INSTALLED.items()]}
        if request.url.path == "/api/chat":
            self.loads.append(json.loads(request.read())["options"]["num_ctx"])
            if WEIGHTS + self.loads[-1] // 4 > self.largest:
                return {"error": "model requires more system memory (30 GiB) than is available (8 GiB)"}
            return {"message": {"role": "assistant"}, "done": True}
        sizes = {window: (WEIGHTS + window // 4) * MB for window in self.loads[-1:]}
        return {
            "models": [
                {"model": "m:latest", "size": size, "size_vram": min(size, self.memory * MB), "context_length": window}
                for window, size in sizes.items()
            ]
        }

    def respond(self, request):
        answer = self.answer(request)
        return httpx.Response(500 if "error" in answer else 200, json=answer)

    def backend(self, **parameters):
        worker = WorkerInfo(cores=1, gpus="0", gpu_bytes=self.memory * MB)
        return OllamaBackend("unused", lambda: worker, "m", parameters)


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu(80_000)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda _, sent: gpu.respond(sent))
    return gpu


@pytest.mark.parametrize(
    ("memory", "parameters", "window"),
    [
        (80_000, {}, 131072),
        (60_000, {}, 98560),
        (80_000, {"num_ctx": 262144}, 131072),
        (80_000, {"num_ctx": 4096}, 4096),
        (42_000, {"num_ctx": 65536}, 27904),
        (42_000, {"num_ctx": 65536, "num_gpu": 20}, 65536),
        (0, {"num_ctx": 65536}, 65536),
        (0, {}, 32768),
    ],
)
def test_the_window_is_the_largest_that_the_user_the_model_and_the_gpu_allow(gpu, memory, parameters, window):
    gpu.memory = memory
    assert gpu.backend(**parameters).window() == window and len(gpu.loads) <= 2


def test_a_context_that_the_whole_node_cannot_hold_is_given_up_too(gpu):
    gpu.memory, gpu.largest, warnings = 42_000, 50_000, []
    model = gpu.backend()
    model.load(warnings.append)
    assert 24_000 < model.window() <= 32_000 and warnings == []


@pytest.mark.parametrize(
    ("memory", "warning"),
    [
        (24_000, r"m has 34.0 GB of weights and does not fit the GPU's 24.0 GB.* --model mid:26b\.$"),
        (8_000, r"--model small\.$"),
        (2_000, "No installed model fits"),
        (0, r"running on the CPU\. Check the node's driver.* --model small\.$"),
    ],
)
def test_a_model_that_misses_the_gpu_is_reported_before_it_loads_with_one_that_would_not(gpu, memory, warning):
    gpu.memory, warnings = memory, []
    gpu.backend().load(lambda text: warnings.append((text, len(gpu.loads))))
    ((text, earlier_loads),) = warnings
    assert re.search(warning, text) and earlier_loads == 0 and gpu.loads == [32768]


def test_a_miss_that_only_loading_shows_is_reported_then(gpu):
    gpu.memory, warnings = 42_000, []
    gpu.backend(num_ctx=65536, num_gpu=20).load(warnings.append)
    assert len(warnings) == 1 and "--model mid:26b" in warnings[0]


def test_a_second_chat_takes_over_a_fitted_window_but_not_a_chosen_one(gpu):
    gpu.memory = 42_000
    fitted = gpu.backend(num_ctx=65536).window()
    del gpu.loads[:-1]
    assert gpu.backend(num_ctx=65536).window() == fitted and set(gpu.loads) == {fitted}
    gpu.memory = 80_000
    gpu.backend(num_ctx=32768).load(print)
    assert gpu.backend(num_ctx=65536).window() == 65536


def test_the_gpus_free_memory_is_read_from_ollamas_log():
    line = 'level=INFO source=types.go:42 msg="inference compute" id={} library={} total="80.0 GiB" available="{}"\n'
    assert free_gpu_bytes(line.format("cpu", "cpu", "60.0 GiB")) == 0
    log = line.format("GPU-1f", "CUDA", "78.5 GiB") + line.format("GPU-2e", "CUDA", "512.0 MiB")
    assert free_gpu_bytes(log) == 79 << 30


@given(st.sampled_from(["a < b", "<b>x</response>y", "<", ""]), st.booleans(), st.integers(1, 12))
def test_granites_tags_come_off_an_answer_however_it_is_cut(answer, is_framed, size):
    text = f"\n<response>{answer}</response>\n" if is_framed else answer
    deltas = (Delta(text[start : start + size]) for start in range(0, len(text), size))
    assert "".join(delta.text for delta in strip_response_tags(deltas)) == answer
