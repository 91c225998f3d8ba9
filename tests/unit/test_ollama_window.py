"""Fitting the context to a GPU, which a function stands in for: tests run on machines with none."""

import json

import httpx
import pytest

from ofa.model.ollama_backend import OllamaBackend

WEIGHTS = 34_000  # in MB; each token of context takes a quarter of one


class Gpu:
    def __init__(self, memory):
        self.memory = memory
        self.loads = []

    def answer(self, request):
        if request.url.path == "/api/show":
            return {"model_info": {"general.architecture": "gemma", "gemma.context_length": 131072}}
        if request.url.path == "/api/chat":
            self.loads.append(json.loads(request.read())["options"]["num_ctx"])
            return {"message": {"role": "assistant"}, "done": True}
        sizes = {window: WEIGHTS + window // 4 for window in self.loads[-1:]}
        return {
            "models": [
                {"model": "m:latest", "size": size, "size_vram": min(size, self.memory), "context_length": window}
                for window, size in sizes.items()
            ]
        }


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu(80_000)
    monkeypatch.setattr(
        httpx.HTTPTransport, "handle_request", lambda _, sent: httpx.Response(200, json=gpu.answer(sent))
    )
    return gpu


def backend(**parameters):
    return OllamaBackend("unused", lambda: {"cores": 1, "gpus": "0"}, "m", parameters)


@pytest.mark.parametrize(
    ("memory", "parameters", "window"),
    [
        (80_000, {}, 32768),
        (80_000, {"num_ctx": 262144}, 131072),
        (42_000, {"num_ctx": 65536}, 25856),
        (42_000, {"num_ctx": 65536, "num_gpu": 20}, 65536),
        (0, {"num_ctx": 65536}, 65536),
    ],
)
def test_the_window_is_the_largest_that_the_user_the_model_and_the_gpu_allow(gpu, memory, parameters, window):
    gpu.memory = memory
    assert backend(**parameters).window() == window


def test_weights_that_do_not_fit_keep_a_usable_window_and_get_a_warning(gpu):
    gpu.memory = 24_000
    model = backend()
    assert "of the model fits the GPU" in model.load()
    assert model.window() == gpu.loads[-1] >= 8192


def test_a_second_chat_takes_over_a_fitted_window_but_not_a_chosen_one(gpu):
    gpu.memory = 42_000
    fitted = backend(num_ctx=65536).window()
    del gpu.loads[:-1]
    assert backend(num_ctx=65536).window() == fitted and set(gpu.loads) == {fitted}
    gpu.memory = 80_000
    backend(num_ctx=32768).load()
    assert backend(num_ctx=65536).window() == 65536
