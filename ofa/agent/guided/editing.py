"""Changing a file: ask for its new version, try it out, and start again from the original if that did not help."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from ofa.agent.evidence import SOURCE_FILE
from ofa.agent.guided import default_commands, request_parsing
from ofa.agent.guided.merging import EditScope, indent_recipes_with_tabs, merge_new_version, minimal_edit
from ofa.agent.guided.turn import GiveUpError, Steps, Turn, fenced, truncate_middle
from ofa.agent.workspace.excerpts import DATA_FILE

_MAX_ATTEMPTS = 4
_TRIAL_SECONDS = 60
_MAX_WHOLE_FILE_LINES, _WINDOW_LINES = 60, 30
_MAX_CONTEXT_FILE_CHARS, _MAX_DIFF_LINES = 800, 12
_TEST_FILE = re.compile(r"(?:^|/)tests?[_/.]|_test\.")
_MAKEFILE_ERROR = re.compile(r"undefined reference|missing separator|No rule to make|unrecognized command-line option")
_PLACEHOLDER = re.compile(r"path/to/|\byour[_-]\w", re.IGNORECASE)
_FIX_INSTRUCTIONS = (
    "First name the faulty line and its fault, in one sentence. Then give {}, corrected, in one code block.",
    "Reply with {}, corrected, in one code block. Change only what is needed.",
)
_CHANGE_INSTRUCTION = "Reply with {}, updated, in one code block. Change only what was asked."


class RunResult(NamedTuple):
    """The outcome of a command or of ofa's own checks. `command` is empty if no shell command gave the output."""

    ok: bool = True
    output: str = ""
    command: str = ""

    def as_text(self) -> str:
        """Return the output as a titled code block, or "" if there is none."""
        title = f"`{self.command}` prints" if self.command else "Errors"
        return fenced(truncate_middle(self.output), title) if self.output else ""

    @property
    def first_error(self) -> str:
        """The first error line, without numbers and temporary names, which differ from run to run."""
        lines = [line for line in self.output.splitlines() if re.search(r"rror|undefined|not found", line)]
        return re.sub(r"/tmp/\S+|\d+", "", lines[0] if lines else self.output)


def editable_files(turn: Turn) -> list[str]:
    """Return the files that the request may be about, the likeliest first."""
    briefing = turn.briefing
    found = [
        *briefing.named_files,
        *(() if briefing.named_files else turn.earlier_files),
        *briefing.whole_files,
        *briefing.partial_files,
    ]
    names = [
        name
        for name in dict.fromkeys(found)
        if turn.read_text(name) and not request_parsing.forbids_changing(turn.message, name)
    ]
    names = [name for name in names if not DATA_FILE.search(name)] or names
    if request_parsing.reports_bug(turn.message) and not turn.mentions(r"(?:fix|update|correct) the test"):
        names = [name for name in names if not _TEST_FILE.search(name)] or names
    return names


def change_file(turn: Turn, failure: RunResult | None = None) -> Steps[str]:
    """Make the requested change, and return a description of it. `failure` is the result of a job that failed."""
    names = editable_files(turn)
    is_bug_report = bool(failure) or request_parsing.reports_bug(turn.message)
    initial = failure or ((yield from _test_files(turn, names, is_bug_report)) if is_bug_report else RunResult())
    if turn.piped and initial.ok:
        initial = RunResult(False, turn.piped)
    originals, base, error = dict[str, str](), dict[str, str](), initial
    # `fallback` is a change that is kept, with a warning, if no better one is found.
    tried, fallback, problem = set[str](), None, "The model proposed no change."
    for attempt in range(_MAX_ATTEMPTS):
        name = yield from _choose_file(turn, names, error, attempt)
        text = base.setdefault(name, originals.setdefault(name, turn.read_text(name) or ""))
        new = yield from _ask_for_new_version(
            turn, name, text, error if is_bug_report or not error.ok else None, attempt
        )
        if new == text or new in tried:
            continue
        tried.add(new)
        if not is_bug_report and (missing := request_parsing.missing_value(turn.message, text, new)):
            problem = f"The model's change did not have the value {missing}."
            continue
        if _PLACEHOLDER.search(new) and not _PLACEHOLDER.search(f"{text}{turn.message}"):
            problem = "The model's change had a placeholder in it."
            continue
        yield from _write_files(turn, {**base, name: new})
        result = yield from _test_files(turn, [name, *names], is_bug_report)
        if result.ok and not (is_bug_report and (problem := _output_problem(turn.message, initial, result))):
            is_submitted_next = turn.evidence.intent.wants_job
            return "\n".join(
                filter(None, [_describe_changes(turn, originals), "" if is_submitted_next else result.as_text()])
            )
        if result.ok:
            fallback = fallback or ({**base, name: new}, f"But this may not be the cause. {problem}")
            continue
        problem = result.as_text()
        if not is_bug_report:  # the change was asked for, and the file may have failed before it, too
            fallback = fallback or ({**base, name: new}, f"But it does not pass its check. {problem}")
            if attempt or result.output == turn.check_errors(name):
                break
        elif not error.ok and result.first_error != error.first_error and _is_later_error(error, result):
            base[name], error = new, result
    if fallback:
        yield from _write_files(turn, fallback[0])
        raise GiveUpError(f"{_describe_changes(turn, originals)}\n{fallback[1]}")
    yield from _write_files(turn, originals)
    for name in originals:
        turn.record_restored(name)
    raise GiveUpError(f"I found no change that works, and left {' and '.join(originals)} as it was. {problem}")


