from hypothesis import given
from hypothesis import strategies as st

from ofa.slurm.node.pmi import _CLEAN_UP, RequestFilter


@given(st.lists(st.sampled_from([b"pmix.reg.cleanup", b"pmix.", b"reg.clean", b"up", b"p", b"\0"])), st.integers(1, 40))
def test_a_clean_up_request_is_garbled_however_it_is_split(parts, size):
    stream, request_filter = b"".join(parts), RequestFilter(_CLEAN_UP)
    passed = b"".join(request_filter(stream[start : start + size]) for start in range(0, len(stream), size))
    assert len(passed) == len(stream) and not _CLEAN_UP.search(passed)
    assert passed == stream or _CLEAN_UP.search(stream)
