"""Finding the files that a reply holds as code blocks, for `save DIR`."""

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
_NAME_ON_FENCE = re.compile(rf'(?:"([^"]+)"|({_NAME}))\s*\Z')
# A name that ends the line before a block of code, or is that whole line.
_LEAD_IN = re.compile(rf"(?:`([^`\n]+)`|\*({_NAME})\*|^(?:[Ff]ile: )?({_NAME}))[`*:]*\Z", re.MULTILINE)
# After these words the block is about the file, and is not its content.
_DISCUSSES_FILE = re.compile(
    r"\b(?:run|running|submit|execute|compile|build|call|add|append|change|replace|remove|edit|insert|output|prints?)\b"
    r"|\b(?:lines?|part|end|top) (?:\w+ )?(?:of|in)\b|^In\b",
    re.IGNORECASE,
)
_GIVES_WHOLE_FILE = re.compile(
    r"\b(?:save|create|write|put|whole|full|complete|contents?|here is|here's|called|named)\b", re.IGNORECASE
)
_NON_FILE_LANGUAGES = ("diff", "patch", "console", "output")
_ELISION = re.compile(r"^\W*\.\.\..*\b(?:rest|unchanged|existing|as before|same)\b", re.IGNORECASE | re.MULTILINE)


class _CodeBlock(NamedTuple):
    name: str  # empty if the reply gives it none
    content: str
    defect: str = ""  # why it cannot be the whole file


def files_in_reply(reply: str) -> dict[str, str]:
    """Return the named code blocks that are whole files. Of two with one name, the later wins."""
    return {block.name: block.content for block in _code_blocks(reply) if block.name and not block.defect}


def save_reply(reply: str, folder: str, workspace: Workspace, undo: UndoClient) -> str:
    """Save the reply's files, or else its text as reply.md, and return a report for the user."""
    blocks, files = list(_code_blocks(reply)), dict[str, str]()
    for name, content, defect in (block for block in blocks if block.name):
        if defect or files.setdefault(name, content) != content:
            cause = defect or "is given twice, in different forms"
            raise ToolError(f"Nothing was saved, since {name} {cause}. Ask for each file once and whole.")
    saved = save_files(files or {"reply.md": f"{reply}\n"}, folder, workspace, undo)
    unnamed = sum(not block.name for block in blocks) if files else 0
    if not unnamed:
        return saved
    return f"{saved} Left out: {unnamed} other {'block' if unnamed == 1 else 'blocks'} of code."


def _code_blocks(reply: str) -> Iterator[_CodeBlock]:
    lead_in = ""
    for token in MarkdownIt().parse(reply):
        if token.type == "inline":
            lead_in = token.content
        elif token.type == "fence":
            name = _file_name(token, lead_in)
            yield _CodeBlock(name, token.content, _defect(name, token))
            lead_in = ""


def _file_name(fence: Token, lead_in: str) -> str:
    """Return the name that the fence or the sentence before it gives to a code block, or "" if neither does."""
    if "".join(fence.info.split()[:1]) in _NON_FILE_LANGUAGES:
        return ""
    sentence = re.split(r"(?<=[.!?])\s+|\n", lead_in)[-1]
    words = _LEAD_IN.sub("", sentence)
    matches = [_NAME_ON_FENCE.search(fence.info)]
    matches += (
        [_LEAD_IN.search(sentence)] if _GIVES_WHOLE_FILE.search(words) or not _DISCUSSES_FILE.search(words) else []
    )
    names = (match[match.lastindex or 0].removeprefix("./") for match in matches if match)
    name = next(filter(_FILE_NAME.fullmatch, names), "")
    is_a_command = " " in name and re.match(
        r"(?:\./|python3?|bash|sh|sbatch|srun|make|cat|g?cc|g\+\+|gfortran)\b", name
    )
    return "" if is_a_command else name


def _defect(name: str, fence: Token) -> str:
    """Return why a code block cannot be saved as a whole file, or "" if it can be."""
    start, end = fence.map or (0, 0)
    if name.startswith(("/", "~")) or ".." in PurePath(name).parts:
        return "lies outside the folder"
    if len(fence.content.removesuffix("\n").split("\n")) > end - start - 2 and fence.content:
        return "breaks off"
    if re.search(rf"^ *{re.escape(fence.markup)}\w", fence.content, re.MULTILINE):
        return "holds a block of its own, so its end is unclear"
    return "leaves a part out" if _ELISION.search(fence.content) else ""
