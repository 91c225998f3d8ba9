"""The route /v1/embeddings. It uses the same embedder as retrieval, and needs no GPU."""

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
from ofa.serve.request import RequestModel, as_list

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

_EMBEDDER_FOLDER = IMAGE_ROOT / "embedder"


class _EmbeddingRequest(RequestModel):
    input: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list)] = Field(
        min_length=1, max_length=2048
    )
    encoding_format: Literal["float", "base64"] = "float"
    input_type: Literal["query", "passage"] = "query"
    dimensions: int | None = None


class Embeddings:
    """The handler for /v1/embeddings."""

    def __init__(self, library: Callable[[], Library]) -> None:
        self._library = library
        self._one_at_a_time = threading.Lock()  # This is often a login node, so only one core is used.

    async def answer(self, request: Request) -> JSONResponse:
        return JSONResponse(await run_in_threadpool(self._embed, parse_body(_EmbeddingRequest, await request.body())))

    def _embed(self, request: _EmbeddingRequest) -> dict[str, Any]:
        with self._one_at_a_time:
            embedder = self._library().embedder
            if request.dimensions not in (None, embedder.dimensions):
                raise ApiError(400, f"dimensions: {embedder.name} has {embedder.dimensions}.", param="dimensions")
            tokens = sum(_count_tokens(text, request.input_type) for text in request.input)
            as_queries = request.input_type == "query"
            vectors = list(map(embedder.query, request.input) if as_queries else embedder.passages(request.input, 1))
        as_base64 = request.encoding_format == "base64"
        encoded = (
            base64.b64encode(vector.astype("<f4").tobytes()).decode() if as_base64 else vector.tolist()
            for vector in vectors
        )
        return {
            "object": "list",
            "model": embedder.name,
            "data": [
                {"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(encoded)
            ],
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }


def _count_tokens(text: str, input_type: str) -> int:
    """Return the text's length in tokens, or refuse it if it is too long. The embedder would cut it silently."""
    description, tokenizer = _load_tokenizer()
    encoding = tokenizer.encode(description[f"{input_type}_prefix"] + text[: 100 * description["max_tokens"]])
    if len(encoding.ids) > description["max_tokens"]:
        message = f"input: a text is over the embedder's {description['max_tokens']} tokens. Split it."
        raise ApiError(400, message, "context_length_exceeded", "input")
    return len(encoding.ids)


@functools.cache
def _load_tokenizer() -> tuple[dict[str, Any], Tokenizer]:
    """Return the embedder's description, and its tokenizer set not to pad or truncate."""
    tokenizer = Tokenizer.from_file(str(_EMBEDDER_FOLDER / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return json.loads((_EMBEDDER_FOLDER / "embedder.json").read_text()), tokenizer
