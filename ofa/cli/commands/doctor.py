"""ofa doctor: try each part of this deployment."""

from __future__ import annotations

import argparse
import contextlib
import json
from pathlib import Path

from ofa.cli.parser import Parser, path
from ofa.common.errors import printable
from ofa.host.doctor.checklist import run_checks
from ofa.host.doctor.report import support_report


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--report",
        nargs="?",
        const=Path(),
        type=path,
        metavar="FILE",
        help="also write a file for a support ticket, with no key, prompt or project content",
    )


def run(arguments: argparse.Namespace) -> int:
    with contextlib.ExitStack() as stack:
        checks = stack.enter_context(support_report(arguments.report)) if arguments.report else []
        for check in run_checks():
            checks.append(check)
            if not arguments.json:
                print(printable(check.as_text()), flush=True)
    ok = all(check.ok for check in checks)
    if arguments.json:
        print(json.dumps({"ok": ok, "checks": [check._asdict() for check in checks]}))
    return 0 if ok else 1
