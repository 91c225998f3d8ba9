"""The steps to a case: tutorial, plan, each file, check, repair, save.

They are taken in the chat's own conversation, so each file is written in view of the ones before.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from markdown_it import MarkdownIt
from pydantic import Field

from ofa.agent import events
from ofa.agent.auto_checks import MAX_REPAIRS, Report, findings_for_model
from ofa.agent.openfoam.draft import FOLDER, DraftBench
from ofa.agent.openfoam.tutorials import Tutorials, installed_fork
from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.workspace.reply_files import files_in_reply
from ofa.checks.environment import CheckEnvironment
from ofa.checks.openfoam import check_case

if TYPE_CHECKING:
    from ofa.knowledge.search.library import Library

type Steps[T] = Generator[str, str, T]  # gives the model's next instruction, and takes its reply

_CASE_FILE = re.compile(r"(?:system|constant|0)(?:/\w(?:[\w.+-]*\w)?)+|Allrun")
_MAX_FILES = 30
_MAX_OFFERED = 60
_AS_BLOCKS = "Give each file whole, in a code block, after a line that holds only its path, such as `0/U`."
_NO_TOOLS = "Use no tool for this: ofa checks and saves the files."


class CaseArguments(Arguments):
    request: str = Field(min_length=1, description="the flow, the geometry and the physics, in a sentence or two")


class Options(NamedTuple):
    is_fast: bool
    is_checked: bool
    save: Callable[[Mapping[str, str]], str] | None  # for --save


class CaseWriter:
    def __init__(
        self,
        bench: CheckEnvironment,
        library: Callable[[], Library] | None,
        options: Options,
        emit: events.Emit,
        report: Report,
    ) -> None:
        self._bench = bench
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
        """Once the case is saved, its files are changed like any others."""
        self._draft = {}

    def is_writing(self) -> bool:
        return self._steps is not None

    def tool(self) -> Tool:
        def run(arguments: CaseArguments) -> ToolResult:
            return ToolResult(self.begin(arguments.request), "started")

        return Tool("new_case", "Start a new OpenFOAM case. You are then led through it.", CaseArguments, run)

    def begin(self, request: str) -> str:
        self._draft, self._steps = {}, self._write(request)
        return next(self._steps)

    def after_call(self, *_: object) -> str:
        return ""

    def after_reply(self, reply: str) -> str:
        try:
            if self._steps:
                return self._steps.send(reply)
            if self._draft and self._take(files_in_reply(reply)):  # a change to a case that is not saved yet
                self._steps = self._finish()
                return next(self._steps)
        except StopIteration:
            self._steps = None
        return ""

    def _write(self, request: str) -> Steps[None]:
        example = yield from self._example(request)
        briefing = f"{installed_fork(self._bench)}\n{example}\n"
        if self._options.is_fast:
            self._take(
                files_in_reply((yield f"{briefing}Write every file that the case needs. {_AS_BLOCKS} {_NO_TOOLS}"))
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
                self._take(
                    {name: files_in_reply(reply).get(name) or (max(blocks, key=len) if blocks else f"{reply}\n")}
                )
            self._emit(events.Plan(names, len(names)))
        yield from self._finish()

    def _example(self, request: str) -> Steps[str]:
        tutorials = Tutorials(self._bench, self._library)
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
            named = [each for word in words for each in (*offered, *tutorials.names) if f"/{each}".endswith(f"/{word}")]
            name = [*named, name][0]
        self._emit(events.Notice(f"Starting from the tutorial {name}."))
        from ofa.knowledge.search.packing import fenced

        shown = "\n".join(fenced(f"{name}/{path}", text) for path, text in tutorials.files(name).items())
        return f"The nearest tutorial follows. Where it differs from the installed version, that one counts.\n{shown}"

    def _take(self, files: Mapping[str, str]) -> bool:
        taken = {match[0]: text for name, text in files.items() if (match := _case_file(name))}
        self._draft.update(taken)
        return bool(taken)

    def _finish(self) -> Steps[None]:
        for repairs_left in reversed(range(MAX_REPAIRS + 1) if self._options.is_checked and self._draft else ()):
            results = list(check_case(FOLDER, DraftBench(self._draft, self._bench)))
            for result in results:
                self._report(result, _shown)
            self.is_satisfied = all(result.state != "failed" for result in results)
            if self.is_satisfied or not repairs_left:
                break
            reply = yield f"ofa checked the case:\n{findings_for_model(results, _shown)}\nMend it. {_AS_BLOCKS}"
            if not self._take(files_in_reply(reply)):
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


def _case_file(name: str) -> re.Match[str] | None:
    """Models like to put the case's own name in front."""
    return re.search(rf"(?<![^/])(?:{_CASE_FILE.pattern})$", name)


def _shown(path: Path) -> str:
    return "the case" if path == FOLDER else str(path).removeprefix(f"{FOLDER}/")
