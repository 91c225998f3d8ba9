"""Managing the conversation: /retry, /clear, /compact, /history and /chats."""

from __future__ import annotations

from ofa.app.session import Session
from ofa.app.slash_commands.registry import slash_command
from ofa.common.errors import ConfigError


@slash_command("/retry", "ask the last question again", order=50)
def retry(session: Session, _: str) -> str:
    question = session.agent().conversation.drop_last_turn()
    if question is None:
        raise ConfigError("Nothing has been asked yet.")
    session.ask(question.core_text)
    return ""


@slash_command("/clear", "forget the conversation, and start a new one", order=70)
def clear(session: Session, _: str) -> str:
    farewell = session.farewell()
    session.agent().start_new_conversation()
    return farewell.replace("this chat", "the old one")


@slash_command("/compact", "make room in the context now", order=80)
def compact(session: Session, _: str) -> str:
    agent = session.agent()
    return "" if agent.loop.context.compact(agent.conversation) else "There is nothing to compact."


@slash_command("/history", "show what fills the context", order=90)
def history(session: Session, _: str) -> str:
    agent = session.agent()
    context = agent.loop.context
    used = {**context.used_by_kind(agent.conversation), "in all": context.used(agent.conversation)}
    table = "\n".join(f"{kind:12}{tokens:8,}" for kind, tokens in used.items())
    return f"{table} of {context.size:,} tokens" if context.size else f"{table} tokens"


@slash_command("/chats", "list this project's conversations; `delete ID` or `delete all`", "[delete ID]", order=100)
def chats(session: Session, argument: str) -> str:
    store = session.environment.conversations
    match argument.split():
        case []:
            return store.listing() or "None is saved yet."
        case ["delete", wanted]:
            deleted = store.delete(wanted, in_use=session.agent().chat.journal.id)
            return "\n".join(f"Deleted {chat.id}." for chat in deleted) or "No other conversation is saved."
    raise ConfigError("Write it as: /chats, /chats delete ID or /chats delete all")
