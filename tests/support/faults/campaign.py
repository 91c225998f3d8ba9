"""Running many fault-injection runs, two at a time where the fault allows."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor

from support.faults.catalogue import case_for_seed
from support.faults.run import Run
from support.site import User

_ACCOUNTS = ("OFA_TEST_USER", "OFA_TEST_OTHER_USER")


def campaign(site, seeds):
    """Yield the run for each seed, once its invariants have been checked."""
    free = queue.SimpleQueue()
    for account in _ACCOUNTS:
        free.put(account)

    def attempt(seed):
        account = free.get()
        try:
            with contextlib.closing(User(site, account)) as user:
                run = Run(user, seed)
                run.perform()
                return run
        finally:
            free.put(account)

    alone = [seed for seed in seeds if case_for_seed(seed)[0].needs_the_cluster]
    with ThreadPoolExecutor(len(_ACCOUNTS)) as pool:
        yield from pool.map(attempt, [seed for seed in seeds if seed not in alone])
    yield from map(attempt, alone)
