"""A seeded campaign of faults, through the image. `faults.py 17` repeats the run with that seed."""

import argparse
import sys
import time
from collections import Counter

from support.faults.campaign import campaign
from support.faults.catalogue import FAULTS, ROUND
from support.site import deployed_site


def report(results, seconds):
    print(f"{'Fault':24} {'runs':>5} {'violations':>11}")
    for fault in FAULTS:
        if runs := [violations for name, violations in results if name == fault.name]:
            kinds = Counter(violation.partition(":")[0] for violations in runs for violation in violations)
            details = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
            print(f"{fault.name:24} {len(runs):5} {kinds.total():11}  {details}".rstrip())
    total = sum(len(violations) for _, violations in results)
    print(f"{'All':24} {len(results):5} {total:11}  in {seconds / 60:.1f} min")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="only these")
    parser.add_argument("--runs", type=int, default=5 * len(ROUND))
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--verbose", action="store_true", help="name each run, and show the screen of one that fails")
    arguments = parser.parse_args()
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.runs)
    verbose, results = arguments.verbose or bool(arguments.seeds), []
    with deployed_site() as site:
        started = time.monotonic()
        for run in campaign(site, seeds):
            results.append((run.fault.name, run.violations))
            if run.violations or verbose:
                screen = [run.screen_text] if run.violations and verbose else []
                print("\n    ".join([run.title, *run.violations, *screen]), flush=True)
        report(results, time.monotonic() - started)
    return int(any(violations for _, violations in results))


if __name__ == "__main__":
    sys.exit(main())
