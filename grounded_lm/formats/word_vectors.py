"""Pretrained word vectors in GloVe or word2vec text, read as a stream."""

import bz2
import contextlib
import gzip
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.storage import files

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
# Not `str.split`: published files have tokens that are, or hold, other Unicode spaces.
_FIELD = re.compile(r"[^ \t]+")


def _member(archive: zipfile.ZipFile, path: str, wanted: str) -> str:
    names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if wanted in names:
        return wanted
    if len(names) == 1 and not wanted:
        return names[0]
    raise UserError(
        f"{path} holds {', '.join(names) or 'nothing'}. Name one file in it, as {path}/NAME."
    )


@contextlib.contextmanager
def _open(path: str) -> Iterator[IO[bytes]]:
    zipped = re.fullmatch(r"(.*\.zip)(?:/(.*))?", path, re.IGNORECASE)  # ARCHIVE.zip/MEMBER
    opener = _OPENERS.get(path[path.rfind(".") :].lower(), contextlib.nullcontext)
    with files.open_bytes(zipped[1] if zipped else path) as raw:
        try:
            if zipped:
                with zipfile.ZipFile(raw) as archive:
                    yield archive.open(_member(archive, zipped[1], zipped[2] or ""))
            else:
                with opener(raw) as stream:
                    yield stream
        except _DAMAGE as error:
            raise UserError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _split(line: str) -> tuple[str, list[str]]:
    """Separates a token, which may hold spaces, from the numbers that end its line."""
    fields = _FIELD.findall(line)
    start = len(fields)
    while start > 1 and _is_number(fields[start - 1]):
        start -= 1
    return " ".join(fields[:start]), fields[start:]


def _rows(stream: IO[bytes], path: str) -> tuple[int, Iterator[tuple[int, str]]]:
    """Finds the width, and returns it with the numbered lines that hold vectors."""
    stripped = (line.strip(" \t") for line in files.decode_lines(stream, path))
    rows = ((number, line) for number, line in enumerate(stripped, 1) if line)
    head = list(itertools.islice(rows, 2))
    if not head:
        raise UserError(f"{path} is empty. Give word vectors in GloVe or word2vec text.")
    width = len(_split(head[0][1])[1])
    header = re.fullmatch(r"\d+[ \t]+(\d+)", head[0][1])  # word2vec's COUNT WIDTH.
    if header and int(header[1]) == len(_split(head[-1][1])[1]):
        width, head = int(header[1]), head[1:]
    if not width:
        raise UserError(
            f"{path}, line {head[0][0]}: expected a word and then numbers, separated by spaces."
        )
    return width, itertools.chain(head, rows)


def read_vectors(path: str, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vectors [len(words), D] of `words`, zero where absent, and which were found.

    An exact match beats one that differs in case. Among equals the first wins, because published
    files list frequent words first. `path` may end in .gz, .bz2, .xz, .zip or .zip/MEMBER.
    """
    wanted = set(words)
    exact: dict[str, np.ndarray] = {}
    cased: dict[str, np.ndarray] = {}
    with _open(path) as stream:
        width, rows = _rows(stream, path)
        for number, line in rows:
            # Most lines are of no interest, and counting spaces is far cheaper than parsing.
            token = line[: line.find(" ")]
            if line.count(" ") == width and token not in wanted and token.casefold() not in wanted:
                continue
            token, fields = _split(line)
            if len(fields) != width:
                raise UserError(
                    f"{path}, line {number}: {token[:40]!r} is followed by {len(fields)} numbers, "
                    f"but the file's vectors have {width}. Fix or delete the line."
                )
            table, word = (exact, token) if token in wanted else (cased, token.casefold())
            if word in wanted and word not in table:
                with np.errstate(over="ignore"):
                    table[word] = np.array(fields, np.float32)
                if not np.isfinite(table[word]).all():
                    raise UserError(
                        f"{path}, line {number}: the vector of {token!r} is not finite."
                    )
    chosen = cased | exact
    vectors = np.zeros([len(words), width], np.float32)
    found = np.array([word in chosen for word in words], bool)
    for row in np.flatnonzero(found).tolist():
        vectors[row] = chosen[words[row]]
    return vectors, found
