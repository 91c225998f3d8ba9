"""Rewrite a conversation into the form that strict chat templates take. The stored conversation stays as it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ofa.model.backend import Message

_AFTER_RESULTS = Message("assistant", "I have those results.")
MISTRAL_ID = "[A-Za-z0-9]{9}"
_FIRST_USER_MESSAGE = Message("user", "Hello.")


def alternate_roles(messages: Iterable[Message]) -> list[Message]:
    """Return one system message at most, and then user and assistant in turns.

    Mistral's and Gemma's templates refuse two messages of one role in a row, and a user's right after a tool's.
    """
    result: list[Message] = []
    for message in messages:
        if not (message.content or message.calls or message.images or message.answers):
            continue
        last = result[-1].role if result else "system"
        role = "user" if message.role == "system" and last != "system" else message.role
        if result and role == last != "tool" and not result[-1].calls:
            result.append(_merge(result.pop(), message))
            continue
        if (last, role) == ("tool", "user"):
            result.append(_AFTER_RESULTS)
        elif (last, role) == ("system", "assistant"):
            result.append(_FIRST_USER_MESSAGE)
        result.append(message._replace(role=role))
    return result


def _merge(first: Message, second: Message) -> Message:
    return first._replace(
        content=_join_paragraphs(first.content, second.content),
        thinking=_join_paragraphs(first.thinking, second.thinking),
        calls=second.calls,
        images=first.images + second.images,
    )


def _join_paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def call_text_as_thinking(messages: Iterable[Message]) -> Iterator[Message]:
    """Turn the text that came with calls into thinking.

    Gemma 4's template puts that text after the calls' results and ends the turn there. Mistral's older ones refuse it.
    """
    for message in messages:
        thinking = _join_paragraphs(message.thinking, message.content)
        yield message._replace(content="", thinking=thinking) if message.calls else message


def assign_call_ids(messages: Iterable[Message], allowed: str) -> Iterator[Message]:
    """Give each call an id of its own that matches `allowed`, and each result its call's.

    Calls made through Ollama have none. A new id depends only on the call's place, so the server's cache holds.
    """
    used: set[str] = set()
    waiting: list[tuple[str, str]] = []  # the old and the new id of each call that has no result yet
    for message in messages:
        if message.calls:
            waiting = []
            for call in message.calls:
                is_kept = re.fullmatch(allowed, call.id) and call.id not in used
                waiting.append((call.id, call.id if is_kept else f"call{len(used):05}"))
                used.add(waiting[-1][1])
            calls = (call._replace(id=new) for call, (_, new) in zip(message.calls, waiting, strict=True))
            yield message._replace(calls=tuple(calls))
        elif message.answers and (pair := next((ids for ids in waiting if ids[0] == message.answers.id), None)):
            waiting.remove(pair)
            yield message._replace(answers=message.answers._replace(id=pair[1]))
        else:
            yield message
