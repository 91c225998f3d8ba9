"""Asking the person, on the terminal itself, even when the input is a pipe."""

from __future__ import annotations

import sys
import termios

from ofa.agent.approvals import Action, Answer, Request
from ofa.ui.render import BOLD, RED, Printer


def has_terminal() -> bool:
    try:
        with open("/dev/tty"):
            return sys.stderr.isatty()
    except OSError:
        return False


def ask_person(printer: Printer, request: Request) -> Answer:
    with printer.paused(), open("/dev/tty", errors="replace") as terminal:
        detail = _spelled_out(request.detail.rstrip("\n"))
        if request.action is Action.EDIT:
            printer.diff(detail, margin="  | ")
        else:
            printer.line("\n".join(f"  | {line}" for line in detail.split("\n")))
        termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead is no answer to this
        printer.line(request.question, RED if request.phrase else BOLD)
        try:
            print(_choices(request), end="", file=sys.stderr, flush=True)
            typed = terminal.readline()
        except KeyboardInterrupt:
            typed = ""
        if not typed.endswith("\n"):
            print(file=sys.stderr)
    return answer_to(request, typed.strip())


def answer_to(request: Request, typed: str) -> Answer:
    always = typed.lower() in ("a", "always")
    if always or typed.lower() in ("y", "yes"):
        return Answer(allowed=not request.phrase, always=always and bool(request.always_scope))
    if request.phrase and typed == request.phrase:
        return Answer(allowed=True)
    word, _, rest = typed.partition(" ")
    return Answer(allowed=False, reason=rest if word.lower().rstrip(",.:") in ("n", "no") else typed)


def _choices(request: Request) -> str:
    if request.phrase:
        return f'Type "{request.phrase}" to go ahead; anything else is a no: '
    always = f" [a]lways for {request.always_scope}," if request.always_scope else ""
    return f"[y]es,{always} or [n]o with a reason if you like: "


def _spelled_out(text: str) -> str:
    """Also what takes no room on a screen, or passes for a space."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)
