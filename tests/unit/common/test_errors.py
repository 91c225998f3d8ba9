"""How an expected failure is explained to the user."""

import errno
import os

import pytest

from ofa.common.errors import explained


@pytest.mark.parametrize(
    ("number", "name", "expected"),
    [
        (errno.EDQUOT, None, "quota is full"),
        (errno.ENOSPC, "/data/a", "/data/a: the disk or your quota is full"),
        (errno.ENOENT, "/scratch/ada/.ofa/tmp", "scratch was purged"),
        (errno.EIO, None, "Input/output error."),
    ],
)
def test_an_os_error_is_explained_without_its_errno(number, name, expected):
    text = explained(OSError(number, os.strerror(number), name))
    assert expected in text and "Errno" not in text
