"""Changing a file: ask for its new version, try it out, and start again from the original if that did not help."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from ofa.agent.evidence import SOURCE_FILE
from ofa.agent.guided import commands, wording
from ofa.agent.guided.merging import Scope, as_edit, merged, with_tabs
from ofa.agent.guided.turn import GiveUpError, Steps, Turn, clipped, fenced
from ofa.agent.workspace.excerpts import DATA_FILE

_ATTEMPTS = 4
_TRIAL_SECONDS = 60
_WHOLE_LINES, _WINDOW_LINES = 60, 30
_CONTEXT_CHARS, _SHOWN_LINES = 800, 12
_TEST_FILE = re.compile(r"(?:^|/)tests?[_/.]|_test\.")
_OF_THE_BUILD = re.compile(r"undefined reference|missing separator|No rule to make|unrecognized command-line option")
_PLACEHOLDER = re.compile(r"path/to/|\byour[_-]\w", re.IGNORECASE)
_FOR_A_FAULT = (
    "First name the faulty line and its fault, in one sentence. Then give {}, corrected, in one code block.",
    "Reply with {}, corrected, in one code block. Change only what is needed.",
)
_FOR_A_CHANGE = "Reply with {}, updated, in one code block. Change only what was asked."


class Trial(NamedTuple):
    ok: bool = True
    output: str = ""
    command: str = ""

    def as_text(self) -> str:
        return fenced(clipped(self.output), f"`{self.command}` prints" if self.command else "Errors") * bool(
            self.output
        )

    @property
    def first_error(self) -> str:
        """Without the numbers and temporary names, which differ from run to run."""
        lines = [line for line in self.output.splitlines() if re.search(r"rror|undefined|not found", line)]
        return re.sub(r"/tmp/\S+|\d+", "", lines[0] if lines else self.output)


def editable_files(turn: Turn) -> list[str]:
    """The files that the request may be about, the likeliest first."""
    briefing = turn.briefing
    found = [
        *briefing.named_files,
        *(() if briefing.named_files else turn.earlier_files),
        *briefing.whole_files,
        *briefing.partial_files,
    ]
    names = [name for name in dict.fromkeys(found) if turn.text_of(name) and not wording.protects(turn.message, name)]
    names = [name for name in names if not DATA_FILE.search(name)] or names
    if wording.reports_a_fault(turn.message) and not turn.says(r"(?:fix|update|correct) the test"):
        names = [name for name in names if not _TEST_FILE.search(name)] or names
    return names


def change_file(turn: Turn, failure: Trial | None = None) -> Steps[str]:
    """Return what was done. `failure` is what a job has shown."""
    names = editable_files(turn)
    is_fault = bool(failure) or wording.reports_a_fault(turn.message)
    first = failure or ((yield from _tried(turn, names, is_fault)) if is_fault else Trial())
    if turn.piped and first.ok:
        first = Trial(False, turn.piped)
    originals, base, error = dict[str, str](), dict[str, str](), first
    tried, doubtful, problem = set[str](), None, "The model proposed no change."
    for attempt in range(_ATTEMPTS):
        name = yield from _target(turn, names, error, attempt)
        text = base.setdefault(name, originals.setdefault(name, turn.text_of(name) or ""))
        new = yield from _new_version(turn, name, text, error if is_fault or not error.ok else None, attempt)
        if new == text or new in tried:
            continue
        tried.add(new)
        if not is_fault and (missing := wording.missing_value(turn.message, text, new)):
            problem = f"The model's change did not have the value {missing}."
            continue
        if _PLACEHOLDER.search(new) and not _PLACEHOLDER.search(f"{text}{turn.message}"):
            problem = "The model's change had a placeholder in it."
            continue
        yield from _put(turn, {**base, name: new})
        trial = yield from _tried(turn, [name, *names], is_fault)
        if trial.ok and not (is_fault and (problem := _doubt(turn.message, first, trial))):
            is_submitted_next = turn.evidence.intent.wants_job
            return "\n".join(filter(None, [_changes(turn, originals), "" if is_submitted_next else trial.as_text()]))
        if trial.ok:
            doubtful = doubtful or ({**base, name: new}, f"But this may not be the cause. {problem}")
            continue
        problem = trial.as_text()
        if not is_fault:  # the change was asked for, and the file may have failed before it, too
            doubtful = doubtful or ({**base, name: new}, f"But it does not pass its check. {problem}")
            if attempt or trial.output == turn.findings(name):
                break
        elif not error.ok and trial.first_error != error.first_error and _is_further(error, trial):
            base[name], error = new, trial
    if doubtful:
        yield from _put(turn, doubtful[0])
        raise GiveUpError(f"{_changes(turn, originals)}\n{doubtful[1]}")
    yield from _put(turn, originals)
    for name in originals:
        turn.forget_change(name)
    raise GiveUpError(f"I found no change that works, and left {' and '.join(originals)} as it was. {problem}")


def create_file(turn: Turn, name: str) -> Steps[str]:
    shown, error = [turn.briefing.text, fenced(turn.piped, "Input") * bool(turn.piped)], Trial()
    kind = "Use only the standard library. " * name.endswith(".py") + "Leave no placeholder in it."
    for attempt in range(_ATTEMPTS - 1):
        asked = f"Reply with the whole of {name} in one code block. Keep it minimal. {kind}"
        text = yield from turn.ask_for_code([*shown, turn.request, asked], attempt)
        text = "\n".join(with_tabs(text.split("\n"))) if name.lower() == "makefile" else text
        if text and text != turn.text_of(name):
            yield from _put(turn, {name: text})
            error = yield from _tried(turn, [name], runs=not name.endswith(".sh"))
            if error.ok:
                return "\n".join(filter(None, [f"I wrote {name}.", error.as_text()]))
    raise GiveUpError(f"I could not write a {name} that works. {error.as_text()}")


def replace_text(turn: Turn, names: list[str], replace: Callable[[str], str]) -> Steps[str]:
    originals = {name: turn.text_of(name) or "" for name in names}
    yield from _put(turn, {name: replace(text) for name, text in originals.items()})
    programs = [name for name in names if SOURCE_FILE.search(name)]
    trial = yield from _tried(turn, programs, runs=False, all_of_them=True)
    if not trial.ok:
        raise GiveUpError(f"{_changes(turn, originals)}\nBut it does not pass its check. {trial.as_text()}")
    return _changes(turn, originals)


def _target(turn: Turn, names: list[str], error: Trial, attempt: int) -> Steps[str]:
    makefiles = [name for name in names if PurePath(name).name.lower() == "makefile"]
    if makefiles and _OF_THE_BUILD.search(error.output) and attempt < _ATTEMPTS - 1:
        return makefiles[0]
    places = {name: line for name in names if name not in makefiles and (line := _place(name, error.output))}
    if places:
        # A traceback ends with the place of the error, and a compiler starts with it.
        return (max if "Traceback" in error.output else min)(places, key=lambda name: places[name].start())
    named = [name for name in names if name in turn.briefing.named_files and not wording.only_runs(turn.message, name)]
    return (yield from turn.choose([turn.briefing.text, turn.request, "Which file must change?"], named or names))


def _place(name: str, output: str) -> re.Match[str] | None:
    matches = list(re.finditer(rf'\b{re.escape(PurePath(name).name)}(?::|", line |: line )(\d+)', output))
    return matches[-1 if "Traceback" in output else 0] if matches else None


def _new_version(turn: Turn, name: str, text: str, error: Trial | None, attempt: int) -> Steps[str]:
    lines = text.split("\n")
    start, end = _window(lines, turn.message, _place(name, f"{error.output if error else ''}{turn.message}"))
    part, is_whole = "\n".join(lines[start:end]), end - start >= len(lines)
    others = [
        fenced(other, each)
        for each in turn.briefing.whole_files
        if each != name and error and (other := turn.text_of(each)) and len(other) < _CONTEXT_CHARS
        if not DATA_FILE.search(each) and (each in turn.briefing.named_files or PurePath(each).name in error.output)
    ]
    asked = _FOR_A_FAULT[attempt % 2] if error else _FOR_A_CHANGE
    shown = [*others[:2], fenced(part, name if is_whole else f"A part of {name}"), error.as_text() if error else ""]
    subject = f"the whole of {name}" if is_whole else "this part"
    reply = yield from turn.ask_for_code([*shown, turn.request, asked.format(subject)], attempt)
    reply = re.sub(rf"\A(?:A part of )?{re.escape(name)}:?\n", "", reply)  # it may copy the title too
    scope = Scope(
        removes=turn.says(r"remov|delet|strip|get rid|take out|comment(?:ed)? out|uncomment"),
        touches_comments=turn.says("(?:un)?comment|header") or name.endswith((".md", ".txt", ".rst", ".tex")),
        is_program=(bool(SOURCE_FILE.search(name)) and "#SBATCH" not in text) or bool(error),
    )
    return "\n".join([*lines[:start], merged(name, part, reply, scope), *lines[end:]]) if reply else text


def _window(lines: list[str], message: str, place: re.Match[str] | None) -> tuple[int, int]:
    """Of a long file, the lines around the error, or around those that share the rarest words with the request."""
    if len(lines) <= _WHOLE_LINES:
        return 0, len(lines)
    asked = wording.words(message)
    shared = [asked & wording.words(line) for line in lines]
    counts = Counter(word for words in shared for word in words)
    scores = [sum(1 / counts[word] for word in words) for words in shared]
    middle = int(place[1]) if place else max(range(len(lines)), key=scores.__getitem__) if counts else len(lines)
    start = max(0, min(middle - _WINDOW_LINES // 3, len(lines) - _WINDOW_LINES))
    return start, start + _WINDOW_LINES


def _put(turn: Turn, texts: dict[str, str]) -> Steps[None]:
    for name, text in texts.items():
        current = turn.text_of(name)
        if current != text:
            old, new = as_edit(current, text) if current else ("", text)
            call = turn.call("edit", path=name, old=old, new=new) if old else turn.call("write", path=name, content=new)
            if not (outcome := (yield from call)).ok:
                raise GiveUpError(outcome.for_user)


def _tried(turn: Turn, names: list[str], runs: bool, all_of_them: bool = False) -> Steps[Trial]:
    """Without `runs`, a program is only built: it may be a simulation that takes days."""
    findings = turn.findings(names[0]) if names else ""
    texts = {name: turn.text_of(name) or "" for name in names}
    intent = turn.evidence.intent
    runs = runs and not intent.forbids_running
    if all_of_them:
        command = " && ".join(dict.fromkeys(filter(None, (commands.check({name: texts[name]}, ()) for name in names))))
    elif runs and not (intent.wants_job and turn.evidence.changed and turn.says("slow|hours|days|long")):
        tests = [name for name in (*turn.briefing.named_files, *turn.briefing.whole_files) if _TEST_FILE.search(name)]
        texts = {**{name: turn.text_of(name) or "" for name in tests}, **texts}
        command = commands.quoted(turn.message) or commands.trial(texts, turn.briefing.listing)
    else:
        command = commands.check(dict(list(texts.items())[:1]), turn.briefing.listing)
    if not (command and turn.can_run) or intent.forbids_running:
        return Trial(not findings, findings)
    ok, output = yield from turn.run(command, timeout=_TRIAL_SECONDS)
    has_timed_out = not ok and any(each.ending.startswith("stopped") for each in turn.evidence.commands[-1:])
    if runs and has_timed_out and not turn.says("hang|for ?ever|infinite|never (?:end|stop|finish)"):
        return (yield from _tried(turn, names, runs=False))  # a long simulation that has started well
    return Trial(ok and not findings, output if not ok or not findings else findings, command)


def _is_further(before: Trial, after: Trial) -> bool:
    """A new error on a later line, or in a later phase, was hidden by the one that has been mended."""
    syntax = r"SyntaxError|IndentationError|: error:|^Error:|syntax error|missing separator"
    was, now = (bool(re.search(syntax, each.output, re.MULTILINE)) for each in (before, after))
    lines = [re.search(r"(?:\w:|line )(\d+)", each.output) for each in (before, after)]
    return was > now or (was == now and bool(lines[0] and lines[1] and int(lines[1][1]) > int(lines[0][1])))


def _doubt(message: str, before: Trial, after: Trial) -> str:
    if not after.output.strip() or after.command.startswith("make"):
        return ""
    if (expected := wording.expected_number(message)) is not None and expected not in wording.numbers(after.output):
        return f"It does not print {expected:g}."
    if before.ok and before.output == after.output and wording.complains_of_output(message):
        return "It prints the same as before."
    return ""


def _changes(turn: Turn, originals: dict[str, str]) -> str:
    parts = []
    for name, old in originals.items():
        diff = list(difflib.unified_diff(old.splitlines(), (turn.text_of(name) or "").splitlines(), n=0, lineterm=""))
        lines = [line for line in diff[2:] if not line.startswith("@@")]
        shown = [*lines[:_SHOWN_LINES], *["..."] * (len(lines) > _SHOWN_LINES)]
        parts += [fenced("\n".join(shown), f"I changed {name}")] * bool(lines)
    return "\n".join(parts)
