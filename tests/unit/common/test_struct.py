"""The encoding of messages between processes."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common import protocol
from ofa.common.requests import CheckRequest
from ofa.common.struct import decode, encode

NAMES = st.text(st.characters(exclude_characters="=\0"), min_size=1) | st.sampled_from(["type", "path", "\udcff"])


@given(st.dictionaries(NAMES, st.text() | st.just("Failure")), NAMES)
def test_a_message_keeps_its_types_and_any_environment(environment, name):
    request = CheckRequest(paths=[Path(name)], as_json=True)
    line = encode(protocol.StartAgent(request=request, environment=environment))
    start = decode(line)
    assert "\n" not in line and isinstance(start, protocol.StartAgent)
    assert (start.request, start.environment, start.model) == (request, environment, None)


@pytest.mark.parametrize(
    "line",
    [
        '{"=": "Notice"}',
        '{"=": "Notice", "text": "a", "replace": 1}',
        '{"=": "Popen", "args": ["true"]}',
        '{"=": ["Notice"]}',
        '{"=": "Path", "path": 1}',
        '{"=": "Path"}',
    ],
)
def test_missing_fields_and_unknown_fields_or_types_are_refused(line):
    with pytest.raises(ValueError, match="not a message"):
        decode(line)


def test_a_message_does_not_show_its_values():
    assert "sesame" not in repr(protocol.AuthPolicy(key="sesame", admits="key"))
