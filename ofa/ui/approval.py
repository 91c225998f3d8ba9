"""The approval prompt. It reads from /dev/tty, so it works even when stdin is a pipe."""

from __future__ import annotations

import sys
import termios

from ofa.agent.approvals import Action, Answer, Request
from ofa.ui.render import BOLD, RED, Printer


def has_terminal() -> bool:
    """Return whether there is a terminal on which the user can see and answer a question."""
    try:
        with open("/dev/tty"):
            return sys.stderr.isatty()
    except OSError:
        return False


def ask_user(printer: Printer, request: Request) -> Answer:
    """Show the request on the terminal, and wait for the user's answer."""
    with printer.paused(), open("/dev/tty", errors="replace") as terminal:
        detail = _escape_invisible(request.detail.rstrip("\n"))
        if request.action is Action.EDIT:
            printer.diff(detail, margin="  | ")
        else:
            printer.line("\n".join(f"  | {line}" for line in detail.split("\n")))
        termios.tcflush(terminal, termios.TCIFLUSH)  # text typed before the question must not answer it
        printer.line(request.question, RED if request.phrase else BOLD)
        try:
            print(_choices_prompt(request), end="", file=sys.stderr, flush=True)
            typed = terminal.readline()
        except KeyboardInterrupt:
            typed = ""
        if not typed.endswith("\n"):
            print(file=sys.stderr)
    return parse_answer(request, typed.strip())


def parse_answer(request: Request, typed: str) -> Answer:
    """Interpret what the user typed. Anything but a clear yes is a refusal, and its text is the reason."""
    always = typed.lower() in ("a", "always")
    if always or typed.lower() in ("y", "yes"):
        return Answer(allowed=not request.phrase, always=always and bool(request.always_scope))
    if request.phrase and typed == request.phrase:
        return Answer(allowed=True)
    word, _, rest = typed.partition(" ")
    return Answer(allowed=False, reason=rest if word.lower().rstrip(",.:") in ("n", "no") else typed)


def _choices_prompt(request: Request) -> str:
    if request.phrase:
        return f'Type "{request.phrase}" to go ahead; anything else is a no: '
    always = f" [a]lways for {request.always_scope}," if request.always_scope else ""
    return f"[y]es,{always} or [n]o with a reason if you like: "


def _escape_invisible(text: str) -> str:
    """Escape each unprintable character, including those that have no width or look like a space."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
