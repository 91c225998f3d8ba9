"""Every feature through each interface, at three sizes. Arguments pick the cases whose row holds one of them."""

import contextlib
import os
import statistics
import sys
from importlib import import_module

from cases import CASES
from support.site import User, deployed_site

TRIALS, ENOUGH_SECONDS = 3, 5


def median_seconds(site, prepare, size):
    """The first trial fills the caches, and counts only if it is too long to repeat."""
    with contextlib.closing(User(site)) as user:
        user.configure("[scheduler]\nlinger_minutes = 5\n")
        trial = prepare(user, size)
        first = trial()
        return first if first > ENOUGH_SECONDS else statistics.median(trial() for _ in range(TRIALS))


def main(wanted):
    for module in ("chats", "servers", "commands"):  # each adds its cases
        import_module(module)
    print(f"Interfaces, median seconds; {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
    with deployed_site() as site:
        for interface, label, sizes, prepare in CASES:
            if not wanted or any(word in f"{interface} {label}" for word in wanted):
                seconds = [f"{median_seconds(site, prepare, size):.3g}" for size in sizes]
                shown = " / ".join(f"{size:,}" for size in sizes) * (len(sizes) > 1)
                print(f"| {interface} | {label} | {shown} | {' / '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
