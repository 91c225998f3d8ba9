"""What other OpenAI-compatible servers send and Ollama, in tests/e2e/test_ollama_contract.py, does not."""

import contextlib
import email.utils
import io
import json
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.app.tool_trial import try_a_call
from ofa.common import log
from ofa.common.errors import ImagesRefusedError, ModelError
from ofa.model.backend import (
    DEFAULT_CONTEXT,
    Abilities,
    BadRequestError,
    Message,
    ToolCall,
    TransientModelError,
    Usage,
)
from ofa.model.cancellation import Cancellation
from ofa.model.openai.backend import EndpointBackend
from ofa.model.openai.stream import read_reply
from ofa.model.thinking_level import ThinkingChoice

END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
CHAT = "/v1/chat/completions"
HI = [Message("user", "Hi.")]
READ = ToolCall("read", {"path": "a"}, "call_1")
AFTER_A_CALL = [*HI, Message("assistant", "Looking.", (READ,), thinking="Hm."), Message("tool", "x", answers=READ)]


def stream(*events):
    return "".join(f": ping\n\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def ask(server, reply, images=(), **parameters):
    server.files[CHAT] = stream(*reply) if isinstance(reply, list) else reply
    backend = EndpointBackend(f"{server.url}/v1", "key", "m", parameters)
    return list(backend.chat([Message("user", "Hi.", images=images)]))


def make_backend(server, level="", notices=None, **listed):
    server.files["/v1/models"] = json.dumps({"data": [{"id": "m", **listed}]}).encode()
    server.files.setdefault(CHAT, stream(END))
    notify = ([] if notices is None else notices).append
    return EndpointBackend(f"{server.url}/v1", "", listed.get("id", "m"), {}, ThinkingChoice(level), notify)


def sent_body(server, backend, messages=HI, **more):
    list(backend.chat(messages, **more))
    return json.loads(server.bodies[-1])


@pytest.fixture
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(Cancellation, "wait", lambda _, seconds: pauses.append(seconds))
    return pauses


def call_piece(index, **function):
    call = {"index": index, "id": f"id{index}" if "name" in function else None, "function": function}
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


def test_calls_that_arrive_in_interleaved_pieces_are_joined(server):
    reply = [
        call_piece(0, name="read", arguments='{"pa'),
        call_piece(1, name="jobs"),
        call_piece(0, arguments='th": "a"}'),
    ]
    calls = [delta.call for delta in ask(server, [*reply, END, {"choices": [], "usage": {}}]) if delta.call]
    assert calls == [ToolCall("read", {"path": "a"}, "id0"), ToolCall("jobs", {}, "id1")]


def test_a_requests_timings_are_logged_without_its_content(server, monkeypatch):
    output, counts = io.StringIO(), {"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 3}}
    monkeypatch.setattr(logging.getLogger("ofa"), "handlers", [])
    log.start_stream_log(output, "test")
    ask(server, [{"choices": [{"delta": {"content": "Secret"}}]}, END, counts])
    with pytest.raises(TransientModelError):
        ask(server, [{"error": {"message": "Secret"}}])
    *_, finished, failed = output.getvalue().splitlines()
    assert "s to the first token" in finished and "12 prompt and 3 reply tokens" in finished
    assert "failed with TransientModelError" in failed
    assert "Secret" not in output.getvalue() and "Hi." not in output.getvalue()


def test_only_standard_parameters_are_sent_with_the_key(server):
    ask(server, [END], temperature=0, top_k=40, num_predict=-1)
    assert json.loads(server.bodies[0]).keys() == {"model", "stream", "stream_options", "messages", "temperature"}
    assert server.requests[0][1]["Authorization"] == "Bearer key"


@pytest.mark.parametrize(
    "reply",
    [
        [{"choices": [{"delta": {"content": "Half a"}}]}],
        [call_piece(0, name="read", arguments='{"pa'), END],
        [call_piece(0, name="read", arguments="7"), END],
        [{"error": {"message": "overloaded"}}],
        [None],
        [{"choices": [{"delta": {}, "finish_reason": "abort"}]}],
        502,
    ],
)
def test_a_broken_reply_can_be_retried(server, reply):
    with pytest.raises(TransientModelError):
        ask(server, reply)


@pytest.mark.parametrize(("status", "advice"), [(401, "OFA_ENDPOINT_KEY"), (404, "ends in /v1")])
def test_a_refusal_names_the_setting_and_is_not_retried(server, status, advice):
    with pytest.raises(ModelError, match=advice) as error:
        ask(server, status)
    assert not isinstance(error.value, TransientModelError)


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


def test_cancelling_ends_a_request_that_has_no_reply_yet():
    cancellation = Cancellation()
    with socket.create_server(("127.0.0.1", 0)) as busy, ThreadPoolExecutor() as pool:
        backend = EndpointBackend("http://{}:{}/v1".format(*busy.getsockname()), "", "m", {})
        reply = pool.submit(list, backend.chat([Message("user", "Hi.")], cancellation=cancellation))
        busy.accept()[0].close()  # it has no list of models
        with busy.accept()[0] as connection:
            assert connection.recv(4) == b"POST"
            cancellation.cancel()
            assert isinstance(reply.exception(timeout=30), ModelError)


def test_nulls_are_taken_wherever_a_server_puts_them(server):
    nothing = [{"choices": None, "error": None, "usage": None}, {"choices": [{"delta": None}]}, {}]
    text = {"choices": [{"delta": {"content": "Hi", "tool_calls": None, "reasoning": None}}]}
    deltas = ask(server, [*nothing, text, {"choices": [{"delta": None, "finish_reason": "stop"}]}, *nothing])
    assert "".join(delta.text for delta in deltas) == "Hi"


@given(st.lists(st.text(), min_size=1, max_size=3), st.integers(1, 9), st.sampled_from(["own", 0, None]), st.booleans())
def test_calls_are_joined_however_they_are_cut_and_numbered(paths, size, index, repeats):
    calls, events = [ToolCall("read", {"path": path}, f"id{n}") for n, path in enumerate(paths)], []
    for number, call in enumerate(calls):
        text = json.dumps(call.arguments)
        for start in range(0, len(text), size):
            is_named = repeats or not start
            function = {"name": call.name if is_named else None, "arguments": text[start : start + size]}
            part = {"index": number if index == "own" else index, "id": is_named and call.id, "function": function}
            events.append({"choices": [{"delta": {"tool_calls": [part]}}]})
    assert [delta.call for delta in read_reply([stream(*events, END)], 60, False) if delta.call] == calls


def test_a_call_that_the_token_limit_cut_is_reported_as_that(server):
    deltas = ask(server, [call_piece(0, name="read", arguments='{"pa'), {"choices": [{"finish_reason": "length"}]}])
    assert deltas[-1].truncated and not any(delta.call for delta in deltas)


def test_a_busy_service_is_asked_again_when_it_says(server, pauses):
    date = email.utils.formatdate(time.time() + 200, usegmt=True)
    answers = [(429, {"Retry-After": 7}, b""), (503, {"Retry-After": date}, b""), (429, {"Retry-After": "?"}, b"")]
    server.files[CHAT], notices = iter([*answers, stream(END)]).__next__, []
    list(make_backend(server, notices=notices).chat(HI))
    assert pauses == [7, pytest.approx(170, abs=30), 4] and "busy (429). Asking again in 7 s" in notices[0]


@pytest.mark.parametrize(("headers", "waits", "when"), [({}, 6, "later"), ({"Retry-After": 3600}, 0, "in 60 minutes")])
def test_a_service_that_stays_busy_is_given_up(server, pauses, headers, waits, when):
    with pytest.raises(ModelError, match=f"Over quota. Try again {when}") as error:
        ask(server, (429, headers, b'{"error": {"message": "Over quota."}}'))
    assert len(pauses) == waits and not isinstance(error.value, TransientModelError)


@pytest.mark.parametrize("meanwhile", [b"", b": ping\n\n", b'data: {"choices": [{"delta": {"content": ""}}]}\n\n'])
def test_a_stalled_stream_is_noticed_even_if_it_pings(meanwhile):
    with socket.create_server(("127.0.0.1", 0)) as hung, ThreadPoolExecutor() as pool:
        backend = EndpointBackend("http://{}:{}/v1".format(*hung.getsockname()), "", "m", {}, timeout=0.3)
        reply = pool.submit(list, backend.chat(HI))
        hung.accept()[0].close()
        with hung.accept()[0] as connection:
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + stream({"choices": [{"delta": {"content": "Half"}}]}))
            while not reply.done():
                with contextlib.suppress(OSError):
                    connection.sendall(meanwhile)
                time.sleep(0.02)
    assert isinstance(reply.exception(), TransientModelError) and "endpoint_timeout" in str(reply.exception())


@pytest.mark.parametrize(
    ("listed", "parameters"),
    [
        ({"owned_by": "llamacpp", "meta": {"n_params": 2533539840}}, 2533539840),
        ({"owned_by": "vllm", "root": "/models/granite-3.3-2b-instruct"}, 2 * 10**9),
        ({"id": "Qwen/Qwen3-30B-A3B"}, 30 * 10**9),
        ({"id": "Qwen2.5-7B-Instruct-1M"}, 7 * 10**9),
        ({"id": "Qwen3-0.6B"}, 6 * 10**8),
        ({"id": "Mixtral-8x7B"}, 0),
        ({"id": "gemma-4-E2B"}, 0),
        ({"id": "gpt-4.1-mini"}, 0),
    ],
)
def test_the_size_is_the_listed_one_or_else_the_one_in_the_name(server, listed, parameters):
    assert make_backend(server, **listed).abilities() == Abilities(parameters, tool_choice=True)


OFF = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}


