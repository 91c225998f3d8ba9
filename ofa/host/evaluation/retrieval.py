"""Scoring retrieval: how often the context holds a question's evidence."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ofa.common.errors import ConfigError, KnowledgeError
from ofa.config.toml_files import read_text
from ofa.host.trial_project import OFA, run
from ofa.sandbox.context import Context

_MAX_SECONDS = 3600


def holds_evidence(context: str, evidence: list[str]) -> bool:
    """Return whether the context contains any of the snippets, ignoring case and whitespace."""

    def normalize(text: str) -> str:
        return " ".join(text.lower().split())

    return any(normalize(snippet) in normalize(context) for snippet in evidence)


def score_retrieval(context: Context, file: Path, budget: int, collections: Sequence[str]) -> dict[str, Any]:
    """Search for each question in the file, and return the report that `ofa eval --retrieval` prints."""
    file = file.resolve()
    evidence = _read_evidence(file)
    command = [*OFA, "search", "--json", f"--batch={file}", f"--budget={budget}"]
    command += [f"--collection={name}" for name in collections]
    search = run(command, context.folder, context.environ, _MAX_SECONDS)
    if search.status != 0:
        raise KnowledgeError(search.stderr.strip().removeprefix("ofa: ") or "The search took over an hour.")
    results = [json.loads(line) for line in search.stdout.split("\n")[:-1]]
    missed = [
        result["question"] for result, texts in zip(results, evidence) if not holds_evidence(result["context"], texts)
    ]
    return {
        "questions": len(results),
        "answered": len(results) - len(missed),
        "budget": budget,
        "median_ms": statistics.median(result["ms"] for result in results),
        "missed": missed,
    }


def _read_evidence(file: Path) -> list[list[str]]:
    found = []
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        if not line.strip():
            continue
        try:
            given = json.loads(line)["evidence"]
            texts = [given] if isinstance(given, str) else given
            if not texts or not all(text.strip() for text in texts):
                raise ValueError
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ConfigError(
                f'{file}, line {number}: write {{"question": "...", "evidence": ["text that answers it"]}}.'
            ) from None
        found.append(texts)
    if not found:
        raise ConfigError(f"{file} has no questions. Write one JSON object a line.")
    return found
