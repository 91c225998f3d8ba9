"""The API, from real clients to one server in the image. The model's choices are scripted."""

import json
import math
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from support.serving import CLIENTS, SECRET, Server, add_private_note, pid_of
from support.site import User, wait_for

ECHO = {"echo": True}
PLACE = {"type": "object", "properties": {"at": {"type": "object", "properties": {"city": {"type": "string"}}}}}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Today's.", "parameters": PLACE}}
CALLS = [["weather", {"at": {"city": "Oslo"}}], ["weather", {"at": {"city": "Lima"}}]]
QUESTIONS = ["How do I submit a job array with sbatch?", "How do I ask Slurm for a GPU?", "What does scancel do?"]
LITELLM = """
import json, sys, litellm
call = dict(model="openai/ofa-code", api_base=sys.argv[1], api_key=input(), tools=[json.loads(sys.argv[2])])
messages = [{"role": "user", "content": "Weather?"}]
chunks = list(litellm.completion(messages=messages, stream=True, **call))
messages.append(litellm.stream_chunk_builder(chunks).choices[0].message)
for each in messages[-1].tool_calls:
    messages.append({"role": "tool", "tool_call_id": each.id, "content": f"Rain in {each.function.arguments}"})
print(litellm.completion(messages=messages, **call).choices[0].message.content)
"""


@pytest.fixture(scope="module")
def server(site):
    user = User(site)
    user.script_model(ECHO)
    user.write(user.home / "scratch/.ofa_prefs.txt", "Always use metric units.\n")
    yield Server(user, "ofa --serve --serve-enable-tools")
    user.close()


@pytest.fixture
def script(server):
    server.user.script_model(ECHO)
    return server.user.script_model


def test_each_mode_is_a_model_with_its_prompt_the_memory_and_then_the_clients_own(server, script):
    assert {"ofa-code", "ofa-hpc"} <= {model.id for model in server.openai.models.list()}
    assert server.openai.models.retrieve("ofa-hpc").id == "ofa-hpc"
    messages = [{"role": "developer", "content": "Talk like a pirate."}, {"role": "user", "content": "hi"}]
    system, question = server.echoed(messages, "ofa-hpc")["messages"]
    places = [system["content"].index(text) for text in ("You are ofa", "#SBATCH", "metric units", "pirate")]
    assert places == sorted(places) and question == messages[1]
    assert "#SBATCH" not in server.echoed(messages)["messages"][0]["content"]


def test_each_request_of_a_conversation_begins_as_the_last_one_did(server, script):
    history, sent = [], []
    for question in QUESTIONS:
        history.append({"role": "user", "content": question})
        earlier, sent = sent, server.echoed(history, "ofa-hpc")["messages"]
        assert sent[: len(earlier)] == earlier
        assert sent[-1]["content"].startswith("<doc source=") and sent[-1]["content"].endswith(question)
        history.append({"role": "assistant", "content": "Like so."})


def test_passages_are_dropped_before_a_clients_text_is_refused(server, script):
    script(ECHO, window=6000)
    assert server.echoed(QUESTIONS[0], "ofa-hpc")["messages"][1]["content"] == QUESTIONS[0]
    with pytest.raises(openai.BadRequestError) as refusal:
        server.chat("word " * 2000, stream=True)
    assert refusal.value.code == "context_length_exceeded"


def test_sampling_stop_and_the_format_reach_the_model(server, script):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    options = {"temperature": 0, "top_p": 0.5, "seed": 7, "presence_penalty": 1}
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    sent = server.echoed(**options, stop="END", max_completion_tokens=9, response_format=form, extra_body={"top_k": 3})
    assert {**options, "stop": ["END"], "num_predict": 9, "top_k": 3}.items() <= sent["options"].items()
    assert sent["format"] == schema and sent["truncate"] is False


@pytest.mark.parametrize("streams", [False, True])
def test_parallel_calls_go_to_the_client_and_their_results_to_the_model(server, script, streams):
    script({"thinking": "Two places.", "calls": CALLS}, ECHO)
    messages = [{"role": "user", "content": "Weather?"}]
    if streams:
        with server.openai.chat.completions.stream(model="ofa-code", messages=messages, tools=[WEATHER]) as stream:
            (choice,) = stream.get_final_completion().choices
    else:
        (choice,) = server.chat(messages, tools=[WEATHER]).choices
    calls = choice.message.tool_calls
    assert [[call.function.name, json.loads(call.function.arguments)] for call in calls] == CALLS
    assert choice.finish_reason == "tool_calls" and calls[0].id != calls[1].id
    assert choice.message.reasoning_content == "Two places."
    messages += [choice.message, *({"role": "tool", "tool_call_id": call.id, "content": "Rain."} for call in calls)]
    sent = server.echoed(messages, tools=[WEATHER])
    assert sent["tools"] == [WEATHER] and len(sent["messages"][2]["tool_calls"]) == 2
    assert sent["messages"][3:] == [{"role": "tool", "content": "Rain.", "tool_name": "weather"}] * 2