def create_file(turn: Turn, name: str) -> Steps[str]:
    """Have the model write a new file, test it, and return the text for the user."""
    shown, error = [turn.briefing.text, fenced(turn.piped, "Input") if turn.piped else ""], RunResult()
    constraints = ("Use only the standard library. " if name.endswith(".py") else "") + "Leave no placeholder in it."
    for attempt in range(_MAX_ATTEMPTS - 1):
        instruction = f"Reply with the whole of {name} in one code block. Keep it minimal. {constraints}"
        text = yield from turn.ask_for_code([*shown, turn.request_text, instruction], attempt)
        text = "\n".join(indent_recipes_with_tabs(text.split("\n"))) if name.lower() == "makefile" else text
        if text and text != turn.read_text(name):
            yield from _write_files(turn, {name: text})
            error = yield from _test_files(turn, [name], should_run=not name.endswith(".sh"))
            if error.ok:
                return "\n".join(filter(None, [f"I wrote {name}.", error.as_text()]))
    raise GiveUpError(f"I could not write a {name} that works. {error.as_text()}")


def replace_text(turn: Turn, names: list[str], replace: Callable[[str], str]) -> Steps[str]:
    """Apply `replace` to each file without asking the model, check the programs, and describe the changes."""
    originals = {name: turn.read_text(name) or "" for name in names}
    yield from _write_files(turn, {name: replace(text) for name, text in originals.items()})
    programs = [name for name in names if SOURCE_FILE.search(name)]
    result = yield from _test_files(turn, programs, should_run=False, check_all=True)
    if not result.ok:
        raise GiveUpError(f"{_describe_changes(turn, originals)}\nBut it does not pass its check. {result.as_text()}")
    return _describe_changes(turn, originals)


def _choose_file(turn: Turn, names: list[str], error: RunResult, attempt: int) -> Steps[str]:
    makefiles = [name for name in names if PurePath(name).name.lower() == "makefile"]
    if makefiles and _MAKEFILE_ERROR.search(error.output) and attempt < _MAX_ATTEMPTS - 1:
        return makefiles[0]
    locations = {
        name: location for name in names if name not in makefiles and (location := _error_location(name, error.output))
    }
    if locations:
        # A traceback ends with the place of the error, and a compiler starts with it.
        return (max if "Traceback" in error.output else min)(locations, key=lambda name: locations[name].start())
    named = [
        name
        for name in names
        if name in turn.briefing.named_files and not request_parsing.only_asks_to_run(turn.message, name)
    ]
    return (yield from turn.choose([turn.briefing.text, turn.request_text, "Which file must change?"], named or names))


def _error_location(name: str, output: str) -> re.Match[str] | None:
    matches = list(re.finditer(rf'\b{re.escape(PurePath(name).name)}(?::|", line |: line )(\d+)', output))
    return matches[-1 if "Traceback" in output else 0] if matches else None


def _ask_for_new_version(turn: Turn, name: str, text: str, error: RunResult | None, attempt: int) -> Steps[str]:
    lines = text.split("\n")
    start, end = _relevant_lines(
        lines, turn.message, _error_location(name, f"{error.output if error else ''}{turn.message}")
    )
    part, is_whole = "\n".join(lines[start:end]), end - start >= len(lines)
    others = [
        fenced(other_text, other_name)
        for other_name in turn.briefing.whole_files
        if other_name != name
        and error
        and (other_text := turn.read_text(other_name))
        and len(other_text) < _MAX_CONTEXT_FILE_CHARS
        if not DATA_FILE.search(other_name)
        and (other_name in turn.briefing.named_files or PurePath(other_name).name in error.output)
    ]
    instruction = _FIX_INSTRUCTIONS[attempt % 2] if error else _CHANGE_INSTRUCTION
    shown = [*others[:2], fenced(part, name if is_whole else f"A part of {name}"), error.as_text() if error else ""]
    subject = f"the whole of {name}" if is_whole else "this part"
    reply = yield from turn.ask_for_code([*shown, turn.request_text, instruction.format(subject)], attempt)
    reply = re.sub(rf"\A(?:A part of )?{re.escape(name)}:?\n", "", reply)  # a model may copy the title too
    scope = EditScope(
        may_remove=turn.mentions(r"remov|delet|strip|get rid|take out|comment(?:ed)? out|uncomment"),
        may_change_comments=turn.mentions("(?:un)?comment|header") or name.endswith((".md", ".txt", ".rst", ".tex")),
        is_program=(bool(SOURCE_FILE.search(name)) and "#SBATCH" not in text) or bool(error),
    )
    return "\n".join([*lines[:start], merge_new_version(name, part, reply, scope), *lines[end:]]) if reply else text


