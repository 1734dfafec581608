import errno
import os
import subprocess
import sys

import pytest

from grounded_lm.errors import UserError
from grounded_lm.storage import files


def failing(number):
    def call(*_, **__):
        raise OSError(number, os.strerror(number))

    return call


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(UserError, match=r"a cannot be written: No space left on device\. Free"):
        files.write_lines(str(tmp_path / "a"), ["new"])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_not_replaced(has_links, tmp_path, monkeypatch):
    if not has_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    path = str(tmp_path / ("a" * 250))
    with pytest.raises(UserError, match="already exists"), files.writing(path, False) as local:
        open(local, "w").close()
        files.write_bytes(path, b"theirs", replace=False)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"theirs"]


@pytest.mark.parametrize("root", ["local", "ram://claims"])
def test_a_new_folder_goes_to_one_command(root, tmp_path):
    out = f"{tmp_path if root == 'local' else root}/out"
    with files.claimed(out):
        with pytest.raises(UserError, match=r"another command|other work"), files.claimed(out):
            pass
        files.write_versioned(f"{out}/mine.json", {})
    with pytest.raises(UserError, match="holds other work"), files.claimed(out):
        pass
    with files.claimed(out, "mine.json"):
        assert files.read_with_version(f"{out}/mine.json") == ({}, 2)


def test_a_failed_claim_leaves_the_folder_free_and_other_work_untouched(tmp_path):
    with pytest.raises(KeyError), files.claimed(str(tmp_path / "a")):
        raise KeyError
    with files.claimed(str(tmp_path / "a")):
        pass
    with pytest.raises(UserError, match="holds other work"), files.claimed(str(tmp_path)):
        pass
    assert os.listdir(tmp_path) == ["a"]


def test_a_read_only_folder_and_a_latin_1_name_get_messages(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="not UTF-8"), files.claimed(f"{tmp_path}/caf\udce9"):
        pass
    assert not os.listdir(tmp_path)
    monkeypatch.setattr(os, "open", failing(errno.EROFS))
    with pytest.raises(UserError, match="Read-only file system"), files.locked(str(tmp_path)):
        pass


def test_a_latin_1_name_survives_json(tmp_path):
    files.write_versioned(str(tmp_path / "a"), {"name": "caf\udce9"})
    assert files.read_versioned(str(tmp_path / "a")) == {"name": "caf\udce9"}


def test_local_files_need_neither_tensorflow_nor_beam(tmp_path):
    script = f"""
import sys
sys.modules["tensorflow"] = sys.modules["apache_beam"] = None
import beam_pipelines
from grounded_lm.storage import files
with files.claimed("{tmp_path}"):
    files.write_lines("{tmp_path}/a/b", ["text"])
print(*files.read_lines(*files.walk("{tmp_path}")))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"text\n"
