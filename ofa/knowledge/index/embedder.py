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
    """Return the name of the exported model, without loading it."""
    return str(json.loads((folder / "embedder.json").read_text())["name"])


class Embedder:
    """Turns queries and passages into unit vectors."""

    def __init__(self, folder: Path, threads_per_text: int = 1) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # on by default, and read when the library loads
        import numpy  # noqa: F401 (onnxruntime imports a submodule first, which races with other threads)
        import onnxruntime
        from tokenizers import Tokenizer

        self._description = json.loads((folder / "embedder.json").read_text())
        self.name: str = self._description["name"]
        self.dimensions: int = self._description["dimensions"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._description["max_tokens"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads_per_text
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads would spin
        self._session = onnxruntime.InferenceSession(
            folder / "model.onnx",
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["SkipLayerNormFusion"],  # slower than the two steps that it replaces
        )

    def query(self, text: str) -> Vector:
        """Embed a search query."""
        return self._embed(self._description["query_prefix"] + text)

    def passages(self, texts: Iterable[str], threads: int) -> Iterator[Vector]:
        """Embed each text by itself, so that nothing is padded and int8 scaling cannot depend on other texts."""
        running: deque[Future[Vector]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for text in texts:
                running.append(pool.submit(self._embed, self._description["passage_prefix"] + text))
                if len(running) > 8 * threads:
                    yield running.popleft().result()
            yield from (future.result() for future in running)

    def small_talk_score(self, query: Vector) -> float:
        """Return about 1 for small talk and trivia, and about -1 for a question about work."""
        return float(query @ self._description["everyday_direction"] - self._description["everyday_offset"])

    def knows_word(self, word: str) -> bool:
        """Return whether the whole word is one token of the model's vocabulary."""
        return self._tokenizer.token_to_id(word) is not None

    def _embed(self, text: str) -> Vector:
        ids = self._tokenizer.encode(text).ids
        (vectors,) = self._session.run(None, {"input_ids": [ids], "attention_mask": [[1] * len(ids)]})
        vector: Vector = vectors[0]
        return vector
