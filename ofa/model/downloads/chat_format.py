"""Finding how Ollama can write prompts as a model's own Jinja template does.

Ollama needs a Go template or one of its renderers. Without either it sends bare text: no system prompt, no tools.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ofa.common.errors import ModelError
from ofa.model.ollama.server import has_ollama

_TEMPLATES = Path(__file__).with_name("templates")
_READS_JINJA = "0.30.0"  # from this Ollama on, a GGUF file's own template is used where there is no other
_PROBE = "ofa_probe"
_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": _PROBE,
        "description": "Read a file.",
        "parameters": {
            "type": "object",
            "properties": {"path": {"type": "string", "description": "Its path."}},
            "required": ["path"],
        },
    },
}


class ChatFormat(NamedTuple):
    """As the lines of a Modelfile."""

    template: str = ""
    renderer: str = ""
    parser: str = ""
    parameters: Mapping[str, Any] = {}
    requires: str = ""


def _supplied(name: str, **parameters: Any) -> ChatFormat:
    template = "".join((_TEMPLATES / f"{part}.gotmpl").read_text() for part in ("shared", name))
    return ChatFormat(template, parameters=parameters)


def _built_in(renderer: str, parser: str = "", **parameters: Any) -> ChatFormat:
    return ChatFormat(renderer=renderer, parser=parser or renderer, parameters=parameters)


_GEMMA4 = _built_in("gemma4", stop=["<turn|>"])
_NEMOTRON = _built_in("nemotron-3-nano")
# Ollama's own files of these have no Jinja template.
_BY_ARCHITECTURE = {
    "gemma4": _GEMMA4,
    "laguna": _built_in("laguna"),
    **dict.fromkeys(("nemotron_h", "nemotron_h_moe", "nemotron_h_omni"), _NEMOTRON),
}


def render(jinja: str, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
    """The prompt that transformers would make."""

    def refuse(message: str) -> None:
        raise jinja2.TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals.update(raise_exception=refuse, strftime_now=time.strftime)
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    # These tags only mark what is trained on.
    source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", jinja)
    try:
        return environment.from_string(source).render(messages=messages, add_generation_prompt=True, **variables)
    except Exception as error:  # a template is a program, and can fail in any way
        raise ValueError(f"its chat template fails: {error}") from None


def chat_format(name: str, jinja: str, architecture: str = "", **tokens: str) -> ChatFormat:
    """`tokens` are the template's bos_token and eos_token. The first is empty where the server adds it."""
    if architecture in _BY_ARCHITECTURE:
        return _BY_ARCHITECTURE[architecture]
    if not jinja:
        raise ModelError(f"{name} has no chat template, so it cannot follow instructions. Use an instruct model.")
    tokens = {"bos_token": "", "eos_token": "</s>", **tokens}
    try:
        offer = render(jinja, [{"role": "user", "content": "?"}], tools=[_PROBE_TOOL], **tokens)
        if _PROBE in offer:
            return _with_tools(jinja, offer)
        if "tools" in jinja or "</think>" in jinja:
            raise ValueError("its format for tools or for thinking is not one that this Ollama has")
        return _derived(jinja, tokens)
    except ValueError as error:
        if architecture and has_ollama(_READS_JINJA):
            return ChatFormat(requires=_READS_JINJA)
        raise ModelError(
            f"{name} cannot be imported: {error}. Pull the model from Ollama's registry, "
            f"or pull a GGUF file of it with a GPU image, whose Ollama reads any template."
        ) from None


def _with_tools(jinja: str, offer: str) -> ChatFormat:
    """`offer` is a prompt with a tool in it."""
    thinks = offer.rstrip().endswith("<think>")
    if "<|start_of_role|>available_tools<|end_of_role|>" in offer:
        return _supplied("granite", temperature=0)
    if "<|tool>declaration:" in offer and "<|turn>" in offer:
        return _GEMMA4
    if offer.startswith("[gMASK]<sop>") and "<tool_call>{function-name}<arg_key>" in offer:
        return _built_in("glm-4.7")
    if "<|im_start|>assistant" in offer:
        if "Reasoning Mode: /" in offer and "### Tools" in offer:
            return _supplied("smollm3", temperature=0.6, top_p=0.95)
        if "<function=example_function_name>" in offer:
            if f"<name>{_PROBE}</name>" not in offer:
                return _built_in("qwen3.5")
            return _NEMOTRON if thinks else _built_in("qwen3-coder")
        if "# Tools\n\nYou may call one or more functions" in offer and "<args-json-object>" in offer:
            if thinks:
                return _built_in("qwen3-vl-thinking")
            return _supplied("qwen3") if "enable_thinking" in jinja else _built_in("qwen3-vl-instruct", "qwen3")
    raise ValueError("its format for tools is not one that this Ollama has")


def _derived(jinja: str, tokens: Mapping[str, str]) -> ChatFormat:
    """A template without tools only puts fixed text around each message. Find that text by rendering chats."""

    def around(*roles: str) -> list[str]:
        pieces = render(jinja, [{"role": role, "content": _PROBE} for role in roles], **tokens).split(_PROBE)
        if len(pieces) != len(roles) + 1:
            raise ValueError("its chat template leaves messages out")
        return pieces

    start, to_assistant, to_user, *later, end = around("user", "assistant", "user", "assistant", "user")
    if later != [to_assistant, to_user] or around("user") != [start, end]:
        raise ValueError("its chat template changes from turn to turn")
    try:
        before_system, after_system, _ = around("system", "user")
    except ValueError:  # it has no system role, so the rules open the first message
        before_system, after_system = start, "\n\n"

    def text(piece: str) -> str:
        return f"{{{{ {json.dumps(piece, ensure_ascii=False)} }}}}"

    # The back ends make the roles alternate.
    template = (
        f"{{{{ if .System }}}}{text(before_system)}{{{{ .System }}}}{text(after_system)}"
        f"{{{{ else }}}}{text(start)}{{{{ end }}}}"
        "{{ range $i, $_ := .Messages }}{{ $more := gt (len (slice $.Messages $i)) 1 }}"
        f'{{{{ if eq .Role "assistant" }}}}{{{{ .Content }}}}{{{{ if $more }}}}{text(to_user)}{{{{ end }}}}'
        f'{{{{ else if ne .Role "system" }}}}{{{{ .Content }}}}'
        f"{{{{ if $more }}}}{text(to_assistant)}{{{{ else }}}}{text(end)}{{{{ end }}}}{{{{ end }}}}{{{{ end }}}}"
    )
    return ChatFormat(template, parameters={"stop": re.findall(r"<[^<>\s]+>|\[[A-Z/_]+\]", to_user)[:2]})
