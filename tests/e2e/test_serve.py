"""The server's life on a shared machine, and the real models behind it."""

import base64
import json
import os
import signal
import socket
import subprocess

import openai
import pymupdf
import pytest
from support.file_server import FileServer
from support.serving import CLIENTS, Server, free_port, pid_of
from support.site import DEMO_MODEL, LMOD, SOURCE, wait_for

from ofa.model.openai.backend import EndpointBackend

HELLO = {"text": "Hello there."}
SERVE = "ofa --serve --no-rag"
STORY = "Write a long story about a lighthouse."
ANSWER = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}
DECIDE = {"type": "function", "function": {"name": "decide", "parameters": {**ANSWER, "additionalProperties": False}}}
WITH_USAGE = {"include_usage": True}
ASK = """
from ofa_client import ask
try:
    print(ask("hi"))
except RuntimeError as error:
    print(error)
"""
# This script takes a port, relays its traffic to a port that it is told later, and prints what it sees.
RELAY = """
import select, socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening")
ends = [socket.create_connection(("127.0.0.1", int(input()))), listener.accept()[0]]
while data := (source := select.select(ends, [], [])[0][0]).recv(65536):
    print(data)
    ends[source is ends[0]].sendall(data)
"""


def status_for(user, url):
    return user.output(["curl", "-so", "/dev/null", "-w", "%{http_code}", url])


def test_the_server_outlives_ollama_and_its_allocation_until_ofa_stop(user):
    user.script_model({"text": "word " * 10000, "pause": 0.05})
    user.configure('[site]\nlogin_host = "login.example.org"\n')
    server = Server(user, f"nohup {SERVE} --serve-local-port 8123")
    os.killpg(server.running.process.pid, signal.SIGHUP)
    tunnel = (
        f"ssh -N -L 8123:127.0.0.1:{server.port} -J {user.name}@login.example.org {user.name}@{socket.gethostname()}"
    )
    assert f"{tunnel}\n" in server.running.stderr
    files = [user.home / "scratch" / name for name in (".ofa_api_key", ".ofa_serve_port")]
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 2 and int(files[1].read_text()) == server.port
    with pytest.raises(openai.BadRequestError, match="--serve-enable-tools"):
        server.chat(tools=[DECIDE])

    stream = server.chat(stream=True)
    status = user.model_status()
    assert status["url"] == f"{server.url}/v1"
    os.kill(pid_of(user, "ollama serve"), signal.SIGKILL)
    with pytest.raises(openai.APIError, match=r"broke off|was lost"):
        list(stream)
    user.script_model(HELLO)
    assert server.text() == "Hello there." and user.queue() == [status["job"]]
    user.output(["scancel", status["job"]])
    wait_for(lambda: user.model_status()["state"] == "stopped", "the allocation's end")
    assert server.text() == "Hello there." and user.model_status()["job"] != status["job"]

    assert f"Stopped the server at {server.url}/v1" in user.output("ofa stop")
    assert server.running.finish().status == 0
    assert user.model_status()["url"] is None and not files[1].exists()
    user.assert_nothing_is_left()


def test_with_no_key_only_the_owner_is_answered_and_a_refused_allocation_is_explained(user, other_user):
    user.script_model(HELLO)
    refused = user.run(f"{SERVE} --serve-no-auth --serve-host 0.0.0.0")
    assert refused.status == 1 and "only on loopback" in refused.stderr
    server = Server(user, f"{SERVE} --serve-no-auth --serve-quiet", OFA_PARTITION="absent")
    assert [status_for(account, f"{server.url}/v1/models") for account in (user, other_user)] == ["200", "403"]
    body = json.dumps({"model": "ofa-code", "messages": [{"role": "user", "content": "hi"}]})
    assert "OFA_PARTITION" in user.output(["curl", "-s", "-d", body, f"{server.url}/v1/chat/completions"])
    assert "GET" not in server.running.stderr
    server.running.process.send_signal(signal.SIGINT)
    assert server.running.finish().status == 130
    user.assert_nothing_is_left()


def test_the_client_avoids_whoever_took_the_stale_port_and_follows_the_server_to_its_new_one(user, other_user):
    user.script_model(HELLO)
    ask = f"source {LMOD}; module use {user.site.prefix}/modulefiles; module load assistant; python3 ask.py"
    user.write("ask.py", ASK)
    killed = Server(user, SERVE)
    assert user.output(ask) == "Hello there.\n"
    killed.running.process.kill()
    wait_for(lambda: "No ofa server answers" in user.output(ask), "the server's end")
    assert user.model_status()["url"] is None

    relay = other_user.start(["python3", "-uc", RELAY, killed.port], stdin=subprocess.PIPE)
    wait_for(lambda: "listening" in relay.stdout, "the other user's relay")
    moved = Server(user, SERVE)
    assert moved.port != killed.port and moved.key == killed.key
    relay.process.stdin.write(b"%d\n" % moved.port)
    relay.process.stdin.close()
    assert "nothing was sent" in user.output(ask, OFA_BYOK_URL=killed.url)
    assert "x-ofa-proof" in relay.stdout and moved.key not in relay.stdout and "Bearer" not in relay.stdout
    assert user.output(ask) == "Hello there.\n"


