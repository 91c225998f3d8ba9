"""Find how Ollama can write prompts as a model's own Jinja template does.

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
_FIRST_JINJA_VERSION = "0.30.0"  # From here on, Ollama uses a GGUF file's own template if there is no other.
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
    """How Ollama writes a model's prompts and parses its replies. Each field is a line of a Modelfile."""

    template: str = ""
    renderer: str = ""
    parser: str = ""
    parameters: Mapping[str, Any] = {}
    requires: str = ""


def _bundled_template(name: str, **parameters: Any) -> ChatFormat:
    template = "".join((_TEMPLATES / f"{part}.gotmpl").read_text() for part in ("shared", name))
    return ChatFormat(template, parameters=parameters)


def _ollama_renderer(renderer: str, parser: str = "", **parameters: Any) -> ChatFormat:
    return ChatFormat(renderer=renderer, parser=parser or renderer, parameters=parameters)


_GEMMA4 = _ollama_renderer("gemma4", stop=["<turn|>"])
_NEMOTRON = _ollama_renderer("nemotron-3-nano")
# Ollama's own files of these architectures have no Jinja template.
_BY_ARCHITECTURE = {
    "gemma4": _GEMMA4,
    "laguna": _ollama_renderer("laguna"),
    **dict.fromkeys(("nemotron_h", "nemotron_h_moe", "nemotron_h_omni"), _NEMOTRON),
}


def render(jinja: str, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
    """Return the prompt that the transformers library would make from this template."""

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
    except Exception as error:  # A template is a program, and can fail in any way.
        raise ValueError(f"its chat template fails: {error}") from None


def chat_format(name: str, jinja: str, architecture: str = "", **tokens: str) -> ChatFormat:
    """Return the format that matches a Jinja template, or raise ModelError if there is none.

    `tokens` are the template's bos_token and eos_token. The first is empty where the server adds it.
    """
    if architecture in _BY_ARCHITECTURE:
        return _BY_ARCHITECTURE[architecture]
    if not jinja:
        raise ModelError(f"{name} has no chat template, so it cannot follow instructions. Use an instruct model.")
    tokens = {"bos_token": "", "eos_token": "</s>", **tokens}
    try:
        prompt = render(jinja, [{"role": "user", "content": "?"}], tools=[_PROBE_TOOL], **tokens)
        if _PROBE in prompt:
            return _format_with_tools(jinja, prompt)
        if "tools" in jinja or "</think>" in jinja:
            raise ValueError("its format for tools or for thinking is not one that this Ollama has")
        return _derive_template(jinja, tokens)
    except ValueError as error:
        if architecture and has_ollama(_FIRST_JINJA_VERSION):
            return ChatFormat(requires=_FIRST_JINJA_VERSION)
        raise ModelError(
            f"{name} cannot be imported: {error}. Pull the model from Ollama's registry, "
            f"or pull a GGUF file of it with a GPU image, whose Ollama reads any template."
        ) from None


def _format_with_tools(jinja: str, prompt: str) -> ChatFormat:
    """Recognise the model's family from `prompt`, which its template rendered with one tool."""
    thinks = prompt.rstrip().endswith("<think>")
    if "<|start_of_role|>available_tools<|end_of_role|>" in prompt:
        return _bundled_template("granite", temperature=0)
    if "<|tool>declaration:" in prompt and "<|turn>" in prompt:
        return _GEMMA4
    if prompt.startswith("[gMASK]<sop>") and "<tool_call>{function-name}<arg_key>" in prompt:
        return _ollama_renderer("glm-4.7")
    if "<|im_start|>assistant" in prompt:
        if "Reasoning Mode: /" in prompt and "### Tools" in prompt:
            return _bundled_template("smollm3", temperature=0.6, top_p=0.95)
        if "<function=example_function_name>" in prompt:
            if f"<name>{_PROBE}</name>" not in prompt:
                return _ollama_renderer("qwen3.5")
            return _NEMOTRON if thinks else _ollama_renderer("qwen3-coder")
        if "# Tools\n\nYou may call one or more functions" in prompt and "<args-json-object>" in prompt:
            if thinks:
                return _ollama_renderer("qwen3-vl-thinking")
            return (
                _bundled_template("qwen3")
                if "enable_thinking" in jinja
                else _ollama_renderer("qwen3-vl-instruct", "qwen3")
            )
    raise ValueError("its format for tools is not one that this Ollama has")


def _derive_template(jinja: str, tokens: Mapping[str, str]) -> ChatFormat:
    """Build a Go template from a Jinja template that has no tools.

    Such a template only puts fixed text around each message, so rendering a few chats reveals that text.
    """

    def text_around(*roles: str) -> list[str]:
        pieces = render(jinja, [{"role": role, "content": _PROBE} for role in roles], **tokens).split(_PROBE)
        if len(pieces) != len(roles) + 1:
            raise ValueError("its chat template leaves messages out")
        return pieces

    start, to_assistant, to_user, *later, end = text_around("user", "assistant", "user", "assistant", "user")
    if later != [to_assistant, to_user] or text_around("user") != [start, end]:
        raise ValueError("its chat template changes from turn to turn")
    try:
        before_system, after_system, _ = text_around("system", "user")
    except ValueError:  # It has no system role, so the system prompt opens the first message.
        before_system, after_system = start, "\n\n"

    def quoted(piece: str) -> str:
        return f"{{{{ {json.dumps(piece, ensure_ascii=False)} }}}}"

    # The back ends make the roles alternate.
    template = (
        f"{{{{ if .System }}}}{quoted(before_system)}{{{{ .System }}}}{quoted(after_system)}"
        f"{{{{ else }}}}{quoted(start)}{{{{ end }}}}"
        "{{ range $i, $_ := .Messages }}{{ $more := gt (len (slice $.Messages $i)) 1 }}"
        f'{{{{ if eq .Role "assistant" }}}}{{{{ .Content }}}}{{{{ if $more }}}}{quoted(to_user)}{{{{ end }}}}'
        f'{{{{ else if ne .Role "system" }}}}{{{{ .Content }}}}'
        f"{{{{ if $more }}}}{quoted(to_assistant)}{{{{ else }}}}{quoted(end)}{{{{ end }}}}{{{{ end }}}}{{{{ end }}}}"
    )
    return ChatFormat(template, parameters={"stop": re.findall(r"<[^<>\s]+>|\[[A-Z/_]+\]", to_user)[:2]})
