"""Publishing an index."""

import pytest

from ofa.common.errors import KnowledgeError
from ofa.knowledge.index.generations import writer_lock


def test_an_index_folder_that_has_just_been_purged_is_explained(tmp_path):
    with pytest.raises(KnowledgeError, match="purged"), writer_lock(tmp_path / "gone"):
        pass