def test_a_client_can_forbid_calls_or_allow_only_one(server, script):
    assert server.echoed(tools=[WEATHER], tool_choice="none")["tools"] == []
    script({"calls": CALLS})
    assert len(server.chat(tools=[WEATHER], parallel_tool_calls=False).choices[0].message.tool_calls) == 1


def test_a_format_holds_for_the_answer_and_still_lets_the_model_call(server, script):
    both = {"tools": [WEATHER], "response_format": {"type": "json_object"}}
    assert server.echoed(**both)["format"] == {"type": "object"}
    script({"text": "Let me see.", "calls": CALLS})
    message = server.chat(**both).choices[0].message
    assert len(message.tool_calls) == 2 and not message.content


def test_litellm_makes_a_whole_round_trip(server, script):
    script({"calls": CALLS}, {"expect": "Lima", "text": "Take an umbrella."})
    command = [CLIENTS / "litellm/bin/python", "-c", LITELLM, f"{server.url}/v1", json.dumps(WEATHER)]
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    result = subprocess.run(command, input=server.key, env=offline, capture_output=True, text=True, timeout=200)
    assert result.stdout.endswith("Take an umbrella.\n"), result.stderr


def test_32_streams_at_once_are_neither_lost_nor_mixed(server, script):
    def heard(number):
        chunks = list(server.chat(f"hello {number}", stream=True))
        assert len({chunk.id for chunk in chunks}) == 1 and chunks[-1].choices[0].finish_reason == "stop"
        sent = json.loads("".join(chunk.choices[0].delta.content or "" for chunk in chunks))
        return sent["messages"][-1]["content"].split()[-1]

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(heard, range(32))) == [str(number) for number in range(32)]


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_leaves_ends_the_generation(server, script, streams):
    script({"text": "word " * 10000, "pause": 0.05})
    server.wait_until_said("is loaded")
    threads = Path(f"/proc/{pid_of(server.user, 'ollama serve')}/task")
    body = json.dumps({"model": "ofa-code", "messages": [{"role": "user", "content": "hi"}], "stream": streams})
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\napi-key: {server.key}\r\n"
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_for(lambda: len(list(threads.iterdir())) == 2, "the generation")
    wait_for(lambda: len(list(threads.iterdir())) == 1, "its end")


def test_a_failure_has_its_status_and_openais_shape(server, script):
    with pytest.raises(openai.NotFoundError, match="Did you mean ofa-code"):
        server.chat(model="ofa-cod")
    with pytest.raises(openai.BadRequestError, match="fetches no URL"):
        server.chat([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": server.url}}]}])
    for method, path, status in [("GET", "/v2", 404), ("GET", "/v1/embeddings", 405), ("POST", "/v1/embeddings", 400)]:
        response = server.http.request(method, path, headers=server.authorized)
        assert response.status_code == status and set(response.json()["error"]) == {"message", "type", "param", "code"}
    script({"fail": 2, "text": "At last."})
    with pytest.raises(openai.InternalServerError, match="error parsing tool call") as failure:
        server.chat(stream=True)
    assert failure.value.status_code == 503 and server.text() == "At last."


def test_similar_texts_get_close_embeddings(server):
    texts = ["submit a batch job", "queue a job script", "bake a lemon cake"]
    reply = server.openai.embeddings.create(model="any", input=texts)
    job, alike, unlike = (item.embedding for item in reply.data)
    assert math.sumprod(job, alike) > math.sumprod(job, unlike) and math.sumprod(job, job) == pytest.approx(1, 0.01)
    assert reply.model == "intfloat/e5-small-v2" and 12 < reply.usage.prompt_tokens < 40
    plain = server.openai.embeddings.create(model="any", input=texts[0], encoding_format="float")
    assert plain.data[0].embedding == pytest.approx(job)
    with pytest.raises(openai.BadRequestError, match="Split it"):
        server.openai.embeddings.create(model="any", input="word " * 600)


def test_mcp_and_the_chat_draw_on_a_private_collection_that_was_added_meanwhile(server, script):
    passages = server.retrieve("job arrays", k=3)
    assert len(passages) == 3 and all(set(passage) == {"page_content", "source", "score"} for passage in passages)
    assert "array" in passages[0]["page_content"].lower()
    add_private_note(server.user)
    assert SECRET in server.retrieve("beamline alignment code word")[0]["page_content"]
    assert SECRET in server.echoed("What is the beamline alignment code word?")["messages"][1]["content"]
    assert server.http.post("/mcp", json={}).status_code == 401


def test_the_log_has_a_line_for_each_request_and_never_the_key(server, script):
    server.http.get(f"/{server.key}?key={server.key}")
    server.chat()
    server.wait_until_said("POST /v1/chat/completions 200")
    assert "GET (another path) 401" in server.running.stderr and "Traceback" not in server.running.stderr
    assert server.key not in server.running.stdout + server.running.stderr + str(server.user.processes())
