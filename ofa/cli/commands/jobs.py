"""ofa jobs: list this project's jobs, or say why one waits or failed."""

from __future__ import annotations

import argparse
import json
import os

from ofa.cli.parser import Parser
from ofa.common.errors import printable
from ofa.host.job_service import describe_jobs, require_slurm
from ofa.sandbox.context import Context
from ofa.slurm.report import JobReporter


def add_arguments(parser: Parser) -> None:
    parser.add_argument("id", nargs="?", help="any job of yours, also one that you submitted by hand")
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    require_slurm(context)
    reporter = JobReporter(context, for_user=True)
    if arguments.json:
        print(json.dumps(reporter.report(arguments.id) if arguments.id else reporter.listing()))
    else:
        print(printable(describe_jobs(reporter, arguments.id)))
    return 0
