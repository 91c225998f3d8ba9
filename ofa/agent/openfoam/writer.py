"""The steps that produce a case: choose a tutorial, plan, write each file, check, repair, save.

They take place in the chat's own conversation, so the model sees the earlier files as it writes each one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from markdown_it import MarkdownIt

from ofa.agent import events
from ofa.agent.auto_checks import MAX_REPAIRS, Report, findings_for_model
from ofa.agent.openfoam.draft import DRAFT_FOLDER, DraftEnvironment
from ofa.agent.openfoam.tutorials import Tutorials, describe_installation
from ofa.agent.workspace.reply_files import files_in_reply
from ofa.checks.environment import CheckEnvironment
from ofa.checks.openfoam import check_case

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

type Steps[T] = Generator[str, str, T]  # yields the model's next instruction, and is sent its reply

_CASE_FILE = re.compile(r"(?:system|constant|0)(?:/\w(?:[\w.+-]*\w)?)+|Allrun")
_MAX_FILES = 30
_MAX_OFFERED = 60
_FILE_FORMAT = "Give each file whole, in a code block, after a line that holds only its path, such as `0/U`."
_NO_TOOLS = "Use no tool for this: ofa checks and saves the files."


class Options(NamedTuple):
    """The command line's choices for writing a case."""

    is_fast: bool
    is_checked: bool
    save: Callable[[Mapping[str, str]], str] | None  # for --save


class CaseWriter:
    """A supervisor that answers each of the model's replies with the next instruction, until a case is written."""

    def __init__(
        self,
        environment: CheckEnvironment,
        library: Callable[[], Library] | None,
        options: Options,
        emit: events.Emit,
        report: Report,
    ) -> None:
        self._environment = environment
        self._library = library
        self._options = options
        self._emit = emit
        self._report = report
        self._draft: dict[str, str] = {}
        self.start_turn()

    def start_turn(self) -> None:
        self._steps: Steps[None] | None = None
        self.latest: Mapping[str, str] = {}  # the case, if this turn wrote to it
        self.is_satisfied = True

    def forget(self) -> None:
        """Drop the draft. Once the case is saved, its files are changed like any others."""
        self._draft = {}

    def is_writing(self) -> bool:
        return self._steps is not None

    def begin(self, request: str) -> str:
        """Start a new case, and return the first instruction for the model."""
        self._draft, self._steps = {}, self._write(request)
        return next(self._steps)

    def after_call(self, *_: object) -> str:
        return ""

    def after_reply(self, reply: str) -> str:
        """Take the model's reply, and return its next instruction, or "" if there is none."""
        try:
            if self._steps:
                return self._steps.send(reply)
            if self._draft and self._add_to_draft(files_in_reply(reply)):  # a change to a case that is not saved yet
                self._steps = self._check_and_save()
                return next(self._steps)
        except StopIteration:
            self._steps = None
        return ""

    def _write(self, request: str) -> Steps[None]:
        example = yield from self._choose_tutorial(request)
        briefing = f"{describe_installation(self._environment)}\n{example}\n"
        if self._options.is_fast:
            self._add_to_draft(
                files_in_reply((yield f"{briefing}Write every file that the case needs. {_FILE_FORMAT} {_NO_TOOLS}"))
            )
        else:
            plan = yield (
                f"{briefing}Plan the case: list the path of each file that it needs, one a line, the mesh first. "
                f"Then name the solver and the patches. Write no file yet. {_NO_TOOLS}"
            )
            names = list(dict.fromkeys(re.findall(rf"(?<![\w/.])(?:{_CASE_FILE.pattern})", plan)))[:_MAX_FILES]
            for done, name in enumerate(names):
                self._emit(events.Plan(names, done))
                reply = yield f"Write {name}, whole, in one code block. Keep it consistent with the files before it."
                blocks = [token.content for token in MarkdownIt().parse(reply) if token.type == "fence"]
                self._add_to_draft(
                    {name: files_in_reply(reply).get(name) or (max(blocks, key=len) if blocks else f"{reply}\n")}
                )
            self._emit(events.Plan(names, len(names)))
        yield from self._check_and_save()

    def _choose_tutorial(self, request: str) -> Steps[str]:
        tutorials = Tutorials(self._environment, self._library)
        if not tutorials.names:
            self._emit(events.Notice("No tutorial is at hand, so the model writes from memory."))
            return "No tutorial is at hand."
        offered = tutorials.nearest_first(request)[:_MAX_OFFERED]
        name = offered[0]
        if not self._options.is_fast and len(offered) > 1:
            # The model knows that pitzDaily is a backward-facing step, which no word of its path says.
            listing = "\n".join(offered)
            reply = yield f"{listing}\nWhich tutorial, of these or any other, is nearest? Reply with its path alone."
            words = [word.strip("./") for word in re.findall(r"[\w./+-]+", reply)]
            named = [
                candidate
                for word in words
                for candidate in (*offered, *tutorials.names)
                if f"/{candidate}".endswith(f"/{word}")
            ]
            name = [*named, name][0]
        self._emit(events.Notice(f"Starting from the tutorial {name}."))
        from ofa.knowledge.search.packing import fenced

        shown = "\n".join(fenced(f"{name}/{path}", text) for path, text in tutorials.files(name).items())
        return f"The nearest tutorial follows. Where it differs from the installed version, that one counts.\n{shown}"

    def _add_to_draft(self, files: Mapping[str, str]) -> bool:
        """Keep those files that belong to a case, and return whether there were any."""
        taken = {match[0]: text for name, text in files.items() if (match := _match_case_file(name))}
        self._draft.update(taken)
        return bool(taken)

    def _check_and_save(self) -> Steps[None]:
        for repairs_left in reversed(range(MAX_REPAIRS + 1) if self._options.is_checked and self._draft else ()):
            results = list(check_case(DRAFT_FOLDER, DraftEnvironment(self._draft, self._environment)))
            for result in results:
                self._report(result, _display_path)
            self.is_satisfied = all(result.state != "failed" for result in results)
            if self.is_satisfied or not repairs_left:
                break
            findings = findings_for_model(results, _display_path)
            reply = yield f"ofa checked the case:\n{findings}\nMend it. {_FILE_FORMAT}"
            if not self._add_to_draft(files_in_reply(reply)):
                break
        self.latest = self._draft
        if not self._draft:
            self.is_satisfied = False
            self._emit(events.Notice("The model wrote no file of a case. Ask again, or try another model."))
        elif self._options.save:
            self._emit(events.Notice(self._options.save(self._draft)))
            self.forget()
        else:
            self._emit(events.Notice("The case is not saved yet. In a chat, type `save DIR`; a task takes --save DIR."))


def _match_case_file(name: str) -> re.Match[str] | None:
    """Match a case file's path at the end of the name, since models like to put the case's own name in front."""
    return re.search(rf"(?<![^/])(?:{_CASE_FILE.pattern})$", name)


def _display_path(path: Path) -> str:
    return "the case" if path == DRAFT_FOLDER else str(path).removeprefix(f"{DRAFT_FOLDER}/")
