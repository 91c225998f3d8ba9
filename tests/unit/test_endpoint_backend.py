"""What other OpenAI-compatible servers send and Ollama, in tests/e2e/test_contract.py, does not."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ofa.errors import ModelError
from ofa.model.backend import DEFAULT_CONTEXT, Message, PassingModelError, ToolCall, Usage
from ofa.model.endpoint_backend import EndpointBackend
from ofa.model.hangup import Hangup

END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


def ask(server, reply, images=(), **parameters):
    if isinstance(reply, list):
        reply = "".join(f": ping\n\ndata: {json.dumps(event)}\n\n" for event in reply).encode()
    server.files["/v1/chat/completions"] = reply
    backend = EndpointBackend(f"{server.url}/v1", "key", "m", parameters)
    return list(backend.chat([Message("user", "Hi.", images=images)]))


def piece(index, **function):
    call = {"index": index, "id": f"id{index}" if "name" in function else None, "function": function}
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


def test_calls_that_arrive_in_interleaved_pieces_are_joined(server):
    reply = [piece(0, name="read", arguments='{"pa'), piece(1, name="jobs"), piece(0, arguments='th": "a"}')]
    calls = [delta.call for delta in ask(server, [*reply, END, {"choices": [], "usage": {}}]) if delta.call]
    assert calls == [ToolCall("read", {"path": "a"}, "id0"), ToolCall("jobs", {}, "id1")]


def test_only_standard_parameters_are_sent_with_the_key(server):
    ask(server, [END], temperature=0, top_k=40, num_predict=-1)
    assert json.loads(server.bodies[0]).keys() == {"model", "stream", "stream_options", "messages", "temperature"}
    assert server.requests[0][1]["Authorization"] == "Bearer key"


@pytest.mark.parametrize(
    "reply",
    [
        [{"choices": [{"delta": {"content": "Half a"}}]}],
        [piece(0, name="read", arguments='{"pa'), END],
        [piece(0, name="read", arguments="7"), END],
        [{"error": {"message": "overloaded"}}],
        [None],
        503,
    ],
)
def test_a_broken_reply_can_be_retried(server, reply):
    with pytest.raises(PassingModelError):
        ask(server, reply)


@pytest.mark.parametrize(("status", "advice"), [(401, "OFA_ENDPOINT_KEY"), (404, "ends in /v1")])
def test_a_refusal_names_the_setting_and_is_not_retried(server, status, advice):
    with pytest.raises(ModelError, match=advice) as error:
        ask(server, status)
    assert not isinstance(error.value, PassingModelError)


def test_images_go_as_data_urls_and_the_token_counts_come_last(server):
    counts = {"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 3}}
    assert ask(server, [END, counts], images=(b"\x89PNG", b"\xff\xd8\xff"))[-1].usage == Usage(12, 3)
    text, *images = json.loads(server.bodies[0])["messages"][0]["content"]
    assert text == {"type": "text", "text": "Hi."}
    urls = [image["image_url"]["url"] for image in images]
    assert urls == ["data:image/png;base64,iVBORw==", "data:image/jpeg;base64,/9j/"]


@pytest.mark.parametrize(
    ("listed", "parameters", "window"),
    [
        ({"max_model_len": 131072}, {}, 131072),
        ({"max_model_len": 131072}, {"num_ctx": 4096}, 4096),
        ({"meta": {"n_ctx": 2048, "n_ctx_train": 8192}}, {"num_ctx": 4096}, 2048),
        ({}, {"num_ctx": 65536}, 65536),
        ({"id": "another", "max_model_len": 9}, {}, DEFAULT_CONTEXT),
    ],
)
def test_the_window_is_the_listed_one_within_the_users_bound(server, listed, parameters, window):
    server.files["/v1/models"] = json.dumps({"data": [{"id": "m", **listed}]}).encode()
    assert EndpointBackend(f"{server.url}/v1", "", "m", parameters).window() == window


def test_a_hangup_ends_a_request_that_has_no_reply_yet():
    hangup = Hangup()
    with socket.create_server(("127.0.0.1", 0)) as busy, ThreadPoolExecutor() as pool:
        backend = EndpointBackend("http://{}:{}/v1".format(*busy.getsockname()), "", "m", {})
        reply = pool.submit(list, backend.chat([Message("user", "Hi.")], hangup=hangup))
        with busy.accept()[0] as connection:
            assert connection.recv(4) == b"POST"
            hangup.now()
            assert isinstance(reply.exception(timeout=30), ModelError)
