import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pytest

from grounded_lm.errors import UserError
from grounded_lm.formats.word_vectors import read_vectors

GLOVE = "Cat 9 9\nthe 0.5 -1e-1\n. . . 7 7\ncat 1 2\nDOG 3 4\nDog 5 6\n7 8 9\nthe 0 0\n"
WORDS = ["cat", "absent", "dog", "the", "7", "."]
EXPECTED = np.float32([[1, 2], [0, 0], [3, 4], [0.5, -0.1], [8, 9], [0, 0]])


def check(path):
    vectors, found = read_vectors(str(path), WORDS)
    np.testing.assert_array_equal(vectors, EXPECTED, strict=True)
    assert found.tolist() == [True, False, True, True, True, False]


@pytest.mark.parametrize(
    "text",
    [
        GLOVE,
        "8 2\n" + GLOVE.replace("\n", " \n"),
        GLOVE.replace(" ", "\t").replace("\n", "\r\n\r\n"),
        GLOVE.replace(" ", "  "),
        "\ufeffa\u00a0b 1 1\n\u0085 2 2\n" + GLOVE,
    ],
    ids=["glove", "word2vec", "tabs", "aligned", "unicode-spaces"],
)
def test_layouts(tmp_path, text):
    (tmp_path / "v.txt").write_bytes(text.encode())
    check(tmp_path / "v.txt")


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files_load_and_cut_ones_are_refused(tmp_path, suffix, codec):
    path = tmp_path / f"v.{suffix}"
    path.write_bytes(codec.compress(GLOVE.encode()))
    check(path)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(UserError, match="damaged or cut short"):
        check(path)


def test_a_zip_of_several_files_needs_a_member(tmp_path):
    path = tmp_path / "v.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("2d.txt", GLOVE)
    check(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("3d.txt", "a 1 2 3\n")
    with pytest.raises(UserError, match=r"holds 2d\.txt, 3d\.txt"):
        check(path)
    check(path / "2d.txt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\nb 1\n", "line 2: 'b' is followed by 1 numbers"),
        ("a 1 2\n\nb 1 2 3\n", "line 3: 'b' is followed by 3 numbers"),
        ("a 1 2\ncat 1 x\n", "line 2"),
        ("a 1 2\ncat 1 1e99\n", "not finite"),
        ("just some words\n", "line 1: expected a word and then numbers"),
        ("\n", "is empty"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "v.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        check(tmp_path / "v.txt")
