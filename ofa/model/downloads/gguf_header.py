"""Read what a GGUF file says about itself.

The gguf package's reader needs the whole file on disk. This one takes a stream, so that a model can be checked before
it is downloaded.
"""

from __future__ import annotations

import math
import struct
from typing import IO, Any, NamedTuple

from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from ofa.common.errors import ModelError

_MAX_HEADER_BYTES = 256 << 20  # The largest vocabularies take 16 MB.
_STRUCT_CODES = {
    **dict(zip(range(8), "BbHhIif?", strict=True)),
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT64: "d",
}


class Header(NamedTuple):
    """A GGUF file's metadata, its number of weights, and the size that its tensors add up to."""

    metadata: dict[str, Any]
    parameters: int
    min_file_size: int  # in bytes; a shorter file is incomplete

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))


class _Reader:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.position = 0

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > _MAX_HEADER_BYTES:
            raise ValueError(f"its header passes {_MAX_HEADER_BYTES >> 20} MB")
        content = self._stream.read(count)
        if len(content) < count:
            raise ValueError("it ends too early")
        return content

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        content = self.take(count * struct.calcsize(f"<{code}"))
        return struct.unpack(f"<{count}{code}", content)

    def text(self) -> str:
        return self.take(*self.numbers("Q")).decode(errors="replace")

    def values(self, kind: int, count: int) -> list[Any]:
        if kind == GGUFValueType.STRING:
            return [self.text() for _ in range(count)]
        return list(self.numbers(_STRUCT_CODES[kind], count))

    def value(self) -> Any:
        (kind,) = self.numbers("I")
        if kind == GGUFValueType.ARRAY:
            return self.values(*self.numbers("I"), *self.numbers("Q"))
        return self.values(kind, 1)[0]


def read_header(stream: IO[bytes], name: str) -> Header:
    """Parse the header at the start of the stream. `name` names the file in errors."""
    reader = _Reader(stream)
    try:
        if reader.take(4) != b"GGUF" or reader.numbers("I")[0] not in (2, 3):
            raise ValueError("it does not start as one")
        tensors, keys = reader.numbers("Q", 2)
        metadata = {reader.text(): reader.value() for _ in range(keys)}
        parameters = end = 0
        for _ in range(tensors):
            reader.text()
            count = math.prod(reader.numbers("Q", min(*reader.numbers("I"), 4)))
            block, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType(*reader.numbers("I"))]
            end = max(end, reader.numbers("Q")[0] + count // block * block_bytes)
            parameters += count
        start = reader.position + -reader.position % metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    except (ValueError, KeyError, TypeError, ZeroDivisionError) as error:
        reason = error if isinstance(error, ValueError) else "it has a value that makes no sense"
        raise ModelError(f"{name} is not a usable GGUF file: {reason}. Get it again, or another one.") from None
    return Header(metadata, parameters, start + end)
