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
_INVISIBLE_HTML = re.compile(r"<!--.*?-->|<(script|style)\b.*?</\1>", re.DOTALL | re.IGNORECASE)
_MAY_HAVE_MARKUP = re.compile(r"[<&]|][(\[]|}`")
_URL = re.compile(r"^[a-z]+:|^\.{0,2}/\w|^\.\.|#[\w-]|\w\.[a-z]{2,5}(?:[#?]|$)|\w/$|[a-z]{2}/[a-z]{2}")
_ATTRIBUTES = re.compile(r"\{ ?(?:[:.#]|[\w-]+=)[^{}\n]*}")
_TAG = re.compile(r"<(/?)(a|b|br|center|div|em|figure|figcaption|font|i|img|p|span|strong|su[bp])(?=[\s/>])", re.I)
_ONLY_TAGS = re.compile(r"(?:\s*<[^<>]+>)+\s*")
_TABLE_RULE = re.compile(r"[-: ]*\|[-|: ]*")
_MAX_CLEANED_CHARS = 100_000  # a longer paragraph is data


class Layout(NamedTuple):
    """A Markdown text's cleaned lines, its headings, and the indices of the lines inside listings."""

    lines: list[str]  # a heading's lines are blank
    titles: dict[int, Title]  # by the line's index
    listings: set[int]


class _InlineSpan(NamedTuple):
    kind: str
    start: int
    end: int
    label_end: int = 0  # only for a link or an image
    url: str = ""


def layout(lines: list[str], is_source: bool) -> Layout:
    """Find the headings and listings. Only source text is cleaned, since converted text has no other markup."""
    found = Layout(lines, _front_matter(lines) if is_source else {}, set())
    definitions: dict[str, Any] = {}
    tokens = (_SOURCE if is_source else _CONVERTED).parse("\n".join(lines), definitions)
    for index, token in enumerate(tokens):
        first, end = token.map or (0, 0)
        if token.type == "fence":
            found.listings.update(range(first, end))
        elif token.type == "heading_open":
            text = " ".join(tokens[index + 1].content.split())
            text = _strip_markup(re.sub(r" \{ ?[:#.].*}$", "", text), definitions) if is_source else text
            found.titles[first] = Title(int(token.tag[1]), text.strip())
            lines[first:end] = [""] * (end - first)
        elif token.type == "tab":
            found.titles[first], lines[first] = Title(_TAB_LEVEL, token.content, end), ""
        elif token.type == "html_block":
            lines[first:end] = _INVISIBLE_HTML.sub(
                lambda invisible: _newlines_of(invisible[0]), "\n".join(lines[first:end])
            ).split("\n")
        elif token.type == "paragraph_open" and is_source:
            lines[first:end] = _paragraph(lines[first:end], definitions)
        elif token.type == "definition" and _URL.search(token.meta["url"]) and token.meta["label"][0] != "^":
            lines[first:end] = [""] * (end - first)
    return found._replace(lines=[line.rstrip() for line in lines])


def _front_matter(lines: list[str]) -> dict[int, Title]:
    """Make the front matter's title the outermost heading, and keep its other fields as text."""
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
    cleaned = _strip_markup("\n".join(lines), definitions).split("\n")
    is_table = any(map(_TABLE_RULE.fullmatch, lines[1:4]))
    return list(map(_without_padding, cleaned)) if is_table else cleaned


def _without_padding(row: str) -> str:
    if _TABLE_RULE.fullmatch(row):
        row = re.sub(r"-{4,}", "---", row)
    return re.sub(r"(?<=\S) {2,}(?=\|)|(?<=\|) {2,}", " ", row)


def _strip_markup(text: str, definitions: dict[str, Any]) -> str:
    if len(text) > _MAX_CLEANED_CHARS or not _MAY_HAVE_MARKUP.search(text):
        return text
    spans: list[_InlineSpan] = []
    _SOURCE.inline.parse(text, _SOURCE, {**definitions, "source": text, "spans": spans}, [])
    kept, done = [], 0
    for start, end, replacement in sorted(_edits(text, spans)):
        if start >= done:
            kept += [text[done:start], replacement, _newlines_of(text[start:end])[replacement.count("\n") :]]
            done = end
    return "".join([*kept, text[done:]])


def _newlines_of(text: str) -> str:
    return "\n" * text.count("\n")


def _edits(text: str, spans: list[_InlineSpan]) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the replacement of each piece of markup to remove."""
    for span in spans:
        start, end = span.start, span.end
        source = text[start:end]
        if span.kind in ("link", "image"):
            is_an_index = span.kind == "link" and re.match(r"[A-Za-z0-9_\])]", text[start - 1 : start])
            is_clearly_a_link = span.url.startswith("http") and text[span.label_end + 1 : end].startswith("(")
            if end > span.label_end + 1 and (is_clearly_a_link or (_URL.search(span.url) and not is_an_index)):
                attributes = _ATTRIBUTES.match(text, end)
                yield start, text.index("[", start) + 1, ""
                yield span.label_end, attributes.end() if attributes else end, ""
        elif span.kind == "entity":
            yield start, end, html.unescape(source).replace("\xa0", " ").replace("\n", " ")
        elif span.kind == "backticks" and text.endswith(("{ref}", "{doc}"), 0, start):
            yield start - len("{ref}"), end, source.strip("`").partition("<")[0].rstrip()
        elif span.kind == "html_inline" and source.startswith("<!--"):
            yield start, end, ""
        elif span.kind == "html_inline" and (tag := _TAG.match(source)):
            yield from _tag_edit(text, span, tag[2].lower(), is_closing=bool(tag[1]))


def _tag_edit(text: str, span: _InlineSpan, name: str, is_closing: bool) -> Iterator[tuple[int, int, str]]:
    """Remove a tag only if it clearly is one, since a<b and c>d is valid HTML too."""
    start, end = span.start, span.end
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
    """Wrap an inline rule so that it records where it matched, which markdown-it's tokens do not say."""

    def recorded(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if not silent and state.src is state.env["source"]:  # an image's label is parsed as a text of its own
            span = _InlineSpan(kind, start, state.pos)
            if kind in ("link", "image"):
                label_end = state.md.helpers.parseLinkLabel(state, state.src.index("[", start))
                attributes = next(token.attrs for token in state.tokens[count:] if token.attrs)
                span = span._replace(label_end=label_end, url=str(attributes.get("href", attributes.get("src"))))
            state.env["spans"].append(span)
        return True

    return recorded


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _container(state: StateBlock, first: int, last: int, silent: bool) -> bool:
    """Parse what is indented under a tab or a note as Markdown, and not as code."""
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
    """Treat as raw HTML only what holds no Markdown. Site generators do read the Markdown inside a <div>."""
    return bool(_RAW_HTML.match(_line(state, first))) and rules_block.html_block(state, first, last, silent)


def _source_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"inline_definitions": True})
    parser.core.ruler.enableOnly(["block"])
    interrupts: Any = {"alt": ["paragraph", "reference", "blockquote"]}
    parser.block.ruler.before("fence", "container", _container, interrupts)
    parser.block.ruler.at("html_block", _raw_html, interrupts)
    parser.disable(["emphasis", "newline"])
    rules = {"backticks": rules_inline.backtick}
    for kind in ("backticks", "link", "image", "html_inline", "entity"):
        parser.inline.ruler.at(kind, _recording(kind, rules.get(kind) or getattr(rules_inline, kind)))
    return parser


_SOURCE = _source_parser()
_CONVERTED = MarkdownIt("zero").enable(["fence", "heading", "list"]).disable(["inline", "text_join", "normalize"])
