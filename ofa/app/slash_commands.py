"""The chat's own commands. Each takes the rest of its line, and returns what to show."""

from __future__ import annotations

import os
from pathlib import Path

from ofa.agent.history.conversation import Conversation, EntryKind
from ofa.app.session import Session
from ofa.common.errors import ConfigError
from ofa.config.models import THINKING_LEVELS, describe_models
from ofa.storage.memory import LESSONS, PREFERENCES, Memory
from ofa.ui.commands import Command

_KINDS = (PREFERENCES, LESSONS)


class Commands:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._setup = session.setup

    def all(self) -> list[Command]:
        return [
            Command("/diff", "show what the last turn changed, or the Nth last", self._diff, "[N]"),
            Command("/undo", "take back the last turn's changes to files", self._undo),
            Command("/redo", "take back the last /undo", self._redo),
            Command("/trash", "list what was deleted or replaced; `restore PATH` or `empty`", self._trash, "[ACTION]"),
            Command("/retry", "ask the last question again", self._retry),
            Command("/jobs", "list this project's jobs, or say why one waits or failed", self._jobs, "[ID]"),
            Command("/clear", "forget the conversation, and start a new one", self._clear),
            Command("/compact", "make room in the context now", self._compact),
            Command("/history", "show what fills the context", self._history),
            Command(
                "/chats", "list this project's conversations; `delete ID` or `delete all`", self._chats, "[delete ID]"
            ),
            Command("/memory", "show your preferences and the lessons", self._memory),
            Command("/remember", "add a lesson", self._remember, "TEXT"),
            Command("/forget", "empty prefs, lessons or all", self._forget, "[WHICH]", lambda: [*_KINDS, "all"]),
            Command("/skills", "list the skills", self._skills),
            Command(
                "/skill", "turn one on; `off NAME` or `off all` ends it", self._skill, "NAME", self._setup.skills.names
            ),
            Command("/models", "list the models", self._models),
            Command("/think", "show or set how much the model thinks", self._think, "[LEVEL]", lambda: THINKING_LEVELS),
            Command("/cwd", "show the shell's folder", lambda _: str(self._session.parts().workspace.cwd)),
            Command("/sandbox", "show what the assistant sees and may do", self._sandbox),
            Command("save", "write the last reply's files, or else its text", self._save, "DIR"),
        ]

    @property
    def _conversation(self) -> Conversation:
        return self._session.parts().agent.conversation

    def _diff(self, number: str) -> str:
        if number and not (number.isdecimal() and int(number)):
            raise ConfigError("Give /diff a number from 1, or nothing.")
        return self._session.parts().undo.diff(int(number or 1))

    def _undo(self, _: str) -> str:
        return self._tell_model("I undid your changes", *self._session.parts().undo.undo())

    def _redo(self, _: str) -> str:
        return self._tell_model("I took my undo back", *self._session.parts().undo.redo())

    def _trash(self, words: str) -> str:
        action, _, path = words.partition(" ")
        if (action, bool(path)) not in (("", False), ("empty", False), ("restore", True)):
            raise ConfigError("Write it as: /trash, /trash restore PATH or /trash empty")
        report = self._session.parts().undo.trash(action, path.strip().strip("'\""))
        return self._tell_model("I restored from the trash", report, has_changed=action == "restore")

    def _tell_model(self, what: str, report: str, has_changed: bool) -> str:
        if has_changed:
            self._conversation.add_note(f"{what}:\n{report}")
        return report

    def _retry(self, _: str) -> str:
        question = self._conversation.drop_last_turn()
        if question is None:
            raise ConfigError("Nothing has been asked yet.")
        self._session.ask(question.core_text)
        return ""

    def _jobs(self, job_id: str) -> str:
        return self._setup.environment.describe_jobs(job_id, 0)

    def _clear(self, _: str) -> str:
        farewell = self._session.farewell()
        self._session.parts().start_afresh()
        return farewell.replace("this chat", "the old one")

    def _compact(self, _: str) -> str:
        agent = self._session.parts().agent
        return "" if agent.context.compact(agent.conversation) else "There is nothing to give up."

    def _history(self, _: str) -> str:
        context = self._session.parts().agent.context
        used = {**context.used_by_kind(self._conversation), "in all": context.used(self._conversation)}
        table = "\n".join(f"{kind:12}{tokens:8,}" for kind, tokens in used.items())
        return f"{table} {f'of {context.size:,} ' * bool(context.size)}tokens"

    def _chats(self, words: str) -> str:
        store = self._setup.environment.conversations
        match words.split():
            case []:
                return store.listing() or "None is saved yet."
            case ["delete", wanted]:
                deleted = store.delete(wanted, in_use=self._session.parts().journal.id)
                return "\n".join(f"Deleted {chat.id}." for chat in deleted) or "No other conversation is saved."
        raise ConfigError("Write it as: /chats, /chats delete ID or /chats delete all")

    def _memory(self, _: str) -> str:
        memories = [Memory(self._setup.paths, kind) for kind in _KINDS]
        return "\n".join("\n  ".join([f"{each.file}:", *(each.entries() or ["(empty)"])]) for each in memories)

    def _remember(self, text: str) -> str:
        if not Memory(self._setup.paths, LESSONS).add(text):
            return "That was known."
        self._conversation.add_note(f"Keep this lesson in mind: {text}")
        return "Kept."

    def _forget(self, which: str) -> str:
        if which not in (*_KINDS, "all"):
            return "Say what to forget: /forget prefs, /forget lessons or /forget all."
        for kind in _KINDS if which == "all" else [which]:
            Memory(self._setup.paths, kind).forget()
        self._conversation.system = self._session.parts().system()
        return "Forgotten."

    def _skills(self, _: str) -> str:
        skills, active = self._setup.skills, self._conversation.skills()
        return "\n".join(
            f"{'*' if name in active else ' '} {name:16} {skills.summary(name)}" for name in skills.names()
        )

    def _skill(self, words: str) -> str:
        conversation = self._conversation
        first, _, name = words.partition(" ")
        if first != "off":
            if words not in conversation.skills():
                conversation.add_skill(words, self._setup.skills.text(words))
            return f"{words} is on."
        ending = [each for each in conversation.skills() if name in (each, "all")]
        if not ending:
            raise ConfigError("No such skill is on. /skills marks those that are.")
        conversation.rewrite(
            [each for each in conversation.entries if each.kind is not EntryKind.SKILL or each.label not in ending]
        )
        return f"Turned off {', '.join(ending)}."

    def _models(self, _: str) -> str:
        model, settings = self._setup.model, self._setup.settings.model
        names = [model.name] if settings.endpoint else model.installed
        return f"{describe_models(names, model.name, settings.tested)}\nFor another: ofa --resume --model ID"

    def _think(self, level: str) -> str:
        if level and level not in THINKING_LEVELS:
            raise ConfigError(f"{level} is not a level. Choose from: {', '.join(THINKING_LEVELS)}.")
        thinking = self._setup.thinking
        thinking.level = level or thinking.level
        return f"Thinking is {thinking.level or 'left to the model, and off for a small one'}."

    def _sandbox(self, _: str) -> str:
        settings, outside = self._setup.settings, self._setup.environment
        folders = [*outside.folders.items(), *((Path(path), False) for path in dict.fromkeys(outside.protected))]
        lines = [f"{'writable ' if writable else 'read-only'}  {path}" for path, writable in folders]
        system = "the node's /usr, /etc and /opt" if settings.sandbox.software == "host" else "the image"
        facts = {
            "Commands also see": f"{system}, read-only, and a /tmp and $HOME of their own",
            "Network for commands": settings.sandbox.network,
            "Web tools": "on" if settings.web.enabled else "off",
            "Approval": self._session.approvals.mode,
        }
        return "\n".join([*(lines or ["None of your folders."]), *(f"{name}: {fact}" for name, fact in facts.items())])

    def _save(self, folder: str) -> str:
        from ofa.agent.workspace.reply_files import save_reply
        from ofa.agent.workspace.saving import save_files

        parts = self._session.parts()
        parts.undo.start_turn(f"save {folder}")
        if parts.cases.latest:
            saved = save_files(parts.cases.latest, os.path.expanduser(folder), parts.workspace, parts.undo)
            parts.cases.forget()
            self._conversation.add_note(saved)
            return saved
        replies = [
            each.core_text for each in self._conversation.entries if each.kind is EntryKind.REPLY and each.core_text
        ]
        if not replies:
            raise ConfigError("There is no reply to save yet.")
        return save_reply(replies[-1], os.path.expanduser(folder), parts.workspace, parts.undo)
