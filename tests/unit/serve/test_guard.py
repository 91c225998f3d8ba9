"""The real application under uvicorn, in front of the scripted Ollama: who gets in, and ofa_client as the caller."""

import contextlib
import io
import json
import logging
import socket

import httpx
import pytest
import uvicorn
from ofa_client import Session, ask
from support.bare_ollama import SCRIPTED, BareOllama

from ofa.common import log
from ofa.common.ipc import in_background
from ofa.common.protocol import AuthPolicy, WorkerInfo
from ofa.model.ollama.backend import OllamaBackend
from ofa.serve import completions
from ofa.serve.app import _silence_library_logs, api_routes, build_app
from ofa.serve.guard import MAX_BODY_BYTES
from ofa.serve.peers import is_own_process
from ofa.serve.prompts import ServedMode

KEY = "the-right-key"
PNG = b"\x89PNG and so on"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights")
    manifest = weights / "manifests/registry.ollama.ai/library/echo/latest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"tools": True, "vision": True, "window": 200_000, "steps": [{"echo": True}]}))
    with contextlib.closing(BareOllama(SCRIPTED, weights)) as ollama:
        backend = OllamaBackend(ollama.socket, lambda: WorkerInfo(cores=1, gpus=None), "echo", {})
        yield backend


@contextlib.contextmanager
def serving(model, names=()):
    routes = api_routes({"ofa-code": ServedMode("Be brief.", str, None)}, model, True, None, {})
    app = build_app(routes, None, AuthPolicy(key=KEY, admits="key", names=names), quiet=True)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = "http://{}:{}".format(*listener.getsockname())
        thread = in_background(server.run, [listener])
        with httpx.Client(base_url=url, headers={"api-key": KEY}, trust_env=False) as client:
            client.get("/healthz")
            yield client
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def http(model):
    with serving(model) as client:
        yield client


