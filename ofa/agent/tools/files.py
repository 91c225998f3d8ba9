"""read, write and edit."""

from __future__ import annotations

import difflib
import os
from pathlib import Path

from pydantic import Field

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.tools.base import MAX_RESULT_CHARS, Arguments, Outcome, Tool, ToolError, require
from ofa.agent.workspace import Workspace

MAX_EDIT_BYTES = 5 << 20
_MAX_LINE_BYTES = 2000
_MAX_SKIPPED_BYTES = 200 << 20


class ReadArguments(Arguments):
    path: str
    first_line: int = Field(default=1, ge=1)


class WriteArguments(Arguments):
    path: str
    content: str


class EditArguments(Arguments):
    path: str
    old: str = Field(min_length=1, description="the exact text to replace, which must occur once")
    new: str


class FileTools:
    def __init__(self, workspace: Workspace, approvals: Approvals) -> None:
        self._workspace = workspace
        self._approvals = approvals

    def tools(self) -> list[Tool]:
        return [
            Tool("read", "Read a text file, or list a folder.", ReadArguments, self.read),
            Tool("write", "Create a file, or replace all of it.", WriteArguments, self.write),
            Tool("edit", "Replace one piece of text in a file.", EditArguments, self.edit),
        ]

    def read(self, arguments: ReadArguments) -> Outcome:
        path = self._workspace.resolve(arguments.path)
        if os.path.isdir(path):
            names = self._workspace.names_in(path)
            listing = "\n".join(names)
            more = f"\n[cut: {len(names)} entries in all]" if len(listing) > MAX_RESULT_CHARS else ""
            return Outcome(listing[:MAX_RESULT_CHARS] + more or "[empty folder]", f"{len(names)} entries")
        shown, number = b"", 1
        with self._workspace.open(path) as file:
            while len(shown) < MAX_RESULT_CHARS and (piece := file.readline(_MAX_LINE_BYTES)):
                if b"\0" in piece:
                    raise ToolError(f"{path} is binary, or UTF-16. Look at it with a command such as file or iconv.")
                if file.tell() > _MAX_SKIPPED_BYTES:
                    raise ToolError(f"That line is over {_MAX_SKIPPED_BYTES >> 20} MB into {path}. Use tail or sed.")
                shown += piece if number >= arguments.first_line else b""
                number += piece.endswith(b"\n")
            # Reading a line that fills the result again would give the same piece for ever.
            skip = f"line {number} is too long; " if number == arguments.first_line else ""
            more = f"\n[cut: {skip}go on with first_line={number + bool(skip)}]" if file.read(1) else ""
        text = shown.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        return Outcome(text + more or "[nothing there]", f"{len(text.splitlines())} lines")

    def write(self, arguments: WriteArguments) -> Outcome:
        path = self._workspace.resolve(arguments.path, writing=True)
        return self._change(path, self._content(path), _encoded(arguments.content))

    def edit(self, arguments: EditArguments) -> Outcome:
        path = self._workspace.resolve(arguments.path, writing=True)
        before = self._content(path)
        if before is None:
            raise ToolError(f"{path} does not exist. Use write to create it.")
        old, new = _encoded(arguments.old), _encoded(arguments.new)
        if before.count(b"\r\n") * 2 > before.count(b"\n"):  # read shows these line ends as \n
            old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
        if old not in before:
            raise ToolError(f"That text is not in {path}. Read the file, and copy the text exactly.")
        if before.find(old) != before.rfind(old):
            raise ToolError(f"That text is in {path} more than once. Include more of the lines around it.")
        return self._change(path, before, before.replace(old, new))

    def _content(self, path: Path) -> bytes | None:
        if not os.path.lexists(path):
            return None
        with self._workspace.open(path) as file:
            content = file.read(MAX_EDIT_BYTES + 1)
        if len(content) > MAX_EDIT_BYTES:
            raise ToolError(f"{path} is over {MAX_EDIT_BYTES >> 20} MB. Change it with a command.")
        return content

    def _change(self, path: Path, before: bytes | None, after: bytes) -> Outcome:
        lines = [content.decode(errors="replace").splitlines() for content in (before or b"", after)]
        diff = "\n".join(list(difflib.unified_diff(lines[0], lines[1], lineterm=""))[2:])
        require(self._approvals, Request(Action.EDIT, f"{'Create' if before is None else 'Change'} {path}?", diff))
        if self._content(path) != before:
            raise ToolError(f"{path} changed meanwhile, so it was left alone. Read it again.")
        self._workspace.replace(path, after)
        report = f"Wrote {path} ({len(lines[1])} lines)."
        return Outcome(report, report)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
