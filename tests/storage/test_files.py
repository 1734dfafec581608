import pytest

from grounded_lm.errors import UserError
from grounded_lm.storage import files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last", [True, False])
def test_lines_are_the_same_however_they_were_saved(encoding, newline, last, tmp_path):
    lines = ["café", "", "a\u2028b"]
    (tmp_path / "a").write_bytes((newline.join(lines) + newline * last).encode(encoding))
    assert list(files.read_lines(str(tmp_path / "a"))) == lines


def test_a_code_page_is_never_guessed(tmp_path):
    (tmp_path / "a").write_bytes("one\ncafé\n".encode("cp1252"))
    with pytest.raises(UserError, match="a, line 2: not utf-8 text"):
        list(files.read_lines(str(tmp_path / "a")))
    assert list(files.read_lines(str(tmp_path / "a"), "cp1252")) == ["one", "café"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "a").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="format version 99"):
        files.read_versioned(str(tmp_path / "a"))


def test_paths_with_a_scheme_go_through_tensorflow():
    files.write_versioned("ram://folder/a.json", {"b": 1})
    assert files.read_versioned("ram://folder/a.json") == {"b": 1}
    with pytest.raises(UserError, match="holds other work"):
        files.require_own_folder("ram://folder")
