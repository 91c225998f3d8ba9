"""The preferences and lessons that last from chat to chat: /memory, /remember and /forget."""

from __future__ import annotations

from ofa.app.session import Session
from ofa.app.slash_commands.registry import slash_command
from ofa.storage.memory import LESSONS, PREFERENCES, Memory

_KINDS = (PREFERENCES, LESSONS)


@slash_command("/memory", "show your preferences and the lessons", order=110)
def show_memory(session: Session, _: str) -> str:
    memories = [Memory(session.options.paths, kind) for kind in _KINDS]
    return "\n".join("\n  ".join([f"{memory.file}:", *(memory.entries() or ["(empty)"])]) for memory in memories)


@slash_command("/remember", "add a lesson", "TEXT", order=120)
def remember(session: Session, text: str) -> str:
    if not Memory(session.options.paths, LESSONS).add(text):
        return "That was known."
    session.agent().conversation.add_note(f"Keep this lesson in mind: {text}")
    return "Kept."


@slash_command("/forget", "empty prefs, lessons or all", "[WHICH]", completions=lambda _: [*_KINDS, "all"], order=130)
def forget(session: Session, which: str) -> str:
    if which not in (*_KINDS, "all"):
        return "Say what to forget: /forget prefs, /forget lessons or /forget all."
    for kind in _KINDS if which == "all" else [which]:
        Memory(session.options.paths, kind).forget()
    session.agent().chat.refresh_system_prompt()
    return "Forgotten."
