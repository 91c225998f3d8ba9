"""Classifying a model server's errors."""

import pytest

from ofa.common.errors import ImagesRefusedError
from ofa.model.backend import (
    BadRequestError,
    ContextFullError,
    NoToolSupportError,
    OutOfMemoryError,
    TransientModelError,
)
from ofa.model.server_errors import server_error

QUOTED = "out of memory; image exceeds the context; does not support tools"


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (500, f"error parsing tool call: raw='{QUOTED}', err=invalid character", TransientModelError),
        (500, f"Failed to parse input at pos 12: {QUOTED}", TransientModelError),
        (500, "Failed to parse tool call arguments as JSON: 'memory'", TransientModelError),
        (400, "Invalid schema for function 'memory'", BadRequestError),
        (500, "model requires more system memory (40.1 GiB) than is available (8.0 GiB)", OutOfMemoryError),
        (500, "llama runner process has terminated: cudaMalloc failed: out of memory", OutOfMemoryError),
        (500, "memory layout cannot be allocated with num_gpu = 99", OutOfMemoryError),
        (400, "the input length exceeds the context length", ContextFullError),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)", ContextFullError),
        (400, "This model's maximum context length is 8192 tokens. However, you requested 9000", ContextFullError),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192", ContextFullError),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser', NoToolSupportError),
        (500, "tools param requires --jinja flag", NoToolSupportError),
        (500, "image input is not supported - hint: you may need to provide the mmproj", ImagesRefusedError),
        (400, "At most 0 image(s) may be provided in one prompt.", ImagesRefusedError),
    ],
)
def test_an_error_is_classified_by_its_form_and_not_by_a_word_that_it_quotes(status, message, kind):
    assert type(server_error(status, message, has_images=True)) is kind


def test_a_request_without_images_has_none_to_refuse():
    assert type(server_error(400, "Invalid schema for function 'read_image'")) is BadRequestError
