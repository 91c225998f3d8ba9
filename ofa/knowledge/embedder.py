"""The int8 ONNX embedder that the build exported."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Vector = NDArray[np.float32]


class Embedder:
    def __init__(self, folder: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # on by default, and read when the library loads
        import onnxruntime

        self._description = json.loads((folder / "embedder.json").read_text())
        self.name: str = self._description["name"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._description["max_tokens"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            folder / "model.onnx", options, providers=["CPUExecutionProvider"]
        )

    def query(self, text: str) -> Vector:
        return self._embed(self._description["query_prefix"] + text)

    def passages(self, texts: Sequence[str], threads: int) -> Iterator[Vector]:
        """One text a run: nothing is padded, and int8 scaling cannot depend on a batch's other texts."""
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(self._embed, (self._description["passage_prefix"] + text for text in texts))

    def _embed(self, text: str) -> Vector:
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        (vectors,) = self._session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        vector: Vector = vectors[0]
        return vector
