import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.errors import ConfigError
from ofa.config.collections import Source, _page_range, load_collections
from ofa.knowledge.ingest.scan import SECRET, Scan


def source(tmp_path, text):
    (tmp_path / "c.toml").write_text(f"[[collections.docs.sources]]\n{text}")
    return load_collections(tmp_path / "c.toml", tmp_path / "checkouts").sources["docs"][0]


def write(top, *names):
    for name in names:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("text")


@pytest.mark.parametrize(
    ("written", "pages"),
    [("3", (3, 3)), ('"3-"', (3, sys.maxsize)), ('"-4"', (1, 4)), ('"3 - 4"', (3, 4)), ("[3, 4]", (3, 4))],
)
def test_page_ranges(tmp_path, written, pages):
    assert source(tmp_path, f'path = "."\npage_ranges = {{"a.pdf" = {written}}}').page_ranges == {"a.pdf": pages}


@given(
    st.one_of(st.text("0123-, x", max_size=6), st.integers(), st.booleans(), st.lists(st.integers(-3, 9), max_size=3))
)
def test_a_page_range_is_valid_or_refused(written):
    try:
        first, last = _page_range(written, "here")
    except ConfigError as error:
        assert "[N, M]" in str(error)
    else:
        assert 1 <= first <= last


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "either path or git"),
        ('git = "x"', "git and rev"),
        ('git = "x"\nrev = "main"\npath = "../y"', "inside the repository"),
        ('git = "x"\nrev = "main"\npath = "/y"', "inside the repository"),
        ('path = "."\ntype = "word"', "'code' or 'pdf'"),
        ('path = "."\nextension = []', "Did you mean extensions"),
        ('path = "."\npage_ranges = {a.pdf = 3}', "in quotes"),
    ],
)
def test_a_bad_source_names_the_fix(tmp_path, text, advice):
    with pytest.raises(ConfigError, match=advice):
        source(tmp_path, text)


def test_extensions_match_any_case_gzip_and_none(tmp_path):
    write(tmp_path, "d/A.MD", "d/b.md.gz", "d/INCAR", "d/c.txt")
    found = Scan([source(tmp_path, 'path = "d"\nextensions = ["*.md", ""]')])
    assert list(found.files) == ["d/A.MD", "d/INCAR", "d/b.md.gz"]


def test_sources_of_one_name_stay_apart(tmp_path):
    write(tmp_path, "a/docs/x y", "b/docs/x y")
    found = Scan([Source(tmp_path / "a/docs", url="https://a.example/"), Source(tmp_path / "b/docs")]).files
    assert {name: file.url for name, file in found.items()} == {
        "a/docs/x y": "https://a.example/x%20y",
        "b/docs/x y": "",
    }


def test_a_private_scan_leaves_out_secrets_ignored_files_and_escaping_links(tmp_path):
    write(tmp_path, "outside", "d/.env", "d/id_rsa", "d/a.log", "d/out/x", "d/sub/keep.log", "d/notes", "d/.git/config")
    (tmp_path / "d/.gitignore").write_text("*.log\r\nout/\r\n!\r\n")
    (tmp_path / "d/sub/.gitignore").write_text("!keep.log")
    (tmp_path / "d/away").symlink_to("../outside")
    (tmp_path / "d/harmless").symlink_to(".env")
    found = Scan([Source(tmp_path / "d")], "p")
    assert list(found.files) == ["p/notes", "p/sub/keep.log"]
    assert found.left_out[SECRET] == ["p/.env", "p/harmless", "p/id_rsa"]
    assert found.left_out[".gitignore lists it"] == ["p/a.log", "p/out"]
    assert found.left_out["it is a link that leads out of the folder"] == ["p/away"]