@pytest.mark.parametrize(
    ("listed", "level", "schema", "fields"),
    [
        ({"owned_by": "vllm"}, "", None, {}),
        ({"owned_by": "vllm"}, "off", None, OFF),
        ({"owned_by": "vllm"}, "high", {"type": "object"}, OFF),
        ({"owned_by": "llamacpp", "id": "SmolLM3-3B"}, "", None, OFF),
        ({"owned_by": "vllm", "id": "openai/gpt-oss-20b"}, "off", None, {"reasoning_effort": "low"}),
        ({"owned_by": "vllm", "id": "openai/gpt-oss-20b"}, "high", None, {"reasoning_effort": "high"}),
        ({"owned_by": "openai"}, "off", None, {"reasoning_effort": "none"}),
    ],
)
def test_thinking_is_asked_for_in_the_servers_own_way(server, listed, level, schema, fields):
    body = sent_body(server, make_backend(server, level, **listed), schema=schema)
    assert {name: body[name] for name in body.keys() & {"reasoning_effort", *OFF}} == fields


def test_the_thinking_behind_a_call_is_sent_back(server):
    _, call, result = sent_body(server, make_backend(server), AFTER_A_CALL)["messages"]
    assert (call["reasoning"], call["reasoning_content"], call["content"]) == ("Hm.", "Hm.", "Looking.")
    assert call["tool_calls"][0]["id"] == result["tool_call_id"] == "call_1"


