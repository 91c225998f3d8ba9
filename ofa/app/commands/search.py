"""ofa search, in the image."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

from ofa.app.launcher_client import LauncherClient
from ofa.app.library import open_library
from ofa.common.errors import ConfigError, printable, tell
from ofa.common.requests import SearchRequest
from ofa.config.modes import CollectionShare


def run(request: SearchRequest, launcher: LauncherClient | None) -> int:
    questions = _questions(request.batch) if request.batch else [request.query]
    chosen = [CollectionShare(name) for name in request.collections] if request.collections else None
    library = open_library(chosen, only=bool(chosen))
    for question in questions:
        started = time.perf_counter()
        context, hits = library.search(question, request.budget)
        milliseconds = round((time.perf_counter() - started) * 1000, 2)
        found = [
            {"source": hit.source, "text": hit.text, "score": round(hit.score, 4), **hit.citation()} for hit in hits
        ]
        if request.as_json:
            print(json.dumps({"question": question, "context": context, "hits": found, "ms": milliseconds}))
        elif context:
            print(printable(context))
        else:
            tell("Nothing that fits the budget is about this, so the model would get no documents.")
    return 0


def _questions(path: Path) -> list[str]:
    content = sys.stdin.buffer.read() if path == Path("-") else path.read_bytes()
    questions = []
    for number, line in enumerate(content.splitlines(), start=1):
        if not line.strip():
            continue
        try:
            questions.append(json.loads(line.decode("utf-8-sig"))["question"].strip())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ConfigError(
                f'Line {number} of the batch is not like {{"question": "..."}}. Use one such object a line, in UTF-8.'
            ) from None
    if not questions:
        raise ConfigError('The batch is empty. Give it one {"question": "..."} a line.')
    return questions
