"""Ending a child when this process is killed, so that no srun runs on without the broker that answers for it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def terminate_with_parent(child: int) -> Iterator[Callable[[], None]]:
    """Have the kernel send the child SIGTERM when this block ends, even if this process ends by SIGKILL.

    When one end of a pipe is closed, Linux signals the owner of the other end if that has O_ASYNC. We hold both ends
    and make the child the owner of both, so the order in which they close does not matter. Unlike PR_SET_PDEATHSIG,
    this needs no code between fork and exec, which is unsafe in a process with threads. The owner is a process and
    not a number, so a later process with the same id gets no signal. Yield a function that calls this off.
    """
    ends = os.pipe()

    def call_off() -> None:
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)

    try:
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGTERM)
            fcntl.fcntl(end, fcntl.F_SETOWN, child)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        yield call_off
    finally:
        for end in ends:
            os.close(end)