@pytest.mark.parametrize("field", [b'"reasoning_content"', b'"reasoning_effort"', b'"reasoning'])
def test_only_what_a_service_refuses_is_left_out_and_it_is_not_sent_again(server, field):
    server.files[CHAT], notices = lambda: 400 if field in server.bodies[-1] else stream(END), []
    backend = make_backend(server, "high", notices)
    body = sent_body(server, backend, AFTER_A_CALL)
    assert ("reasoning_effort" in body) == (b"content" in field) == (not notices)
    assert ("reasoning" in body["messages"][1]) == (b"effort" in field)
    server.bodies.clear()
    assert sent_body(server, backend, AFTER_A_CALL) == body and len(server.bodies) == 1


def test_mistral_gets_its_order_of_roles_and_its_ids(server):
    messages = [*HI, *AFTER_A_CALL, Message("user", "A note."), Message("user", "Go on.")]
    got = sent_body(server, make_backend(server, id="mistralai/Devstral-Small-2507"), messages)["messages"]
    assert [each["role"] for each in got] == ["user", "assistant", "tool", "assistant", "user"]
    assert got[1].keys() == {"role", "content", "tool_calls"} and not got[1]["content"]
    assert got[1]["tool_calls"][0]["id"] == got[2]["tool_call_id"] == "call00000"


@pytest.mark.parametrize(
    ("reason", "kind"), [("m is not a multimodal model", ImagesRefusedError), ("No.", BadRequestError)]
)
def test_only_a_refusal_of_images_counts_as_one(server, reason, kind):
    with pytest.raises(kind, match=reason):
        ask(server, (400, {}, json.dumps({"object": "error", "message": reason}).encode()), images=(b"\x89PNG",))


def text_reply(text):
    return stream({"choices": [{"delta": {"content": text}}]}, END)


NATIVE = stream(call_piece(0, name="read", arguments='{"path": "notes.txt"}'), END)


@pytest.mark.parametrize(
    ("replies", "finding"),
    [
        ([NATIVE], "by itself."),
        ([text_reply("I would read it."), NATIVE], "once it had to."),
        ([text_reply('<tool_call>{"name": "read", "arguments": {"path": "notes.txt"}}</tool_call>')], "has no parser"),
    ],
)
def test_doctors_trial_says_how_the_call_came(server, replies, finding):
    server.files[CHAT] = iter(replies).__next__
    assert finding in try_a_call(make_backend(server))


@pytest.mark.parametrize(
    "reply", [text_reply("Done."), stream(call_piece(0, name="read", arguments='{"path": "b"}'), END)]
)
def test_doctors_trial_fails_without_the_right_call(server, reply):
    server.files[CHAT] = reply
    with pytest.raises(ModelError, match=r"no valid tool call.*--tool-call-parser"):
        try_a_call(make_backend(server))
