"""Putting a conversation in the form that strict chat templates take. What is stored stays as it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ofa.model.backend import Message

BRIDGE = Message("assistant", "I have those results.")
MISTRAL_ID = "[A-Za-z0-9]{9}"
_OPENING = Message("user", "Hello.")


def alternating(messages: Iterable[Message]) -> list[Message]:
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
            result.append(_joined(result.pop(), message))
            continue
        if (last, role) == ("tool", "user"):
            result.append(BRIDGE)
        elif (last, role) == ("system", "assistant"):
            result.append(_OPENING)
        result.append(message._replace(role=role))
    return result


def _joined(first: Message, second: Message) -> Message:
    return first._replace(
        content=_paragraphs(first.content, second.content),
        thinking=_paragraphs(first.thinking, second.thinking),
        calls=second.calls,
        images=first.images + second.images,
    )


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def calls_without_text(messages: Iterable[Message]) -> Iterator[Message]:
    """Turn the text that came with calls into thinking.

    Gemma 4's template puts that text after the calls' results and ends the turn there. Mistral's older ones refuse it.
    """
    for message in messages:
        thinking = _paragraphs(message.thinking, message.content)
        yield message._replace(content="", thinking=thinking) if message.calls else message


def with_call_ids(messages: Iterable[Message], allowed: str) -> Iterator[Message]:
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
        elif message.answers and (pair := next((each for each in waiting if each[0] == message.answers.id), None)):
            waiting.remove(pair)
            yield message._replace(answers=message.answers._replace(id=pair[1]))
        else:
            yield message
