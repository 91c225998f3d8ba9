"""The int8 ONNX embedder that the build exported."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vector = NDArray[np.float32]


def embedder_name(folder: Path) -> str:
    return str(json.loads((folder / "embedder.json").read_text())["name"])


class Embedder:
    def __init__(self, folder: Path, threads_a_text: int = 1) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # on by default, and read when the library loads
        import numpy  # noqa: F401 (onnxruntime starts it from the middle, which fails if another thread is at it)
        import onnxruntime
        from tokenizers import Tokenizer

        self._description = json.loads((folder / "embedder.json").read_text())
        self.name: str = self._description["name"]
        self.dimensions: int = self._description["dimensions"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._description["max_tokens"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads_a_text
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or they spin between texts
        self._session = onnxruntime.InferenceSession(
            folder / "model.onnx",
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["SkipLayerNormFusion"],  # slower than the two steps that it replaces
        )

    def query(self, text: str) -> Vector:
        return self._embed(self._description["query_prefix"] + text)

    def passages(self, texts: Iterable[str], threads: int) -> Iterator[Vector]:
        """One text a run: nothing is padded, and int8 scaling cannot depend on a batch's other texts."""
        running: deque[Future[Vector]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for text in texts:
                running.append(pool.submit(self._embed, self._description["passage_prefix"] + text))
                if len(running) > 8 * threads:
                    yield running.popleft().result()
            yield from (future.result() for future in running)

    def everydayness(self, query: Vector) -> float:
        """About 1 for small talk and trivia, and -1 for a question about work."""
        return float(query @ self._description["everyday_direction"] - self._description["everyday_offset"])

    def knows_word(self, word: str) -> bool:
        return self._tokenizer.token_to_id(word) is not None

    def _embed(self, text: str) -> Vector:
        ids = self._tokenizer.encode(text).ids
        (vectors,) = self._session.run(None, {"input_ids": [ids], "attention_mask": [[1] * len(ids)]})
        vector: Vector = vectors[0]
        return vector
