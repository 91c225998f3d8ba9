"""Choosing, at each step, what code does by itself and what a small model may reply."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic_core import from_json

from ofa.agent.briefing import Briefing
from ofa.agent.calling import ToolChoice
from ofa.agent.evidence import COMMAND_TOOLS, Evidence, Gap
from ofa.agent.excerpts import DATA_FILE
from ofa.agent.guided import actions, commands
from ofa.agent.guided.actions import ANSWER, TEXT, Schema, action, one_of
from ofa.agent.intent import Goal
from ofa.agent.tools.base import Outcome
from ofa.agent.tools.reading import Reader
from ofa.agent.workspace import Workspace
from ofa.errors import OfaError
from ofa.model.backend import Delta, Message, Model, PassingModelError, ToolCall, ToolSpec
from ofa.model.schema_tools import up_to_a_call

_MAX_ACTIONS, _MAX_FAILURES = 10, 4
_MAX_EDITABLE_FILES, _MAX_EDITABLE_BYTES = 4, 12_000
_TRIAL_SECONDS, _WAIT_MINUTES = 60, 1440
_MAX_TOKENS = 1200
_RESTATED_CHARS = 300
_FAULT = re.compile(
    r"\b(?:fail|crash|error|bug|broke|wrong|fix|mend|repair|compile|segfault|sort it out)|Error\b", re.I
)
_ABOUT_FILES = re.compile(r"\b(?:move|copy|rename|delete|remove|folders?|director|everywhere|every|executable)", re.I)
_NEEDS_COMPUTING = re.compile(
    r"\b(?:how (?:many|often)|count|number of|mean|average|median|sum|in total|total of|max|min|most|least|\w{3,}est)\b"
    r"|\b(?:max|min)imum",
    re.IGNORECASE,
)


class Guide:
    """It is both the caller and a supervisor, since what it allows depends on what has happened."""

    is_satisfied = True

    def __init__(
        self, model: Model, evidence: Evidence, workspace: Workspace, reader: Reader, wants_text: Callable[[], bool]
    ) -> None:
        """`wants_text` is true while something else leads the model, and needs its plain replies."""
        self._model = model
        self._evidence = evidence
        self._workspace = workspace
        self._reader = reader
        self._wants_text = wants_text
        self._remarks: dict[str, str] = {}  # what was added to each question
        self._seen: list[str] = []  # files, the latest first
        self.start_turn("", Briefing())

    def start_turn(self, message: str, briefing: Briefing) -> None:
        self._message, self._briefing = message, briefing
        self._seen = list(dict.fromkeys([*briefing.whole, *self._seen]))
        self._is_leading = False
        self._made: list[tuple[ToolCall, Outcome]] = []
        self._requests = self._failures = 0
        self._is_stuck = False
        self._can_run = True

    def reply(self, messages: Sequence[Message], tools: Sequence[ToolSpec], choice: ToolChoice) -> Iterator[Delta]:
        self._is_leading, self._can_run = True, any(tool.name == "bash" for tool in tools)
        self._evidence.may_demand = False  # the grammar does that
        is_question = self._evidence.intent.goal is Goal.QUESTION and not self._made
        if not self._made and not self._requests:
            self._remarks[messages[-1].content] = self._first_remark(is_question)
        prompt = self._prompt(messages, tools)
        if self._wants_text():
            yield from self._model.chat(list(actions.as_history(messages, {})))
        elif is_question:
            if (yield from up_to_a_call(self._model.chat(prompt), ('{"thought"', '{"action"'))) is not None:
                yield from self._act(prompt, [action(ANSWER, text=TEXT)])
        elif choice is ToolChoice.NONE or self._must_stop():
            yield from self._act(prompt, [action(ANSWER, text=TEXT)])
        elif call := self._evident_call():
            yield Delta(call=call)
        else:
            yield from self._act(prompt, self._allowed(tools))

    def prime(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> Iterator[Delta]:
        return self._model.chat(self._prompt(messages, tools))

    def after_call(self, call: ToolCall, outcome: Outcome) -> str:
        if not self._is_leading:
            return ""
        self._is_stuck = any(
            (call.name, call.arguments, outcome.for_model) == (made.name, made.arguments, had.for_model)
            for made, had in self._made
        )
        self._failures += self._is_stuck or (not outcome.ok and bool(self._requests))
        self._made.append((call, outcome))
        if outcome.ok and "path" in call.arguments:
            self._seen = list(dict.fromkeys([call.arguments["path"], *self._seen]))
        return "" if self._wants_text() or self._evident_call() else f"\n\n{self._advice(outcome)}"

    def after_reply(self, _: str) -> str:
        return ""

    def _prompt(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
        system, *history = actions.as_history(messages, self._remarks)
        return [system._replace(content=f"{system.content}\n\n{actions.listing(tools)}"), *history]

    def _first_remark(self, is_question: bool) -> str:
        if self._wants_text():
            return ""
        if is_question:
            return "\n\n(Answer briefly, in plain words and not in JSON.)"
        if self._evidence.gap() is Gap.NO_JOB and (command := commands.job_command(self._texts())):
            return f"\n\n(Submit with a command like: {command})"
        return ""

    def _advice(self, outcome: Outcome) -> str:
        gap = self._evidence.gap()
        request = " ".join(self._message.split())
        request = f' The request: "{request}"' if len(request) <= _RESTATED_CHARS else ""
        if gap is Gap.NO_JOB and outcome.ok:
            command = commands.job_command(self._texts())
            return f"Now submit it{f', with a command like: {command}' * bool(command)}"
        if gap is Gap.NO_CHANGE and (outcome.ok or not self._requests):
            return f"No file has been changed yet.{request}"
        if self._is_stuck or not outcome.ok or gap is Gap.FAILED_JOB:
            return "That did not work. Find the cause, and try something different."
        if gap is Gap.UNTRIED:
            return "Now run it, to test it."
        return f"If every part of the request is done, answer. If not, do the next part.{request}"

    def _must_stop(self) -> bool:
        return self._requests >= _MAX_ACTIONS or self._failures >= _MAX_FAILURES or self._evidence.was_refused

    def _evident_call(self) -> ToolCall | None:
        evidence, gap = self._evidence, self._evidence.gap()
        if gap is Gap.UNENDED_JOB and self._made[-1][0].name != "jobs":
            return ToolCall("jobs", {"id": list(evidence.jobs)[-1], "wait_minutes": _WAIT_MINUTES}, "ofa000job")
        shows_the_fault = gap is Gap.NO_CHANGE and not self._made and _FAULT.search(self._message)
        tries_the_change = evidence.untried and evidence.last_changed and evidence.intent.is_task
        if not self._can_run or evidence.intent.forbids_running or not (shows_the_fault or tries_the_change):
            return None
        has_makefile = any(name.lower() == "makefile" for name in self._briefing.names)
        command = commands.quoted_command(self._message) or commands.trial_command(
            self._texts(), has_makefile, may_run=not evidence.intent.wants_job
        )
        return ToolCall("bash", {"command": command, "timeout": _TRIAL_SECONDS}, "ofa00bash") if command else None

    def _allowed(self, tools: Sequence[ToolSpec]) -> list[Schema]:
        evidence, briefing, texts = self._evidence, self._briefing, self._texts()
        goal, gap = evidence.intent.goal, evidence.gap()
        running = [action("bash", command=TEXT), action("python", code=TEXT)] * self._can_run
        unread = [name for name in briefing.names if not name.endswith("/") and name not in (*texts, *briefing.partial)]
        unread = [name for name in unread if name in self._seen or not (texts or briefing.partial) or self._failures]
        reading = [action("read", path=one_of(unread[:50]))] if unread else []
        further = [action(tool.name, **actions.required(tool)) for tool in actions.further_tools(tools)]
        further = [
            each for each in further if each["action"]["const"] != "search_docs" or not (texts or briefing.partial)
        ]
        answer = [action(ANSWER, text=TEXT)]
        if goal in (Goal.INSPECT, Goal.QUESTION):
            has_computed = any(call.name in COMMAND_TOOLS and outcome.ok for call, outcome in self._made)
            has_data = briefing.partial or any(map(DATA_FILE.search, briefing.whole))
            if running and has_data and not has_computed and _NEEDS_COMPUTING.search(self._message):
                return running
            return [*running, *reading, *further, *answer]
        if gap in (Gap.NO_JOB, Gap.NO_RUN) and running and not self._failures:
            return running[:1]
        editing = self._editing(texts)
        if gap is Gap.NO_CHANGE and briefing.whole and not (briefing.partial or briefing.absent or self._failures):
            # Its sed commands seldom do what it means.
            running *= bool(_ABOUT_FILES.search(self._message))
        may_end = gap in (None, Gap.UNENDED_JOB) or self._failures >= 2
        return [*editing, *running, *reading, *further, *answer * may_end]

    def _editing(self, texts: dict[str, str]) -> list[Schema]:
        edits = [each for name, text in texts.items() for each in actions.line_edits(name, text)]
        edits += [action("append", path=one_of(list(texts)), content=TEXT)] if texts else []
        absent = [name for name in self._briefing.absent if name not in texts]
        if self._briefing.partial:  # it would make up the data that it has not seen
            absent = [name for name in absent if not DATA_FILE.search(name)]
            return [*edits, *([action("write", path=one_of(absent), content=TEXT)] if absent else [])]
        if absent and not self._made:
            return [action("write", path=one_of(absent), content=TEXT)]
        return [*edits, action("write", path=TEXT, content=TEXT)]

    def _texts(self) -> dict[str, str]:
        """The files that the model has seen as they are now."""
        texts: dict[str, str] = {}
        for name in self._seen:
            with contextlib.suppress(OfaError):
                path = self._workspace.resolve(name)
                content = self._workspace.content(path, _MAX_EDITABLE_BYTES)
                if content is not None and self._reader.knows(path, content) and len(texts) < _MAX_EDITABLE_FILES:
                    texts[name] = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        return texts

    def _act(self, prompt: Sequence[Message], allowed: Sequence[Schema]) -> Iterator[Delta]:
        """An answer streams out of its JSON string."""
        self._requests += 1
        has_choice = len(allowed) > 1 or allowed[0]["action"]["const"] not in (ANSWER, "bash")
        sampling = {"temperature": 0.7 if self._is_stuck else 0, "max_tokens": _MAX_TOKENS}
        written, passed_on, is_cut = "", 0, False
        for delta in self._model.chat(prompt, schema=actions.schema_of(allowed, has_choice), sampling=sampling):
            written, is_cut = written + delta.text, is_cut or delta.cut_short
            so_far = _so_far(written)
            text = so_far.get("text", "") if so_far.get("action") == ANSWER else ""
            yield Delta(text[passed_on:], cut_short=delta.cut_short and bool(text), usage=delta.usage)
            passed_on = max(passed_on, len(text))
        if passed_on:
            return
        try:
            arguments = json.loads(written, strict=False)
            thought, name = arguments.pop("thought", ""), arguments.pop("action")
        except (ValueError, LookupError, TypeError, AttributeError):
            self._is_stuck = True
            raise PassingModelError(f"The model's action {'was too long' if is_cut else 'does not parse'}.") from None
        yield Delta(thinking=thought, call=ToolCall(name, arguments, f"ofa{self._requests:06}"))


def _so_far(written: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(value := from_json(written, allow_partial="trailing-strings"), dict):
            return value
    return {}
