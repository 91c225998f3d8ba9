"""Each test runs on the real Ollama and on the scripted one, which other tests may therefore trust."""

import json
import shutil

import pytest
from support.bare_ollama import REAL, SCRIPTED, BareOllama
from support.site import DEMO_MODEL

from ofa.agent.tools.edit import FileEditor
from ofa.agent.tools.read import FileReader
from ofa.common.errors import ModelError
from ofa.common.protocol import WorkerInfo
from ofa.model.backend import ContextFullError, Message, NoToolSupportError, ToolCall, ToolSpec
from ofa.model.ollama.backend import OllamaBackend
from ofa.model.openai.backend import EndpointBackend
from ofa.model.schema_fallback import call_schema

OPTIONS = {"temperature": 0, "num_predict": 100, "num_ctx": 512, "num_thread": 1}
HELLO = [{"role": "user", "content": "Say hello."}]
TOO_LONG = [{"role": "user", "content": "word " * 2000}]
READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
# The small model cannot choose a call, so this grammar leaves it only one, in the template's form.
FORCED_CALL = {
    "type": "object",
    "properties": {"name": {"const": "read"}, "arguments": {"const": {"path": "a.c"}}},
    "required": ["name", "arguments"],
}
WITH_TOOLS = """{{ range .Tools }}{{ . }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}\
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


@pytest.fixture(scope="module")
def real(site, tmp_path_factory):
    weights = shutil.copytree(site.prefix / "models", tmp_path_factory.mktemp("real") / "weights")
    server = BareOllama(REAL, weights)
    for name, changes in {"plain": {}, "caller": {"template": WITH_TOOLS}}.items():
        _, progress = server.post("/api/create", model=name, **{"from": DEMO_MODEL}, **changes)
        assert progress[-1] == {"status": "success"}
    yield server
    server.close()
    shutil.rmtree(weights)


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    weights = tmp_path_factory.mktemp("scripted")
    steps = {"plain": {"text": "Hello there, you."}, "caller": {"calls": [["read", {"path": "a.c"}]]}}
    for name, step in steps.items():
        manifest = weights / f"manifests/registry.ollama.ai/library/{name}/latest"
        manifest.parent.mkdir(parents=True)
        manifest.write_text(json.dumps({"tools": name == "caller", "window": 2000, "steps": [step]}))
    server = BareOllama(SCRIPTED, weights)
    yield server
    server.close()


@pytest.fixture(params=["real", "scripted"])
def server(request):
    return request.getfixturevalue(request.param)


def chat(server, model="plain", messages=HELLO, **more):
    return server.post("/api/chat", model=model, messages=messages, options=OPTIONS, **more)


def backend(server, model="plain"):
    return OllamaBackend(server.socket, lambda: WorkerInfo(cores=1, gpus=None, gpu_bytes=0), model, OPTIONS)


def shape(value, path=""):
    """Return the path and type of every field."""
    if isinstance(value, dict):
        return {field for key, inner in value.items() for field in shape(inner, f"{path}.{key}")}
    if isinstance(value, list | tuple):
        return {field for inner in value for field in shape(inner, f"{path}[]")}
    return {(path, type(value))}


def test_the_scripted_server_sends_no_field_that_the_real_one_does_not(real, scripted):
    def replies(server):
        return {
            "show": server.post("/api/show", model="plain"),
            "load": chat(server, messages=[]),
            "ps": server.http.get("/api/ps").json(),
            "text": chat(server),
            "call": chat(server, "caller", tools=[READ.as_function()], format=FORCED_CALL),
        }

    assert shape(replies(scripted)) - shape(replies(real)) == set()


def test_show_has_the_capabilities_and_the_window(server):
    _, (plain,) = server.post("/api/show", model="plain")
    _, (caller,) = server.post("/api/show", model="caller")
    assert (plain["capabilities"], caller["capabilities"]) == (["completion"], ["completion", "tools"])
    assert plain["model_info"][f"{plain['model_info']['general.architecture']}.context_length"] == 8192


def test_no_messages_loads_the_model_and_ps_lists_it(server):
    status, (reply,) = chat(server, messages=[])
    assert (status, reply["done"], reply["done_reason"]) == (200, True, "load")
    (listed,) = [model for model in server.http.get("/api/ps").json()["models"] if model["model"] == "plain:latest"]
    assert listed["size"] > listed["size_vram"] == 0
    warnings = []
    backend(server).load(warnings.append)
    assert warnings == ["The model is running on the CPU."]


def test_text_streams_in_pieces_and_only_the_last_part_is_done(server):
    status, (*pieces, last) = chat(server)
    assert status == 200 and len(pieces) > 1 and not any(piece["done"] for piece in pieces)
    assert (last["done"], last["done_reason"], last["message"]["content"]) == (True, "stop", "")
    texts = [delta.text for delta in backend(server).chat([Message(**HELLO[0])]) if delta.text]
    assert len(texts) > 1 and "".join(texts).startswith("Hello")


def test_a_native_call_arrives_whole_and_not_as_text(server):
    _, parts = chat(server, "caller", tools=[READ.as_function()], format=FORCED_CALL)
    (call,) = [call for part in parts for call in part["message"].get("tool_calls", ())]
    assert call["id"] and call["function"] == {"index": 0, "name": "read", "arguments": {"path": "a.c"}}
    assert "".join(part["message"]["content"] for part in parts).strip() == ""
    deltas = backend(server, "caller").chat([Message(**HELLO[0])], [READ], FORCED_CALL)
    assert [delta.call for delta in deltas if delta.call] == [ToolCall("read", {"path": "a.c"})]


def test_tools_are_refused_for_a_model_without_them(server):
    error = "registry.ollama.ai/library/plain:latest does not support tools"
    assert chat(server, tools=[READ.as_function()]) == (400, [{"error": error}])
    with pytest.raises(NoToolSupportError):
        list(backend(server).chat([Message(**HELLO[0])], [READ]))


def test_an_overlong_prompt_is_cut_silently_unless_that_is_forbidden_as_ofa_does(server):
    assert chat(server, messages=TOO_LONG)[0] == 200
    error = "the input length exceeds the context length"
    assert chat(server, messages=TOO_LONG, truncate=False, shift=False) == (400, [{"error": error}])
    with pytest.raises(ContextFullError):
        list(backend(server).chat([Message(**TOO_LONG[0])]))


def test_an_unknown_model_is_a_404(server):
    expected = (404, [{"error": "model 'absent' not found"}])
    assert chat(server, "absent") == server.post("/api/show", model="absent") == expected
    with pytest.raises(ModelError, match="not found"):
        backend(server, "absent").load(print)


def test_the_real_model_makes_a_well_formed_call_under_the_schema(real):
    tools = {
        tool.name: tool for tool in [FileReader(None, None, None).tool(), *FileEditor(None, None, None, None).tools()]
    }
    schema = call_schema([tool.spec() for tool in tools.values()])
    deltas = backend(real).chat([Message("user", "Read the file a.c.")], schema=schema)
    call = json.loads("".join(delta.text for delta in deltas))
    assert set(call) == {"action", "arguments"}
    assert tools[call["action"]].arguments.model_validate(call["arguments"]).path


def test_both_back_ends_send_calls_and_results_that_the_real_server_takes(real):
    endpoint = EndpointBackend(f"{real.url}/v1", "", "caller", OPTIONS)
    for client in (backend(real, "caller"), endpoint):
        messages = [Message("user", "Read a.c.")]
        (call,) = [delta.call for delta in client.chat(messages, [READ], FORCED_CALL) if delta.call]
        assert call[:2] == ("read", {"path": "a.c"})
        messages += [Message("assistant", "", (call,)), Message("tool", "int x;", answers=call)]
        assert any(delta.text or delta.call for delta in client.chat(messages, [READ]))


def test_an_endpoint_answers_through_the_image_with_no_allocation(real, user):
    variables = {"OFA_ENDPOINT": f"{real.url}/v1", "OFA_NUM_PREDICT": 20, "OFA_TEMPERATURE": 0}
    # A dead proxy must not see the request.
    result = user.run("ofa --no-rag --model plain 'Say hello.'", http_proxy=real.url + "/no", **variables)
    assert result.has_answered, result
    assert f"Sending this to {real.url}/v1" in result.stderr and "Slurm" not in result.stderr
    assert user.model_status()["state"] == "stopped"
    result = user.run("ofa --no-rag --model absent hi", **variables)
    assert result.status == 1 and "404: model 'absent' not found. Check" in result.stderr, result
