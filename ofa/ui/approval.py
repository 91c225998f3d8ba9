"""Asking the person, on the terminal itself, even when the input is a pipe."""

from __future__ import annotations

import sys
import termios

from ofa.agent.approvals import Action, Answer, Request
from ofa.ui.render import BOLD, GREEN, RED, Printer

_CHOICES = "[y]es, [a]lways for exactly this, or [n]o with a reason if you like: "


def has_terminal() -> bool:
    try:
        with open("/dev/tty"):
            return sys.stderr.isatty()
    except OSError:
        return False


def ask_person(printer: Printer, request: Request) -> Answer:
    for line in request.detail.rstrip("\n").split("\n"):
        colour = {"+": GREEN, "-": RED}.get(line[:1], "") if request.action is Action.EDIT else ""
        printer.line(f"  | {line}", colour)
    with open("/dev/tty", errors="replace") as terminal:
        termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead is no answer to this
        printer.line(request.question, BOLD)
        print(_CHOICES, end="", file=sys.stderr, flush=True)
        try:
            typed = terminal.readline().strip()
        except KeyboardInterrupt:
            print(file=sys.stderr)
            return Answer(allowed=False)
    if typed.lower() in ("y", "yes", "a", "always"):
        return Answer(allowed=True, always=typed.lower().startswith("a"))
    word, _, rest = typed.partition(" ")
    return Answer(allowed=False, reason=rest if word.lower().rstrip(",.:") in ("n", "no") else typed)
