"""Markdown's headings and listings, and its text without the markup that tells a model nothing.

markdown-it says what each piece of the source is, and the source is then edited. So every line keeps its number, and
what only looks like markup, such as a[i][j], 2*x*y or <file>, stays as it was typed.
"""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

from ofa.knowledge.ingest.document import Title
from ofa.knowledge.ingest.formulas import subscript, superscript

_TAB_LEVEL = 10
_CONTAINER = re.compile(r'===[+!]* +"(.+)"|(?:!!!|\?\?\?)\+? +\w.*')  # MkDocs' tabs and notes
_RAW_HTML = re.compile(r"<(?:!--|(?:script|style|pre)\b)", re.IGNORECASE)
_UNSEEN = re.compile(r"<!--.*?-->|<(script|style)\b.*?</\1>", re.DOTALL | re.IGNORECASE)
_MAY_HAVE_MARKUP = re.compile(r"[<&]|][(\[]|}`")
_ADDRESS = re.compile(r"^[a-z]+:|^\.{0,2}/\w|^\.\.|#[\w-]|\w\.[a-z]{2,5}(?:[#?]|$)|\w/$|[a-z]{2}/[a-z]{2}")
_ATTRIBUTES = re.compile(r"\{ ?(?:[:.#]|[\w-]+=)[^{}\n]*}")
_TAG = re.compile(r"<(/?)(a|b|br|center|div|em|figure|figcaption|font|i|img|p|span|strong|su[bp])(?=[\s/>])", re.I)
_ONLY_TAGS = re.compile(r"(?:\s*<[^<>]+>)+\s*")
_TABLE_RULE = re.compile(r"[-: ]*\|[-|: ]*")
_MAX_CLEANED_CHARS = 100_000  # a longer paragraph is data


class Layout(NamedTuple):
    lines: list[str]  # those of a heading are blank
    titles: dict[int, Title]  # by the line's index
    listings: set[int]


class _Piece(NamedTuple):
    kind: str
    start: int
    end: int
    label_end: int = 0  # of a link or an image
    address: str = ""


def layout(lines: list[str], is_source: bool) -> Layout:
    """Text that was converted to Markdown has only headings and listings. All else in it is meant as it stands."""
    found = Layout(lines, _front_matter(lines) if is_source else {}, set())
    definitions: dict[str, Any] = {}
    tokens = (_SOURCE if is_source else _CONVERTED).parse("\n".join(lines), definitions)
    for index, token in enumerate(tokens):
        first, end = token.map or (0, 0)
        if token.type == "fence":
            found.listings.update(range(first, end))
        elif token.type == "heading_open":
            text = " ".join(tokens[index + 1].content.split())
            text = _cleaned(re.sub(r" \{ ?[:#.].*}$", "", text), definitions) if is_source else text
            found.titles[first] = Title(int(token.tag[1]), text.strip())
            lines[first:end] = [""] * (end - first)
        elif token.type == "tab":
            found.titles[first], lines[first] = Title(_TAB_LEVEL, token.content, end), ""
        elif token.type == "html_block":
            lines[first:end] = _UNSEEN.sub(lambda unseen: _line_ends(unseen[0]), "\n".join(lines[first:end])).split(
                "\n"
            )
        elif token.type == "paragraph_open" and is_source:
            lines[first:end] = _paragraph(lines[first:end], definitions)
        elif token.type == "definition" and _ADDRESS.search(token.meta["url"]) and token.meta["label"][0] != "^":
            lines[first:end] = [""] * (end - first)
    return found._replace(lines=[line.rstrip() for line in lines])


def _front_matter(lines: list[str]) -> dict[int, Title]:
    """Its title becomes the outermost heading, and its other fields stay as text."""
    if lines[0] != "---" or "---" not in lines[1:50] or not re.match(r"[\w-]+:", lines[1]):
        return {}
    end, titles = lines.index("---", 1), {}
    lines[0] = lines[end] = ""
    for index in range(1, end):
        if found := re.match(r"title: *(\S.*)", lines[index]):
            titles[0], lines[index] = Title(0, found[1].strip("\"'")), ""
    return titles


def _paragraph(lines: list[str], definitions: dict[str, Any]) -> list[str]:
    if len(lines) == 1 and re.fullmatch(r"\([\w -]+\)=", lines[0]):  # MyST's name for the heading below
        return [""]
    cleaned = _cleaned("\n".join(lines), definitions).split("\n")
    is_table = any(map(_TABLE_RULE.fullmatch, lines[1:4]))
    return list(map(_without_padding, cleaned)) if is_table else cleaned


def _without_padding(row: str) -> str:
    if _TABLE_RULE.fullmatch(row):
        row = re.sub(r"-{4,}", "---", row)
    return re.sub(r"(?<=\S) {2,}(?=\|)|(?<=\|) {2,}", " ", row)


def _cleaned(text: str, definitions: dict[str, Any]) -> str:
    if len(text) > _MAX_CLEANED_CHARS or not _MAY_HAVE_MARKUP.search(text):
        return text
    pieces: list[_Piece] = []
    _SOURCE.inline.parse(text, _SOURCE, {**definitions, "source": text, "pieces": pieces}, [])
    kept, done = [], 0
    for start, end, replacement in sorted(_edits(text, pieces)):
        if start >= done:
            kept += [text[done:start], replacement, _line_ends(text[start:end])[replacement.count("\n") :]]
            done = end
    return "".join([*kept, text[done:]])


