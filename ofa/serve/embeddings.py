"""/v1/embeddings, by the embedder that retrieval uses. It needs no GPU."""

from __future__ import annotations

import base64
import functools
import json
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from tokenizers import Tokenizer

from ofa.config.paths import IMAGE_ROOT
from ofa.serve.errors import ApiError, parse_body
from ofa.serve.request import Form, as_list

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_FOLDER = IMAGE_ROOT / "embedder"


class _Asked(Form):
    input: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list)] = Field(
        min_length=1, max_length=2048
    )
    encoding_format: Literal["float", "base64"] = "float"
    input_type: Literal["query", "passage"] = "query"
    dimensions: int | None = None


class Embeddings:
    def __init__(self, library: Callable[[], Library]) -> None:
        self._library = library
        self._one_core = threading.Lock()  # this is often a login node

    async def answer(self, request: Request) -> JSONResponse:
        return JSONResponse(await run_in_threadpool(self._embed, parse_body(_Asked, await request.body())))

    def _embed(self, asked: _Asked) -> dict[str, Any]:
        with self._one_core:
            embedder = self._library().embedder
            if asked.dimensions not in (None, embedder.dimensions):
                raise ApiError(400, f"dimensions: {embedder.name} has {embedder.dimensions}.", param="dimensions")
            tokens = sum(_count_tokens(text, asked.input_type) for text in asked.input)
            as_queries = asked.input_type == "query"
            vectors = list(map(embedder.query, asked.input) if as_queries else embedder.passages(asked.input, 1))
        as_text = asked.encoding_format == "base64"
        encoded = (
            base64.b64encode(each.astype("<f4").tobytes()).decode() if as_text else each.tolist() for each in vectors
        )
        return {
            "object": "list",
            "model": embedder.name,
            "data": [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(encoded)],
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }


def _count_tokens(text: str, input_type: str) -> int:
    """The embedder itself would cut a long text silently."""
    description, tokenizer = _counter()
    encoding = tokenizer.encode(description[f"{input_type}_prefix"] + text[: 100 * description["max_tokens"]])
    if len(encoding.ids) > description["max_tokens"]:
        message = f"input: a text is over the embedder's {description['max_tokens']} tokens. Split it."
        raise ApiError(400, message, "context_length_exceeded", "input")
    return len(encoding.ids)


@functools.cache
def _counter() -> tuple[dict[str, Any], Tokenizer]:
    tokenizer = Tokenizer.from_file(str(_FOLDER / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return json.loads((_FOLDER / "embedder.json").read_text()), tokenizer
