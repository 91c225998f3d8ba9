"""Slurm's formats of a time limit."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common import walltime


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("90", 90),
        ("10:01", 11),
        ("1:30:00", 90),
        ("2-3", 3060),
        ("2-3:04", 3064),
        ("2-3:04:05", 3065),
        ("0", math.inf),
        ("unlimited", math.inf),
        *((bad, None) for bad in ("", "1h", "-5", "1.5", "1:2:3:4", "1-", "5\n", "\u0663", "9" * 5000)),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_times_are_read_as_slurm_reads_them(text, expected):
    assert walltime.minutes(text) == expected


@given(st.integers(1, 10**6))
def test_every_spelling_of_a_time_agrees(total):
    hours, minutes = divmod(total, 60)
    days = f"{hours // 24}-{hours % 24}:{minutes}"
    spellings = [f"{total}", f"{total}:00", f"{total - 1}:01", f"{hours}:{minutes:02}:00", days, f"{days}:00"]
    assert {walltime.minutes(text) for text in spellings} == {total}
