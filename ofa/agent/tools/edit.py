"""The write and edit tools."""

from __future__ import annotations

import codecs
import difflib
import re
from pathlib import Path

from pydantic import Field

from ofa.agent.approvals import Action, Approvals, Request
from ofa.agent.tools import loose_edits
from ofa.agent.tools.base import Arguments, Tool, ToolError, ToolResult, require_approval
from ofa.agent.tools.registry import ToolContext, provides_tools
from ofa.agent.workspace.changes import Version, diff_lines
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.read_tracker import ReadTracker
from ofa.agent.workspace.undo import UndoClient

_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_MAX_QUOTED_LINES, _MAX_COMPARED_LINES = 20, 20_000


class WriteArguments(Arguments):
    path: str
    content: str


class EditArguments(Arguments):
    path: str
    old: str = Field(min_length=1)
    new: str
    everywhere: bool = False


class FileEditor:
    """Changes files once that is approved, keeping their encodings and line ends."""

    def __init__(self, workspace: Workspace, read_tracker: ReadTracker, undo: UndoClient, approvals: Approvals) -> None:
        self._workspace = workspace
        self._read_tracker = read_tracker
        self._undo = undo
        self._approvals = approvals

    def tools(self) -> list[Tool]:
        return [
            Tool("write", "Write a whole file.", WriteArguments, self.write),
            Tool("edit", "Replace text that occurs once in a file.", EditArguments, self.edit),
        ]

    def write(self, arguments: WriteArguments) -> ToolResult:
        path, before = self._current_version(arguments.path)
        old = before.content if before else b""
        if old and self._read_tracker.is_unchanged(path, old) is None:
            raise ToolError(f"{path} exists, and you have not read it. Read it first, or choose another name.")
        if old and not self._read_tracker.was_read_whole(path, old):
            raise ToolError(f"You have seen only part of {path}, and this would lose the rest. Use edit.")
        if _UNREADABLE in arguments.content and not _is_utf8(old):
            raise ToolError(f"{path} has bytes that are not UTF-8, which this would lose. Use edit around them.")
        content = _encoded(arguments.content, like=old) if old else arguments.content.encode(errors="replace")
        if old.startswith(codecs.BOM_UTF8):
            content = codecs.BOM_UTF8 + content.removeprefix(codecs.BOM_UTF8)
        return self._apply(path, before, content, is_fully_seen=True)

    def edit(self, arguments: EditArguments) -> ToolResult:
        path, before = self._editable_version(arguments.path, arguments.new)
        if arguments.old == arguments.new:
            raise ToolError("old and new are the same.")
        content, new_text = before.content, arguments.new
        # read shows every line end as \n.
        pattern = re.compile(rb"\r?\n".join(map(re.escape, _encoded(arguments.old).split(b"\n"))))
        if not pattern.search(content) and arguments.old.strip():
            pattern = loose_edits.loose_pattern(_encoded(arguments.old))
            if match := pattern.search(content):
                new_text = loose_edits.reindented(arguments.old, arguments.new, content, match)
        first = pattern.search(content)
        if first is None:
            raise ToolError(f"That text is not in {path}. {_nearest_lines_hint(arguments.old, content)}")
        second = pattern.search(content, first.start() + 1 + first[0].startswith(b"\r\n"))
        if second and not arguments.everywhere:
            lines = " and ".join(str(content.count(b"\n", 0, match.start()) + 1) for match in (first, second))
            raise ToolError(f"That text is in {path} more than once, first at lines {lines}. Include more around it.")
        new = _encoded(new_text, like=first[0] if b"\n" in first[0] else content)
        return self._apply(path, before, pattern.sub(lambda _: new, content))

    def _editable_version(self, name: str, new_text: str) -> tuple[Path, Version]:
        path, version = self._current_version(name)
        if version is None:
            raise ToolError(f"{path} does not exist. Use write to create it.")
        if b"\0" in version.content:
            raise ToolError(f"{path} is binary, or UTF-16. Convert it with iconv, or change it with a command.")
        if not new_text.isascii() and not _is_utf8(version.content):
            raise ToolError(f"{path} is not UTF-8, so this would mix encodings. Write only ASCII, or use iconv first.")
        return path, version

    def _current_version(self, name: str) -> tuple[Path, Version | None]:
        path = self._workspace.resolve(name, writing=True)
        version = self._undo.version(path)
        if version and self._read_tracker.is_unchanged(path, version.content) is False:
            raise ToolError(f"{path} has changed since you read it, so it was left alone. Read it again.")
        return path, version

    def _apply(self, path: Path, before: Version | None, after: bytes, is_fully_seen: bool = False) -> ToolResult:
        """Ask for approval and write the file. `is_fully_seen` says that the model wrote all of the new content."""
        if before and before.content == after:
            raise ToolError(f"That would leave {self._workspace.display_path(path)} as it is.")
        is_fully_seen = is_fully_seen or (
            before is not None and self._read_tracker.was_read_whole(path, before.content)
        )
        diff = diff_lines(before.content if before else b"", after)
        require_approval(
            self._approvals, Request(Action.EDIT, f"{'Change' if before else 'Create'} {path}?", "\n".join(diff))
        )
        with self._workspace.lock_folder_of(path):
            if self._undo.version(path) != before:
                raise ToolError(f"{path} changed meanwhile, so it was left alone. Read it again.")
            self._undo.write(path, before, after)
        self._read_tracker.record_read(path, after, None if is_fully_seen else range(0))
        added, removed = (sum(line.startswith(sign) for line in diff) for sign in "+-")
        report = f"Wrote {self._workspace.display_path(path)} (+{added} -{removed})."
        return ToolResult(report, report)


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content


def _encoded(text: str, like: bytes = b"") -> bytes:
    """Encode the text with the line ends that most of `like` has."""
    plain = text.encode(errors="replace").replace(b"\r\n", b"\n")
    return plain.replace(b"\n", b"\r\n") if like.count(b"\r\n") * 2 > like.count(b"\n") else plain


def _nearest_lines_hint(old: str, content: bytes) -> str:
    """Quote the lines most like `old`. Most misses are a space or a word off, so this saves the model a step."""
    lines = content.decode(errors="replace").splitlines()
    stripped, wanted = [line.strip()[:200] for line in lines[:_MAX_COMPARED_LINES]], old.strip().splitlines()
    close = difflib.get_close_matches(wanted[0].strip()[:200], stripped, n=1) if wanted else []
    if not close:
        return "Read the file, and copy the text exactly."
    start = stripped.index(close[0])
    quoted = "\n".join(line[:500] for line in lines[start : start + min(len(wanted), _MAX_QUOTED_LINES)])
    return f"Copy it exactly. The nearest is at line {start + 1}:\n{quoted}"


@provides_tools(order=20)
def editing_tools(context: ToolContext) -> list[Tool]:
    return FileEditor(context.workspace, context.read_tracker, context.undo, context.approvals).tools()