def _line_ends(text: str) -> str:
    return "\n" * text.count("\n")


def _edits(text: str, pieces: list[_Piece]) -> Iterator[tuple[int, int, str]]:
    for piece in pieces:
        start, end = piece.start, piece.end
        source = text[start:end]
        if piece.kind in ("link", "image"):
            is_an_index = piece.kind == "link" and re.match(r"[A-Za-z0-9_\])]", text[start - 1 : start])
            is_clearly_one = piece.address.startswith("http") and text[piece.label_end + 1 : end].startswith("(")
            if end > piece.label_end + 1 and (is_clearly_one or (_ADDRESS.search(piece.address) and not is_an_index)):
                attributes = _ATTRIBUTES.match(text, end)
                yield start, text.index("[", start) + 1, ""
                yield piece.label_end, attributes.end() if attributes else end, ""
        elif piece.kind == "entity":
            yield start, end, html.unescape(source).replace("\xa0", " ").replace("\n", " ")
        elif piece.kind == "backticks" and text.endswith(("{ref}", "{doc}"), 0, start):
            yield start - len("{ref}"), end, source.strip("`").partition("<")[0].rstrip()
        elif piece.kind == "html_inline" and source.startswith("<!--"):
            yield start, end, ""
        elif piece.kind == "html_inline" and (tag := _TAG.match(source)):
            yield from _tag_edit(text, piece, tag[2].lower(), is_closing=bool(tag[1]))


def _tag_edit(text: str, piece: _Piece, name: str, is_closing: bool) -> Iterator[tuple[int, int, str]]:
    """A tag goes only if it is clearly one: a<b and c>d is valid HTML too."""
    start, end = piece.start, piece.end
    source, closing = text[start:end], text.find(f"</{name}>", end, end + 2000)
    if name in ("sup", "sub"):
        if not is_closing and closing > 0 and "<" not in (script := html.unescape(text[end:closing])):
            yield start, closing + len("</sup>"), (superscript if name == "sup" else subscript)(script)
    elif name == "br":
        yield start, end, " "
    else:
        is_paired = closing > 0 and source == f"<{name}>" and source not in text[end:closing]
        if is_closing or is_paired or re.search(r"=\s*[\"']", source) or _ONLY_TAGS.fullmatch(text):
            yield start, end, ""


def _recording(kind: str, rule: Callable[[StateInline, bool], bool]) -> Callable[[StateInline, bool], bool]:
    """markdown-it's tokens do not say where in a paragraph they are."""

    def recorded(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if not silent and state.src is state.env["source"]:  # an image's label is parsed as a text of its own
            piece = _Piece(kind, start, state.pos)
            if kind in ("link", "image"):
                label_end = state.md.helpers.parseLinkLabel(state, state.src.index("[", start))
                attributes = next(token.attrs for token in state.tokens[count:] if token.attrs)
                piece = piece._replace(label_end=label_end, address=str(attributes.get("href", attributes.get("src"))))
            state.env["pieces"].append(piece)
        return True

    return recorded


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _container(state: StateBlock, first: int, last: int, silent: bool) -> bool:
    """What is indented under a tab or a note is Markdown, not code."""
    found = _CONTAINER.fullmatch(_line(state, first))
    if not found or silent:
        return bool(found)
    end = first + 1
    while end < last and (state.isEmpty(end) or state.sCount[end] > state.sCount[first]):
        end += 1
    if found[1]:
        token = state.push("tab", "", 0)
        token.content, token.map = found[1], [first, end]
    outer = state.blkIndent, state.lineMax
    indents = (state.sCount[number] for number in range(first + 1, end) if not state.isEmpty(number))
    state.blkIndent, state.lineMax, state.level = min(indents, default=0), end, state.level + 1
    state.md.block.tokenize(state, first + 1, end)
    state.blkIndent, state.lineMax = outer
    state.line, state.level = end, state.level - 1
    return True


def _raw_html(state: StateBlock, first: int, last: int, silent: bool) -> bool:
    """Only what holds no Markdown. Site generators do read the Markdown inside a <div>."""
    return bool(_RAW_HTML.match(_line(state, first))) and rules_block.html_block(state, first, last, silent)


def _source_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"inline_definitions": True})
    parser.core.ruler.enableOnly(["block"])
    ends: Any = {"alt": ["paragraph", "reference", "blockquote"]}
    parser.block.ruler.before("fence", "container", _container, ends)
    parser.block.ruler.at("html_block", _raw_html, ends)
    parser.disable(["emphasis", "newline"])
    rules = {"backticks": rules_inline.backtick}
    for kind in ("backticks", "link", "image", "html_inline", "entity"):
        parser.inline.ruler.at(kind, _recording(kind, rules.get(kind) or getattr(rules_inline, kind)))
    return parser


_SOURCE = _source_parser()
_CONVERTED = MarkdownIt("zero").enable(["fence", "heading", "list"]).disable(["inline", "text_join", "normalize"])
