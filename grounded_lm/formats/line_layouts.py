"""Tables whose lines have a fixed shape and no one separator: Charades-STA and sclite's TRN."""

import re
from collections.abc import Iterator

from grounded_lm.errors import UserError
from grounded_lm.formats.rows import Source

# Each group is a column.
_CHARADES = re.compile(r"(?P<video>\S+)\s+(?P<start>[\d.]+)\s+(?P<end>[\d.]+)\s*##(?P<text>.*)")
_TRN = re.compile(r"(?P<text>(?:.*\s)?)\((?P<id>[^()\s]+)\)")
_LIKE_AN_ID = re.compile(r"[a-zA-Z].*\d|.*_|\d+-\d+-\d{4}")  # u7, ann_a or 19-198-0001
_EXAMPLES = {_CHARADES: "VIDEO START END##TEXT", _TRN: "TEXT (ID)"}

# Starts of lines that are no sentences. They are looked for in what passes for plain text.
_CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_NOT_PROSE = (
    re.compile(r"(?:\S+\s+){0,3}\d+\.\d+\s+\d+\.\d+\s"),  # talk 1.5 4.0 hello, as in STM and CTM
    re.compile(rf"[\[(]{_CLOCK}|{_CLOCK}(?:$|\s*[-\u2013|])|\d+:\d\d:\d\d"),  # [0:05] hello
    re.compile(r"\S+\.(?:mp4|avi|mov|mkv|webm|wav|jpg|png)\b", re.IGNORECASE),  # a.mp4 hello
    re.compile(r"\{\d+\}\{\d+\}"),  # MicroDVD's frame numbers
)


def _head(source: Source) -> list[str]:
    return [line.strip() for _, line in source.head if not line.startswith(";;")]


def _is_trn(source: Source) -> bool:
    """Prose may end in "(2019)" or "(100g)", but not each line in a new id like "(ann_07)"."""
    ids = []
    for line in _head(source):
        match = _TRN.fullmatch(line)
        if not match or "\t" in match["text"].strip():
            return False
        ids.append(match["id"])
    return len(set(ids)) == len(ids) > 1 and all(map(_LIKE_AN_ID.match, ids))


def find(source: Source) -> re.Pattern[str] | None:
    """The shape of a file's lines, if it is one of these."""
    if source.suffix == ".trn":
        return _TRN
    if source.suffix in (".csv", ".tsv") or not _head(source):
        return None
    if _CHARADES.fullmatch(_head(source)[0]):
        return _CHARADES
    return _TRN if _is_trn(source) else None


def read(source: Source, shape: re.Pattern[str]) -> Iterator[tuple[str, dict[str, str]]]:
    for number, line in source.filled_lines():
        if line.startswith(";;"):  # A comment.
            continue
        where = f"{source.path}, line {number}"
        match = shape.fullmatch(line.strip())
        if not match:
            raise UserError(f"{where}: expected {_EXAMPLES[shape]}.")
        yield where, match.groupdict()


def require_prose(source: Source) -> None:
    """Stops where times or the names of files would be taken for words."""
    lines = _head(source)
    for start in _NOT_PROSE:
        marked = [line for line in lines if start.match(line)]
        # A transcript may give each time a line of its own.
        if len(marked) >= max(2, len(lines) / 3):
            raise UserError(
                f"{source.path} has lines that start with a time or a file, such as "
                f"{marked[0]!r:.60}, in a layout that is not read. Save it as SRT, or as CSV with "
                "video, start, end and text. For plain sentences, give --format=text."
            )
