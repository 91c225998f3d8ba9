"""The back end and the importer on the real Ollama's renderers and parsers. A tiny GGUF file gives set replies."""

import contextlib
import importlib
import itertools
import json
import pkgutil
import re
import subprocess
from pathlib import Path

import pytest
from support.bare_ollama import REAL, BareOllama
from support.site import BUILD
from support.tiny_model import CHATML, write_gguf

import ofa.agent.tools
from ofa.agent.tools.base import Arguments, Tool
from ofa.common.errors import ImagesRefusedError
from ofa.common.protocol import WorkerInfo
from ofa.config.models import ModelName
from ofa.model.backend import Abilities, Message, ToolCall, ToolSpec, TransientModelError
from ofa.model.downloads import download, importer, store
from ofa.model.downloads.chat_format import ChatFormat, render
from ofa.model.downloads.gguf_header import read_header
from ofa.model.ollama.backend import OllamaBackend
from ofa.model.openai.backend import EndpointBackend
from ofa.model.output_repair.text_calls import calls_in_text, looks_like_a_call
from ofa.model.thinking_level import ThinkingChoice

pytestmark = pytest.mark.usefixtures("oldest_ollama")
READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
CALL = ToolCall("read", {"path": "a<b&c"})
ASKED = [Message("system", "The rules."), Message("user", "The task.")]
CALLED = [*ASKED, Message("assistant", "Let me look.", (CALL,)), Message("tool", "The result.", answers=CALL)]
GEMMA = ChatFormat(renderer="gemma4", parser="gemma4")
HARMONY = ChatFormat("<|start|>Reasoning: {{ .ThinkLevel }}{{ .Tools }}<|end|>{{ .Prompt }}", parser="harmony")
PUBLISHED = {"granite": "ibm-granite/granite-3.3-2b-instruct", "smollm3": "HuggingFaceTB/SmolLM3-3B"}


