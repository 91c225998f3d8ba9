"""Taking from a small model's new version of a file only what it meant to change.

Such a model leaves parts out, drops comments and blank lines, adds comments of its own, and writes spaces for tabs.
"""

from __future__ import annotations

import difflib
import re
from pathlib import PurePath
from typing import NamedTuple

# Directives such as #SBATCH, #include and !$omp are not taken as comments, since no space follows the marker.
_COMMENT_MARKERS = {
    **dict.fromkeys((".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cu", ".json"), r"//|/\*(?=.*\*/\s*$)"),
    **dict.fromkeys((".f", ".f90", ".f95", ".f03", ".f08", ".nml"), "!"),
}
_ELISION = re.compile(r"\s*(?:[#!]|//)?\s*\(?\.\.\.[^=]*")
_RULE = re.compile(r"[^\s#][^=]*:(?!=)")
_MAKE_DIRECTIVE = re.compile(r"\s*(?:ifn?eq|ifn?def|else|endif|-?include|#)")
_MIN_SIMILARITY = 0.5


class EditScope(NamedTuple):
    """The kinds of change that the request allows."""

    may_remove: bool = False
    may_change_comments: bool = False
    is_program: bool = False  # in a program, a change may have fewer lines than it replaces


def merge_new_version(name: str, old: str, new: str, scope: EditScope) -> str:
    """Return `old` with the real changes in `new` applied, keeping its comments, blank lines and indentation."""
    marker = _COMMENT_MARKERS.get(PurePath(name).suffix.lower(), "#|!|//")
    comment = re.compile("(?!)" if scope.may_change_comments else rf"(?:^\s*|\s+)(?:{marker})(?: [^\"]*)?$")
    old_lines, new_lines = old.split("\n"), [line for line in new.split("\n") if not _ELISION.fullmatch(line)]
    old_code, new_code = (
        {number: code for number, line in enumerate(lines) if (code := comment.sub("", line).strip())}
        for lines in (old_lines, new_lines)
    )
    is_partial = len(new_lines) < len(new.split("\n"))
    pairs, removed = _align(old_code, new_code, scope, is_partial)
    result = [[] if number in removed else [line] for number, line in enumerate(old_lines)]
    lost_indent = _lost_indent(old_lines, new_lines, pairs)
    anchor, last = None, -1
    for number in new_code:
        line = lost_indent + comment.sub("", new_lines[number]).rstrip()
        if number in pairs:
            anchor = pairs[number]
            is_reindented = name.endswith((".py", ".yaml", ".yml")) and _indent(line) != _indent(
                old_lines[anchor]
            ).expandtabs(4)
            if is_reindented or new_code[number] != old_code[anchor]:
                old_comment = comment.search(old_lines[anchor])
                indent = _indent(line if is_reindented else old_lines[anchor])
                result[anchor] = [indent + line.strip() + (old_comment[0] if old_comment else "")]
        else:
            blanks = [between for between in new_lines[last + 1 : number] if not between.strip()] if last >= 0 else []
            if anchor is not None:
                result[anchor] += [*blanks, line]
            elif pairs:  # before the first line that is kept
                first = result[min(pairs.values())]
                first[-1:-1] = [line]
            else:
                result[max(old_code, default=0)] += [*(blanks if last >= 0 else [""] * scope.is_program), line]
        last = number
    lines = [line for group in result for line in group]
    return "\n".join(indent_recipes_with_tabs(lines) if PurePath(name).name.lower() == "makefile" else lines)


def indent_recipes_with_tabs(lines: list[str]) -> list[str]:
    """Replace the spaces before each of a makefile's recipe lines with the tab that make requires."""
    fixed, is_in_rule = list[str](), False
    for line in lines:
        is_continued = bool(fixed) and fixed[-1].endswith("\\")
        if line[:1] == " " and line.strip() and is_in_rule and not is_continued and not _MAKE_DIRECTIVE.match(line):
            fixed.append(f"\t{line.lstrip()}")
            continue
        if line[:1].strip() and not is_continued and not _MAKE_DIRECTIVE.match(line):
            is_in_rule = bool(_RULE.match(line))
        fixed.append(line)
    return fixed


def _align(
    old_code: dict[int, str], new_code: dict[int, str], scope: EditScope, is_partial: bool
) -> tuple[dict[int, int], set[int]]:
    """Return a map from new line numbers to the matching old ones, and the numbers of the old lines to remove."""
    old_numbers, new_numbers = list(old_code), list(new_code)
    pairs, removed = dict[int, int](), set[int]()
    opcodes = difflib.SequenceMatcher(
        None, list(old_code.values()), list(new_code.values()), autojunk=False
    ).get_opcodes()
    for position, (_, old_start, old_end, new_start, new_end) in enumerate(opcodes):
        old_block, new_block = old_numbers[old_start:old_end], new_numbers[new_start:new_end]
        is_at_edge = position in (0, len(opcodes) - 1)
        if len(old_block) == len(new_block):
            pairs.update(zip(new_block, old_block, strict=True))
            continue
        unmatched = list(old_block)
        for number in new_block:
            ratios = {
                candidate: difflib.SequenceMatcher(None, old_code[candidate], new_code[number]).ratio()
                for candidate in unmatched
            }
            if ratios and ratios[best := max(ratios, key=ratios.__getitem__)] >= _MIN_SIMILARITY:
                pairs[number] = best
                unmatched = unmatched[unmatched.index(best) + 1 :]
        # Lines that are missing at either end were more likely left out than removed.
        is_replaced = len(new_block) >= len(old_block) and len(opcodes) > 1
        if not is_partial and (scope.may_remove or (scope.is_program and (is_replaced or not is_at_edge))):
            removed |= set(old_block) - set(pairs.values())
    return pairs, removed


def _lost_indent(old_lines: list[str], new_lines: list[str], pairs: dict[int, int]) -> str:
    """Return the indentation that the model took off every line of a snippet."""
    lost = {_indent(old_lines[old]).removesuffix(_indent(new_lines[new])) for new, old in pairs.items()}
    is_snippet = len(pairs) < sum(bool(line.strip()) for line in old_lines) / 2
    return lost.pop() if len(lost) == 1 and is_snippet else ""


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def minimal_edit(old: str, new: str) -> tuple[str, str]:
    """Return the fewest whole lines of `old` that hold the change and occur only once, and their replacement."""
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    shortest = min(len(old_lines), len(new_lines))
    before = next((n for n in range(shortest) if old_lines[n] != new_lines[n]), shortest)
    after = next((n for n in range(shortest - before) if old_lines[-n - 1] != new_lines[-n - 1]), shortest - before)
    while True:
        part = "".join(old_lines[before : len(old_lines) - after])
        if (part and old.find(part) == old.rfind(part)) or not (before or after):
            return part, "".join(new_lines[before : len(new_lines) - after])
        before, after = max(before - 1, 0), max(after - 1, 0)