def test_the_example_sends_its_plot_to_an_endpoint_from_python_3_8(user, tmp_path):
    endpoint = FileServer()
    verdict = '```json\n{"only_noise": true, "reason": "No pattern."}\n```'
    event = {"choices": [{"delta": {"content": verdict}, "finish_reason": "stop"}]}
    endpoint.files["/v1/chat/completions"] = f"data: {json.dumps(event)}\n\n".encode()
    server = Server(user, f"{SERVE} --model seer", OFA_ENDPOINT=f"{endpoint.url}/v1", OFA_ENDPOINT_KEY="the-sites")
    variables = {"OFA_BYOK_URL": f"{server.url}/v1", "OFA_BYOK_TOKEN": server.key, "HOME": str(tmp_path)}
    example = [CLIENTS / "env/bin/python3.8", "-B", SOURCE / "examples/judge_a_fit.py"]
    output = subprocess.check_output(
        example, env={**variables, "PYTHONPATH": f"{user.site.prefix}/current/client"}, text=True
    )
    endpoint.close()
    assert output == "Degree 1: No pattern.\nKeeping degree 1.\n"
    text, image = json.loads(endpoint.bodies[0])["messages"][1]["content"]
    assert "'residuals': [" in text["text"] and endpoint.requests[-1][1]["Authorization"] == "Bearer the-sites"
    assert pymupdf.Pixmap(base64.b64decode(image["image_url"]["url"].partition(",")[2])).width == 600


def check_real_model(server):
    *pieces, last, counts = server.chat(STORY, max_tokens=12, temperature=0, stream=True, stream_options=WITH_USAGE)
    story = "".join(piece.choices[0].delta.content for piece in pieces)
    assert last.choices[0].finish_reason == "length"
    assert counts.usage.completion_tokens == 12 and counts.usage.prompt_tokens > 100
    word = story.split()[3]
    (stopped,) = server.chat(STORY, max_tokens=12, temperature=0, stop=[word]).choices
    assert (stopped.message.content.strip(), stopped.finish_reason) == (story.partition(word)[0].strip(), "stop")
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": DECIDE["function"]["parameters"]}}
    assert json.loads(server.text("Is water wet?", temperature=0, response_format=form)).keys() == {"sure"}
    forced = server.chat("Is water wet?", temperature=0, tools=[DECIDE], tool_choice="required")
    (call,) = forced.choices[0].message.tool_calls
    assert call.function.name == "decide" and json.loads(call.function.arguments).keys() == {"sure"}
    with pytest.raises(openai.BadRequestError) as refusal:
        server.chat("word " * 9000)
    assert refusal.value.code == "context_length_exceeded"


def test_the_bare_image_serves_the_real_model(user):
    user.environment.update(PATH=f"{user.site.apptainer.parent}:{user.environment['PATH']}", SLURM_CPUS_ON_NODE=1)
    run = f"apptainer run -B {user.site.prefix}/models {user.site.prefix}/ofa.sif --serve"
    unseen = user.run(run, OFA_SCRATCH="/projects/me")
    assert unseen.status == 1 and "apptainer run -B /projects/me" in unseen.stderr, unseen
    server = Server(user, f"{run} --no-rag --serve-enable-tools")
    check_real_model(server)
    runner, stream = pid_of(user, "ollama runner"), server.chat(STORY, stream=True, temperature=0)
    os.kill(pid_of(user, "ollama serve"), signal.SIGKILL)
    with pytest.raises(openai.APIError, match="connection to the model was lost"):
        list(stream)
    assert server.text(max_tokens=3) and runner not in user.processes()
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}}
    with pytest.raises(openai.BadRequestError, match="does not see images"):
        server.chat([{"role": "user", "content": [picture]}])
    assert f"Stopped the server at {server.url}/v1" in user.output("ofa stop")
    assert server.running.finish().status == 0
    user.assert_nothing_is_left()


@pytest.fixture
def llama_cpp(site):
    weights = max((site.prefix / "models/blobs").iterdir(), key=lambda blob: blob.stat().st_size)
    port = free_port()
    options = ["--model", weights, "--alias", DEMO_MODEL, "--ctx-size", "2048", "--threads", "1", "--api-key", "k"]
    command = [CLIENTS / "env/bin/llama-server", "--host", "127.0.0.1", "--port", str(port), "--log-disable", *options]
    with subprocess.Popen(command) as process:
        try:
            health = ["curl", "--noproxy", "*", "-sfo", "/dev/null", f"http://127.0.0.1:{port}/health"]
            wait_for(lambda: subprocess.call(health) == 0, "llama.cpp", seconds=100)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_a_sites_llama_cpp_serves_everything_with_no_allocation(user, llama_cpp):
    assert EndpointBackend(llama_cpp, "k", DEMO_MODEL, {}).window() == 2048
    assert EndpointBackend(llama_cpp, "k", "any name", {}).abilities() == (134515008, True)
    user.environment.update(OFA_ENDPOINT=llama_cpp, OFA_ENDPOINT_KEY="k", OFA_MODEL=DEMO_MODEL, OFA_NUM_PREDICT=60)
    server = Server(user, f"{SERVE} --serve-enable-tools")
    server.wait_until_said(f"Requests go to {DEMO_MODEL} at {llama_cpp}")
    check_real_model(server)
    assert user.run("ofa --no-rag --approve read-only 'Say hello.'").stdout.strip()
    assert user.model_status()["state"] == "stopped" and user.queue() == []