class Models:
    def __init__(self, weights):
        self.weights = weights
        self.server = BareOllama(REAL, weights)
        self._names = (f"m{number}" for number in itertools.count())

    def add(self, chat=None, level="", **gguf):
        """Import a model. With no `chat`, the importer finds the format."""
        name = ModelName.parse(next(self._names))
        file = write_gguf(self.weights / "new.gguf", **gguf)
        if chat:
            with file.open("rb") as content:
                header = read_header(content, "")
            store.add_model(self.weights, name, store.add_blob(self.weights, file), header, chat, {})
        else:
            importer.import_gguf(file, name, self.weights)
        return self.backend(str(name), level)

    def backend(self, name, level=""):
        worker = WorkerInfo(cores=1, gpus=None, gpu_bytes=0)
        return OllamaBackend(self.server.socket, lambda: worker, name, {"num_predict": 30}, ThinkingChoice(level))

    def request(self, backend, *arguments, **more):
        """Return the body that the back end sends."""
        bodies = []
        backend._http.event_hooks["request"] = [lambda request: bodies.append(request.content)]
        list(backend.chat(*arguments, **more))
        return json.loads(bodies[-1])

    def prompt(self, backend, *arguments, **more):
        _, (reply,) = self.server.post(
            "/api/chat", **self.request(backend, *arguments, **more), _debug_render_only=True
        )
        return reply["_debug_info"]["rendered_template"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    models = Models(tmp_path_factory.mktemp("tiny"))
    with contextlib.closing(models.server):
        yield models


@pytest.fixture(scope="module")
def published():
    """Each real model's files, except its weights."""
    folders = {name: BUILD / "cache/hub" / repository for name, repository in PUBLISHED.items()}
    with download.web_client() as client, pytest.MonkeyPatch.context() as patch:
        patch.setattr("tqdm.tqdm.monitor_interval", 0)  # its thread would outlive us, and later tests fork
        for name, folder in folders.items():
            files = download.safetensors_model(download.hub_listing(client, PUBLISHED[name], folder))
            download.download(client, [file for file in files if "safetensors" not in file.target.name])
    return folders


def reply(backend, *arguments, **more):
    deltas = list(backend.chat(*arguments, **more))
    return "".join(delta.text for delta in deltas), [delta.call for delta in deltas if delta.call]


def test_gemma_continues_right_after_the_result_of_a_call_that_came_with_text(models):
    gemma = models.add(GEMMA)
    prompt = models.prompt(gemma, CALLED, [READ])
    assert prompt.index("Let me look.") < prompt.index("call:read") and prompt.endswith("<tool_response|>")
    for later in ([Message("user", "A note.")], [*CALLED[2:], Message("assistant", "Done."), Message("user", "More.")]):
        turns = re.findall(r"<\|turn>|<turn\|>", models.prompt(gemma, [*CALLED, *later], [READ]))
        assert turns == ["<|turn>", "<turn|>"] * 4 + ["<|turn>"]


def test_every_part_of_a_tools_schema_reaches_gemma(models):
    place = {"type": "object", "properties": {"city": {"type": "string"}, "type": {"enum": ["capital"]}}}
    arguments = {
        "description": {"type": "string", "description": "Five words."},
        "places": {"type": "array", "items": {"$ref": "#/$defs/Place"}},
        "unit": {"anyOf": [{"type": "string", "enum": ["kelvin"]}, {"type": "null"}]},
        "days": {"type": "integer", "enum": [7, 14]},
    }
    tool = ToolSpec("weather", "Forecast.", {"type": "object", "$defs": {"Place": place}, "properties": arguments})
    prompt = models.prompt(models.add(GEMMA), ASKED, [tool])
    assert [part for part in ("Five words.", "city", "capital", "kelvin", "14") if part not in prompt] == []


@pytest.mark.parametrize("renderer", ["gemma4", "qwen3-coder", "qwen3.5"])
def test_each_of_ofas_own_tools_survives_rendering(models, renderer):
    for module in pkgutil.walk_packages(ofa.agent.tools.__path__, "ofa.agent.tools."):
        importlib.import_module(module.name)
    tools = [
        Tool(arguments_class.__name__, "", arguments_class, print).spec()
        for arguments_class in Arguments.__subclasses__()
    ]
    model = models.add(ChatFormat(renderer=renderer, parser=renderer))
    assert len(tools) > 10
    for tool in tools:
        escaped = models.prompt(model, ASKED, [tool])
        prompt = re.sub(r'\\u00..|\\"', lambda escape: json.loads(f'"{escape[0]}"'), escaped)
        for name, schema in tool.parameters["properties"].items():
            parts = [name, schema.get("description", ""), *schema.get("enum", ())]
            assert [part for part in parts if part not in prompt] == [], tool.name


def test_a_call_that_gemmas_parser_drops_is_not_taken_for_an_answer(models):
    start = ["I will read it.", "<|tool_call>", "call:read{path:"]
    text, calls = reply(models.add(GEMMA, pieces=[*start, '<|"|>a<|"|>}', "<tool_call|>"]), ASKED, [READ])
    assert (text, calls) == ("I will read it.", [ToolCall("read", {"path": "a"})])
    text, calls = reply(models.add(GEMMA, pieces=[*start, "[a}}", "<tool_call|>", "All done."]), ASKED, [READ])
    assert not calls and looks_like_a_call(text, bool)


def test_a_call_in_gemmas_thinking_stays_there(models):
    pieces = ["<|channel>", "thought\n", "<|tool_call>", "call:read{}", "<tool_call|>", "<channel|>", "No."]
    for level in ("off", "high"):
        assert reply(models.add(GEMMA, level, pieces=pieces), ASKED, [READ]) == ("No.", [])


def test_gpt_oss_thinks_at_the_chosen_level_and_as_little_as_it_can_for_off(models):
    for level, expected in {"": "medium", "off": "low", "low": "low", "high": "high"}.items():
        assert f"Reasoning: {expected}" in models.prompt(models.add(HARMONY, level), ASKED)


def test_a_call_of_gpt_oss_that_does_not_parse_is_retried_whatever_it_quotes(models):
    pieces = ["<|channel|>", "commentary to=functions.read", "<|message|>", '{"path": out of memory']
    with pytest.raises(TransientModelError, match="does not parse"):
        reply(models.add(HARMONY, pieces=pieces), ASKED, [READ])


@pytest.mark.parametrize(
    ("chat", "pieces"),
    [
        (GEMMA, ["<|channel>", "thought\n", "Hm.", "<channel|>", "Prose."]),
        (HARMONY, ["<|channel|>analysis<|message|>", "Hm.", "<|end|><|start|>assistant<|channel|>final<|message|>!"]),
        (ChatFormat(renderer="qwen3.5", parser="qwen3.5"), ["Hm.", "</think>\n\nProse."]),
    ],
    ids=["gemma4", "gpt-oss", "qwen3.5"],
)
@pytest.mark.parametrize("level", ["", "off", "high"])
def test_a_schema_holds_together_with_thinking_and_tools(models, chat, pieces, level):
    text, _ = reply(models.add(chat, level, pieces=pieces), ASKED, [READ], {"const": "yes"})
    assert json.loads(text) == "yes"


def test_thinking_follows_the_models_default_unless_it_is_small_or_the_user_chooses(models):
    def thinks(backend, **more):
        return "<|think|>" in models.prompt(backend, ASKED, **more)

    assert thinks(models.add(GEMMA)) and not thinks(models.add(GEMMA, "off"))
    assert not thinks(models.add(GEMMA, "high"), sampling={"reasoning_effort": "none"})
    small = {"padding": 10**7}
    assert not thinks(models.add(GEMMA, **small)) and thinks(models.add(GEMMA, "low", **small))
    warnings, plain = [], models.add(None, "high", jinja=CHATML)
    plain.load(warnings.append)
    assert reply(plain, ASKED)[0] == "Hello there." and "no thinking" in warnings[0]


def test_there_is_no_repeat_penalty_unless_the_publisher_sets_one(models):
    assert models.request(models.add(jinja=CHATML), ASKED)["options"]["repeat_penalty"] == 1
    body = models.request(models.add(jinja=CHATML, **{"general.sampling.penalty_repeat": 1.05}), ASKED)
    _, (shown,) = models.server.post("/api/show", model=body["model"])
    assert "repeat_penalty" not in body["options"] and re.search(r"repeat_penalty +1\.05", shown["parameters"])


def test_both_back_ends_know_the_size_and_that_ollama_has_no_tool_choice(models):
    backend = models.add(jinja=CHATML)
    endpoint = EndpointBackend(f"{models.server.url}/v1", "", models.request(backend, ASKED)["model"], {})
    assert backend.abilities() == endpoint.abilities() == Abilities(2 * 260 * 64 + 7 * 64 * 64 + 3 * 64, False)


def test_images_that_ollama_would_drop_are_refused(models):
    with pytest.raises(ImagesRefusedError):
        reply(models.add(jinja=CHATML), [Message("user", "What is this?", images=(b"\x89PNG",))])


def test_a_model_that_was_imported_without_a_template_is_pointed_out(models):
    for chat, count in ((ChatFormat(), 1), (GEMMA, 0)):
        warnings = []
        models.add(chat).load(warnings.append)
        assert sum("no chat template" in warning for warning in warnings) == count


INST = (
    "{% for each in messages %}{% if each.role == 'user' %}[INST] {{ each.content }} [/INST]"
    "{% elif each.role == 'assistant' %}{{ each.content }}</s>{% else %}{{ raise_exception('No.') }}{% endif %}"
    "{% endfor %}"
)


def test_an_imported_model_without_tools_gets_the_prompt_of_its_own_template(models):
    chat = [*ASKED, Message("assistant", "An answer."), Message("user", "More.")]
    assert models.prompt(models.add(jinja=CHATML), chat) == render(CHATML, [message._asdict() for message in chat])
    expected = "[INST] The rules.\n\nThe task. [/INST]An answer.</s>[INST] More. [/INST]"
    assert models.prompt(models.add(jinja=INST), chat) == expected


@pytest.mark.parametrize(
    ("family", "call"), [("granite", "<|tool_call|>[{}]"), ("smollm3", "<tool_call>\n{}\n</tool_call>")]
)
def test_an_imported_real_model_has_its_own_format_with_tools(models, published, family, call):
    def calling(name):
        written = call.format(json.dumps({"name": name, "arguments": CALL.arguments}))
        return models.add(None, "off", jinja=jinja, pieces=[written]), written

    jinja = importer._jinja(published[family])
    model, written = calling("read")
    chat = [*ASKED, Message("assistant", "An answer."), Message("user", "More.")]
    assert models.prompt(model, chat) == render(jinja, [message._asdict() for message in chat], enable_thinking=False)
    prompt = models.prompt(model, CALLED, [READ])
    assert [part for part in ("The rules.", "Read a file.", written, "The result.") if part not in prompt] == []
    assert reply(model, ASKED, [READ]) == ("", [CALL])
    text, _ = reply(calling("Open")[0], ASKED, [READ])  # Ollama drops a call of a tool that it does not know
    assert [found[:2] for found in calls_in_text(text, bool)[1]] == [("Open", CALL.arguments)]


@pytest.mark.parametrize(("family", "answer"), [("granite", "<response>Yes.</response>"), ("smollm3", "Yes.")])
def test_an_imported_real_models_thinking_is_kept_apart(models, published, family, answer):
    pieces = ["<think>", "Hm.", "</think>", answer]
    deltas = list(models.add(None, "low", jinja=importer._jinja(published[family]), pieces=pieces).chat(ASKED))
    assert ["".join(parts) for parts in zip(*(delta[:2] for delta in deltas), strict=True)] == ["Yes.", "Hm."]


@pytest.mark.parametrize("switch", ["", "{% if enable_thinking %}{% endif %}"], ids=["qwen2.5", "qwen3"])
def test_a_template_with_qwens_markers_gets_qwens_tools(models, switch):
    jinja = "# Tools\n\nYou may call one or more functions {{ tools }} <args-json-object>" + switch + CHATML
    written = f"<tool_call>\n{json.dumps({'name': 'read', 'arguments': CALL.arguments})}\n</tool_call>"
    qwen = models.add(None, "off", jinja=jinja, pieces=[written])
    assert reply(qwen, ASKED, [READ]) == ("", [CALL])
    prompt = models.prompt(qwen, CALLED, [READ])
    assert "The rules.\n\n# Tools" in prompt and "Read a file." in prompt and "Let me look.\n<tool_call>" in prompt
    assert "<|im_start|>user\n<tool_response>\nThe result.\n</tool_response><|im_end|>\n<|im_start|>assistant" in prompt


def test_converted_weights_predict_what_transformers_does(models, published, tmp_path):
    command = [BUILD / "cache/export/bin/python", Path(__file__).parents[1] / "support/shrunk_model.py"]
    text = "x = 12345  # the café's\n\n\tbill, isn't it?"
    for line in subprocess.check_output([*command, tmp_path, text, *published.values()], text=True).splitlines():
        expected = json.loads(line)
        importer.import_folder(tmp_path / expected["name"], ModelName.parse("shrunk"), models.weights, "F16")
        options = {"num_predict": 1, "num_thread": 1, "num_ctx": 512}
        request = {"prompt": text, "raw": True, "stream": False, "logprobs": True, "top_logprobs": 3}
        _, (got,) = models.server.post("/api/generate", model="shrunk", options=options, **request)
        best = got["logprobs"][0]["top_logprobs"]
        assert got["prompt_eval_count"] == expected["tokens"] and best[0]["token"] == expected["next"]
        assert [candidate["logprob"] for candidate in best] == pytest.approx(expected["logprobs"], abs=0.05)
    assert len(list(tmp_path.iterdir())) == len(published)
