"""The files that a reply holds as blocks of code, for `save DIR`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.saving import save_files
from ofa.agent.workspace.undo import UndoClient

_NAME = r"[\w.+~/-]+"
_FILE_NAME = re.compile(r".*\.[A-Za-z]\w*|.*/[^/]+|[Mm]akefile|Dockerfile|Snakefile|Allrun|INCAR|POSCAR|KPOINTS")
_ON_THE_FENCE = re.compile(rf'(?:"([^"]+)"|({_NAME}))\s*\Z')
# A name that ends the line before a block of code, or is that whole line.
_LEAD_IN = re.compile(rf"(?:`([^`\n]+)`|\*({_NAME})\*|^(?:[Ff]ile: )?({_NAME}))[`*:]*\Z", re.MULTILINE)
# After these words the block is about the file, and is not its content.
_ABOUT = re.compile(
    r"\b(?:run|running|submit|execute|compile|build|call|add|append|change|replace|remove|edit|insert|output|prints?)\b"
    r"|\b(?:lines?|part|end|top) (?:\w+ )?(?:of|in)\b|^In\b",
    re.IGNORECASE,
)
_WHOLE = re.compile(
    r"\b(?:save|create|write|put|whole|full|complete|contents?|here is|here's|called|named)\b", re.IGNORECASE
)
_NOT_CONTENT = ("diff", "patch", "console", "output")
_ELISION = re.compile(r"^\W*\.\.\..*\b(?:rest|unchanged|existing|as before|same)\b", re.IGNORECASE | re.MULTILINE)


class Block(NamedTuple):
    name: str  # empty if the reply gives it none
    content: str
    fault: str = ""  # why it cannot be the whole file


def files_in_reply(reply: str) -> dict[str, str]:
    """The named blocks that are whole files. Of two with one name, the later wins."""
    return {block.name: block.content for block in _blocks(reply) if block.name and not block.fault}


def save_reply(reply: str, folder: str, workspace: Workspace, undo: UndoClient) -> str:
    blocks, files = list(_blocks(reply)), dict[str, str]()
    for name, content, fault in (block for block in blocks if block.name):
        if fault or files.setdefault(name, content) != content:
            cause = fault or "is given twice, in different forms"
            raise ToolError(f"Nothing was saved, since {name} {cause}. Ask for each file once and whole.")
    saved = save_files(files or {"reply.md": f"{reply}\n"}, folder, workspace, undo)
    unnamed = sum(not block.name for block in blocks) if files else 0
    return saved + f" Left out: {unnamed} other block{'s' * (unnamed > 1)} of code." * bool(unnamed)


def _blocks(reply: str) -> Iterator[Block]:
    lead_in = ""
    for token in MarkdownIt().parse(reply):
        if token.type == "inline":
            lead_in = token.content
        elif token.type == "fence":
            name = _name(token, lead_in)
            yield Block(name, token.content, _fault(name, token))
            lead_in = ""


def _name(fence: Token, lead_in: str) -> str:
    if "".join(fence.info.split()[:1]) in _NOT_CONTENT:
        return ""
    sentence = re.split(r"(?<=[.!?])\s+|\n", lead_in)[-1]
    words = _LEAD_IN.sub("", sentence)
    matches = [_ON_THE_FENCE.search(fence.info)]
    matches += [_LEAD_IN.search(sentence)] if _WHOLE.search(words) or not _ABOUT.search(words) else []
    names = (match[match.lastindex or 0].removeprefix("./") for match in matches if match)
    name = next(filter(_FILE_NAME.fullmatch, names), "")
    is_a_command = " " in name and re.match(
        r"(?:\./|python3?|bash|sh|sbatch|srun|make|cat|g?cc|g\+\+|gfortran)\b", name
    )
    return "" if is_a_command else name


def _fault(name: str, fence: Token) -> str:
    start, end = fence.map or (0, 0)
    if name.startswith(("/", "~")) or ".." in PurePath(name).parts:
        return "lies outside the folder"
    if len(fence.content.removesuffix("\n").split("\n")) > end - start - 2 and fence.content:
        return "breaks off"
    if re.search(rf"^ *{re.escape(fence.markup)}\w", fence.content, re.MULTILINE):
        return "holds a block of its own, so its end is unclear"
    return "leaves a part out" if _ELISION.search(fence.content) else ""