@pytest.fixture
def scratch(http, tmp_path, monkeypatch):
    for name in ("OFA_BYOK_URL", "OFA_BYOK_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OFA_SCRATCH", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("LOGNAME", "a-user-with-no-scratch")
    (tmp_path / ".ofa_api_key").write_text(f"{KEY}\n")
    (tmp_path / ".ofa_serve_port").write_text(f"{http.base_url.port}\n")
    return tmp_path


def sent(reply):
    return json.loads(reply)["messages"][1:]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": f"Bearer {KEY}"}, 200),
        ({"Authorization": KEY}, 200),
        ({"x-api-key": KEY}, 200),
        ({"openai-api-key": KEY, "Authorization": "Bearer a-placeholder"}, 200),
        ({"Authorization": f"Bearer {KEY[:-1]}"}, 401),
        ({"Authorization": "clé".encode()}, 401),
        ({}, 401),
    ],
)
def test_the_key_is_taken_from_any_of_the_usual_headers(http, headers, status):
    assert http.get("/v1/models", headers={"api-key": "", **headers}).status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8123"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Host": "localhost:8123", "Origin": "http://127.0.0.1:8123"}, 200),
        ({"Host": "localhost:8123", "Origin": "http://localhost:8888"}, 403),
        ({"Host": "localhost:8123", "Origin": "http://example.org:8123"}, 403),
        ({"Host": "localhost.example.org"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_web_page_cannot_call_the_server(http, headers, status):
    assert http.get("/v1/models", headers=headers).status_code == status


def test_beyond_loopback_the_machines_names_and_addresses_count_too(model):
    with serving(model, ["login1"]) as http:
        hosts = ["Login1:80", "192.0.2.1:80", "example.org"]
        assert [http.get("/v1/models", headers={"Host": host}).status_code for host in hosts] == [200, 200, 403]


def test_an_oversized_body_is_refused_before_it_is_sent_or_as_soon_as_it_shows(http):
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as client:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\napi-key: {KEY}\r\n"
        client.sendall(f"{head}Content-Length: {MAX_BODY_BYTES + 1}\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 413"
    assert http.post("/v1/chat/completions", content=iter([bytes(MAX_BODY_BYTES), b"x"])).status_code == 413


def test_admitted_requests_are_logged_without_their_content_while_libraries_are_silent(model, monkeypatch):
    output = io.StringIO()
    monkeypatch.delenv(log.DEBUG_VARIABLE, raising=False)
    for logger in (logging.getLogger("ofa"), logging.root):
        monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    log.start_stream_log(output, "test")
    _silence_library_logs()
    with serving(model) as http:
        http.post(
            "/v1/chat/completions", json={"model": "ofa-code", "messages": [{"role": "user", "content": "Secret"}]}
        )
        http.get(f"/{KEY}")
        http.get("/v1/models", headers={"api-key": "wrong"})
    text = output.getvalue()
    assert "POST /v1/chat/completions 200" in text and "GET (another path) 404" in text
    assert "Secret" not in text and KEY not in text and "/v1/models" not in text
    assert not logging.getLogger("uvicorn.error").isEnabledFor(logging.ERROR)


def test_too_many_open_requests_get_a_429(model, monkeypatch):
    monkeypatch.setattr(completions, "MAX_OPEN_REQUESTS", 0)
    with serving(model) as http:
        body = {"model": "ofa-code", "messages": [{"role": "user", "content": "hi"}]}
        assert http.post("/v1/chat/completions", json=body).json()["error"]["type"] == "rate_limit_error"


def test_only_an_open_connection_has_an_owner():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            ends = client.getsockname(), client.getpeername()
            assert is_own_process(*ends)
            assert not is_own_process(listener.getsockname(), ("127.0.0.1", 1))
        assert not is_own_process(*ends)


def test_the_client_sends_context_the_ends_of_files_and_images(scratch):
    log, plot = scratch / "run.log", scratch / "plot.png"
    log.write_text("FIRST\n" + "é" * 20000 + "\n```LAST")
    plot.write_bytes(PNG)
    (question,) = sent(ask("Why?", context={"dt": 0.1}, file=log, image=plot, images=[PNG]))
    assert question["content"].startswith("Why?\n\nContext:\n{'dt': 0.1}\n\nThe end of the file")
    assert question["content"].endswith("```LAST\n````") and len(question["images"]) == 2
    assert "FIRST" not in question["content"] and "\ufffd" not in question["content"]
    assert "FIRST" in sent(ask("Why?", files=[log], full_file=True))[0]["content"]
    with pytest.raises(ValueError, match="not PNG"):
        ask("Why?", image=log)


def test_a_failed_question_leaves_the_history_as_it_was(scratch):
    session = Session()
    session.ask("One?")
    with pytest.raises(RuntimeError, match=r"400.*context window"):
        session.ask("word " * 50000)
    with pytest.raises(FileNotFoundError):
        session.ask("Two?", file=scratch / "absent")
    assert [message["content"] for message in sent(session.ask("Three?"))[::2]] == ["One?", "Three?"]
    assert repr(session) == "Session(model='ofa-code', turns=2)"
    session.clear()
    assert len(sent(session.ask("Four?"))) == 1


def test_the_client_takes_arguments_then_variables_then_files(http, scratch, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("OFA_BYOK_TOKEN", "a-wrong-key")
    with pytest.raises(RuntimeError, match="does not have your key"):
        ask("hi")
    assert sent(ask("hi", token=KEY))
    (scratch / ".ofa_serve_port").unlink()
    with pytest.raises(RuntimeError, match="No ofa server was found"):
        ask("hi")
    for ending in ("", "/", "/v1", "/v1/"):
        monkeypatch.setenv("OFA_BYOK_URL", f"{http.base_url}{ending}")
        assert sent(ask("hi", token=KEY))
    with pytest.raises(RuntimeError, match="not a server's URL"):
        ask("hi", url="localhost:80")


def test_the_client_tells_a_stranger_nothing(scratch, server):
    server.files["/healthz"] = b'{"status": "ok"}'
    (scratch / ".ofa_serve_port").write_text(str(server.port))
    with pytest.raises(RuntimeError, match="nothing was sent"):
        ask("A secret.")
    assert [path for path, _ in server.requests] == ["/healthz"] and KEY not in str(server.requests)


def test_the_client_gives_up_on_a_port_that_never_answers(scratch):
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(RuntimeError, match="No ofa server answers"):
        ask("hi", url="http://{}:{}".format(*mute.getsockname()), timeout=1000)
