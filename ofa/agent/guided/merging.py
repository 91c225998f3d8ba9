"""Taking from a small model's new version of a file only what it meant to change.

Such a model leaves parts out, drops comments and blank lines, adds remarks, and writes spaces for tabs.
"""

from __future__ import annotations

import difflib
import re
from pathlib import PurePath
from typing import NamedTuple

# What starts a comment. Directives such as #SBATCH, #include and !$omp have no space after the sign.
_COMMENT_SIGNS = {
    **dict.fromkeys((".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cu", ".json"), r"//|/\*(?=.*\*/\s*$)"),
    **dict.fromkeys((".f", ".f90", ".f95", ".f03", ".f08", ".nml"), "!"),
}
_ELISION = re.compile(r"\s*(?:[#!]|//)?\s*\(?\.\.\.[^=]*")
_RULE = re.compile(r"[^\s#][^=]*:(?!=)")
_MAKE_DIRECTIVE = re.compile(r"\s*(?:ifn?eq|ifn?def|else|endif|-?include|#)")
_SIMILAR = 0.5


class Scope(NamedTuple):
    """What the request allows."""

    removes: bool = False
    touches_comments: bool = False
    is_program: bool = False  # then a change may need fewer lines than it replaces


def merged(name: str, old: str, new: str, scope: Scope) -> str:
    sign = _COMMENT_SIGNS.get(PurePath(name).suffix.lower(), "#|!|//")
    comment = re.compile("(?!)" if scope.touches_comments else rf"(?:^\s*|\s+)(?:{sign})(?: [^\"]*)?$")
    olds, news = old.split("\n"), [line for line in new.split("\n") if not _ELISION.fullmatch(line)]
    was, now = (
        {number: code for number, line in enumerate(lines) if (code := comment.sub("", line).strip())}
        for lines in (olds, news)
    )
    is_partial = len(news) < len(new.split("\n"))
    pairs, removed = _aligned(was, now, scope, is_partial)
    result = [[] if number in removed else [line] for number, line in enumerate(olds)]
    shift = _shift(olds, news, pairs)
    anchor, last = None, -1
    for number in now:
        line = shift + comment.sub("", news[number]).rstrip()
        if number in pairs:
            anchor = pairs[number]
            has_moved = name.endswith((".py", ".yaml", ".yml")) and _indent(line) != _indent(olds[anchor]).expandtabs(4)
            if has_moved or now[number] != was[anchor]:
                remark = comment.search(olds[anchor])
                indent = _indent(line if has_moved else olds[anchor])
                result[anchor] = [indent + line.strip() + (remark[0] if remark else "")]
        else:
            blanks = [each for each in news[last + 1 : number] if not each.strip()] if last >= 0 else []
            if anchor is not None:
                result[anchor] += [*blanks, line]
            elif pairs:  # before the first line that is kept
                first = result[min(pairs.values())]
                first[-1:-1] = [line]
            else:
                result[max(was, default=0)] += [*(blanks if last >= 0 else [""] * scope.is_program), line]
        last = number
    lines = [line for group in result for line in group]
    return "\n".join(with_tabs(lines) if PurePath(name).name.lower() == "makefile" else lines)


def with_tabs(lines: list[str]) -> list[str]:
    """A makefile's recipes start with a tab."""
    mended, is_in_rule = list[str](), False
    for line in lines:
        is_continued = bool(mended) and mended[-1].endswith("\\")
        if line[:1] == " " and line.strip() and is_in_rule and not is_continued and not _MAKE_DIRECTIVE.match(line):
            mended.append(f"\t{line.lstrip()}")
            continue
        if line[:1].strip() and not is_continued and not _MAKE_DIRECTIVE.match(line):
            is_in_rule = bool(_RULE.match(line))
        mended.append(line)
    return mended


def _aligned(
    was: dict[int, str], now: dict[int, str], scope: Scope, is_partial: bool
) -> tuple[dict[int, int], set[int]]:
    """Return the old line that each new one stands for, and the old lines that go."""
    old_numbers, new_numbers = list(was), list(now)
    pairs, removed = dict[int, int](), set[int]()
    steps = difflib.SequenceMatcher(None, list(was.values()), list(now.values()), autojunk=False).get_opcodes()
    for position, (_, old_start, old_end, new_start, new_end) in enumerate(steps):
        olds, news = old_numbers[old_start:old_end], new_numbers[new_start:new_end]
        is_at_edge = position in (0, len(steps) - 1)
        if len(olds) == len(news):
            pairs.update(zip(news, olds, strict=True))
            continue
        free = list(olds)
        for number in news:
            ratios = {each: difflib.SequenceMatcher(None, was[each], now[number]).ratio() for each in free}
            if ratios and ratios[best := max(ratios, key=ratios.__getitem__)] >= _SIMILAR:
                pairs[number] = best
                free = free[free.index(best) + 1 :]
        # Lines that are missing at either end were more likely left out than removed.
        is_replaced = len(news) >= len(olds) and len(steps) > 1
        if not is_partial and (scope.removes or (scope.is_program and (is_replaced or not is_at_edge))):
            removed |= set(olds) - set(pairs.values())
    return pairs, removed


def _shift(olds: list[str], news: list[str], pairs: dict[int, int]) -> str:
    """The indentation that the model took off every line of a snippet."""
    lost = {_indent(olds[old]).removesuffix(_indent(news[new])) for new, old in pairs.items()}
    is_snippet = len(pairs) < sum(bool(line.strip()) for line in olds) / 2
    return lost.pop() if len(lost) == 1 and is_snippet else ""


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def as_edit(old: str, new: str) -> tuple[str, str]:
    """The fewest whole lines of `old` that occur only once, and what takes their place."""
    olds, news = old.splitlines(keepends=True), new.splitlines(keepends=True)
    shortest = min(len(olds), len(news))
    before = next((n for n in range(shortest) if olds[n] != news[n]), shortest)
    after = next((n for n in range(shortest - before) if olds[-n - 1] != news[-n - 1]), shortest - before)
    while True:
        part = "".join(olds[before : len(olds) - after])
        if (part and old.find(part) == old.rfind(part)) or not (before or after):
            return part, "".join(news[before : len(news) - after])
        before, after = max(before - 1, 0), max(after - 1, 0)
