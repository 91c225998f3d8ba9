"""Rendering a reply's Markdown for a terminal, block by block as it streams."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any, ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

# HTML is text here: <jobid> is a placeholder, and an entity could spell a control character.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("entity")
_THEME = Theme({"markdown.code": "cyan", "markdown.h1": "bold underline", "markdown.h2": "bold"})
_OUTER_BLANK_LINES = re.compile(r"\A(?:(?:\x1b\[[0-9;]*m)*\n)+|(?:\n(?:\x1b\[[0-9;]*m)*)+\Z")
_TRAILING_SPACES = re.compile(r" +(?=(?:\x1b\[[0-9;]*m)*$)", re.MULTILINE)


def split_finished_blocks(text: str) -> tuple[list[str], str]:
    """Return the blocks that no further text can change, and the remaining text."""
    lines = text.split("\n")
    tokens = _PARSER.parse("\n".join(lines[:-1]))  # the last line may yet become anything
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    *blocks, rest = ("\n".join(lines[start:end]) for start, end in pairwise([0, *starts[1:], None]))
    return blocks, rest


def render_block(block: str, columns: int, colour: bool) -> list[str]:
    """Return the block's lines for a terminal. Code is neither wrapped nor indented, so that it can be copied."""
    console = Console(width=columns, force_terminal=True, color_system="standard" if colour else None, theme=_THEME)
    markdown = _Markdown("", hyperlinks=False)
    markdown.parsed = tokens = _PARSER.parse(block)
    for token in tokens:
        for child in token.children or ():
            child.type = "hardbreak" if child.type == "softbreak" else child.type
    with console.capture() as capture:
        if len(tokens) == 1 and tokens[0].type == "fence":
            console.print(_highlight(tokens[0].content, tokens[0].info), soft_wrap=True)
        else:
            console.print(markdown)
    return _OUTER_BLANK_LINES.sub("", _TRAILING_SPACES.sub("", capture.get())).split("\n")


def _highlight(code: str, info: str) -> Text:
    language = re.split(r"[\s:]", info)[0] or "text"
    text = Syntax("", language, theme="ansi_dark", word_wrap=True).highlight(code)
    text.rstrip()
    text.justify = "default"
    return text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield _highlight(str(self.text), self.lexer_name)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # otherwise a long path loses its end
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, Any]] = {
        **Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }
