import pytest

from tests.export import command


def test_extra_references_need_subset(tmp_path):
    (tmp_path / "p").write_text("a\tThe cat sits down.\n")
    (tmp_path / "r").write_text("a\tthe cat sits down\na\ta cat\nb\ta dog\n")
    flags = {"predictions": tmp_path / "p", "references": tmp_path / "r", "meteor": False}
    assert "'b'. Pass --subset" in command.error("metrics", **flags)
    [result] = command.results("metrics", subset=True, **flags)
    assert (result["clips"], result["bleu4"], result["meteor"]) == (1, pytest.approx(100), None)