def _relevant_lines(lines: list[str], message: str, location: re.Match[str] | None) -> tuple[int, int]:
    """Return the range of lines to show to the model.

    In a long file it lies around the error, or around the line that shares the rarest words with the request.
    """
    if len(lines) <= _MAX_WHOLE_FILE_LINES:
        return 0, len(lines)
    request_words = request_parsing.keywords(message)
    shared = [request_words & request_parsing.keywords(line) for line in lines]
    counts = Counter(word for words in shared for word in words)
    scores = [sum(1 / counts[word] for word in words) for words in shared]
    middle = int(location[1]) if location else max(range(len(lines)), key=scores.__getitem__) if counts else len(lines)
    start = max(0, min(middle - _WINDOW_LINES // 3, len(lines) - _WINDOW_LINES))
    return start, start + _WINDOW_LINES


def _write_files(turn: Turn, texts: dict[str, str]) -> Steps[None]:
    for name, text in texts.items():
        current = turn.read_text(name)
        if current != text:
            old, new = minimal_edit(current, text) if current else ("", text)
            call = (
                turn.call_tool("edit", path=name, old=old, new=new)
                if old
                else turn.call_tool("write", path=name, content=new)
            )
            if not (outcome := (yield from call)).ok:
                raise GiveUpError(outcome.for_user)


def _test_files(turn: Turn, names: list[str], should_run: bool, check_all: bool = False) -> Steps[RunResult]:
    """Check the files, and run the program if `should_run` is set.

    Otherwise the program is only built, since it may be a simulation that takes days.
    """
    findings = turn.check_errors(names[0]) if names else ""
    texts = {name: turn.read_text(name) or "" for name in names}
    intent = turn.evidence.intent
    should_run = should_run and not intent.forbids_running
    if check_all:
        command = " && ".join(
            dict.fromkeys(filter(None, (default_commands.check_command({name: texts[name]}, ()) for name in names)))
        )
    elif should_run and not (intent.wants_job and turn.evidence.changed and turn.mentions("slow|hours|days|long")):
        tests = [name for name in (*turn.briefing.named_files, *turn.briefing.whole_files) if _TEST_FILE.search(name)]
        texts = {**{name: turn.read_text(name) or "" for name in tests}, **texts}
        command = default_commands.quoted_command(turn.message) or default_commands.trial_command(
            texts, turn.briefing.listing
        )
    else:
        command = default_commands.check_command(dict(list(texts.items())[:1]), turn.briefing.listing)
    if not (command and turn.can_run) or intent.forbids_running:
        return RunResult(not findings, findings)
    ok, output = yield from turn.run_shell(command, timeout=_TRIAL_SECONDS)
    has_timed_out = not ok and any(record.ending.startswith("stopped") for record in turn.evidence.commands[-1:])
    if should_run and has_timed_out and not turn.mentions("hang|for ?ever|infinite|never (?:end|stop|finish)"):
        return (yield from _test_files(turn, names, should_run=False))  # a long simulation that has started well
    return RunResult(ok and not findings, output if not ok or not findings else findings, command)


def _is_later_error(before: RunResult, after: RunResult) -> bool:
    """Return whether the new error is on a later line or in a later phase, so that the old one had hidden it."""
    syntax = r"SyntaxError|IndentationError|: error:|^Error:|syntax error|missing separator"
    had_syntax_error, has_syntax_error = (
        bool(re.search(syntax, result.output, re.MULTILINE)) for result in (before, after)
    )
    lines = [re.search(r"(?:\w:|line )(\d+)", result.output) for result in (before, after)]
    return had_syntax_error > has_syntax_error or (
        had_syntax_error == has_syntax_error and bool(lines[0] and lines[1] and int(lines[1][1]) > int(lines[0][1]))
    )


def _output_problem(message: str, before: RunResult, after: RunResult) -> str:
    """Return why the output suggests that the bug remains, or "" if it does not."""
    if not after.output.strip() or after.command.startswith("make"):
        return ""
    if (
        expected := request_parsing.expected_number(message)
    ) is not None and expected not in request_parsing.numbers_in(after.output):
        return f"It does not print {expected:g}."
    if before.ok and before.output == after.output and request_parsing.complains_of_output(message):
        return "It prints the same as before."
    return ""


def _describe_changes(turn: Turn, originals: dict[str, str]) -> str:
    parts = []
    for name, old in originals.items():
        diff = list(difflib.unified_diff(old.splitlines(), (turn.read_text(name) or "").splitlines(), n=0, lineterm=""))
        lines = [line for line in diff[2:] if not line.startswith("@@")]
        shown = [*lines[:_MAX_DIFF_LINES], "..."] if len(lines) > _MAX_DIFF_LINES else lines
        if lines:
            parts.append(fenced("\n".join(shown), f"I changed {name}"))
    return "\n".join(parts)
