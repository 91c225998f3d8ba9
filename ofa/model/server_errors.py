"""Classify a model server's errors, as Ollama, vLLM, llama.cpp and OpenAI word them."""

from __future__ import annotations

import re

from ofa.common.errors import ImagesRefusedError, ModelError
from ofa.model.backend import (
    BadRequestError,
    ContextFullError,
    NoToolSupportError,
    OutOfMemoryError,
    TransientModelError,
)

# These go on to quote the model's own text, in which any word may occur.
_UNPARSED_REPLY = re.compile(
    r"error parsing tool call|failed to parse (input|tool call|xml)|xml syntax error|invalid character '"
    r"|unexpected end of json|does not match the expected .*format|unexpected tokens? .*(header|while expecting)"
)
_NO_TOOLS = re.compile(r"does not support tools|enable-auto-tool-choice|requires --(jinja|tool-call-parser)")
_CONTEXT_FULL = re.compile(
    r"exceeds? (the |your )?(model's )?(available |maximum )?context|maximum context length|maximum model length"
    r"|context (size|length|window) (has been |is )?exceeded|context_length_exceeded|contextwindowexceeded"
    r"|longer than the model's context|model's context length is only|prompt is too long"
)
_OUT_OF_MEMORY = re.compile(
    r"requires more (system|gpu) memory|out of memory|memory layout cannot be allocated|cudamalloc failed"
    r"|(failed|unable) to (allocate|commit) .{0,30}(memory|buffer)"
)
_ABOUT_IMAGES = re.compile(r"\bimage|multi-?modal|\bvision|mmproj")


def server_error(status: int, message: str, has_images: bool = False) -> ModelError:
    """Return the exception that fits a server's status and message. `has_images` says whether the request had any."""
    text = message.lower()
    if _UNPARSED_REPLY.search(text[:100]) and status >= 500:
        return TransientModelError(f"The model's tool call does not parse: {message[:300]}")
    if _NO_TOOLS.search(text):
        return NoToolSupportError(message)
    if _CONTEXT_FULL.search(text):
        return ContextFullError(message)
    if _OUT_OF_MEMORY.search(text):
        return OutOfMemoryError(
            f"The model does not fit: {message}. Lower OFA_NUM_CTX, or use a smaller model or more memory."
        )
    if has_images and (_ABOUT_IMAGES.search(text) or status == 413):
        return ImagesRefusedError(f"The model's server refused the images: {message}")
    kind = BadRequestError if status in (400, 422) else ModelError if 400 <= status < 500 else TransientModelError
    return kind(f"The model's server answered: {message}")
