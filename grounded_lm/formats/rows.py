"""What every reader is given, and what the readers of `prepare` yield."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from grounded_lm.formats.columns import Usage
from grounded_lm.storage import files

_HEAD_LINES = 40


class Row(NamedTuple):
    """Texts about one clip or segment. Rows that share an id are merged."""

    where: str  # The file and line, for messages.
    id: str
    texts: Sequence[str]
    media: str = ""  # A path, or a name to look for among the videos or features.
    start: float = 0.0
    end: float | None = None
    split: str = ""
    source_id: str = ""
    # For each text, nothing, or the second of the video at which each of its `timed_words` starts.
    word_times: Sequence[Sequence[float]] = ()
    problem: str = ""  # Why the row cannot have video.
    # For each text, nothing, or the character at which each of its `word_times` starts.
    word_offsets: Sequence[Sequence[int]] = ()


@dataclasses.dataclass(frozen=True)
class Source:
    """A file or folder to read."""

    path: str
    encoding: str = "utf-8"
    language: str = ""
    note: Callable[[str], None] = lambda message: None
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    usage: Usage | None = None  # Given where `columns` is shared with other kinds of table.

    @property
    def suffix(self) -> str:
        return suffix(self.path)

    @property
    def stem(self) -> str:
        return stem(self.path)

    @functools.cached_property
    def is_folder(self) -> bool:
        return files.is_folder(self.path)

    @property
    def folder(self) -> str:
        return self.path if self.is_folder else os.path.dirname(self.path)

    @functools.cached_property
    def contents(self) -> list[str]:
        """The files in and below a folder, but for our own output. Or a file's neighbours."""
        if not self.is_folder:
            return files.siblings(files.absolute(self.path))
        paths = files.walk(self.path)
        marker = f"/{files.PREPARE_MARKER}"
        ours = tuple(os.path.dirname(path) + "/" for path in paths if path.endswith(marker))
        return [path for path in paths if not path.startswith(ours)]

    @functools.cached_property
    def head(self) -> list[tuple[int, str]]:
        """The first lines that are not blank, each after its number."""
        return list(itertools.islice(self.filled_lines(), _HEAD_LINES))

    def at(self, path: str) -> "Source":
        return dataclasses.replace(self, path=path)

    def inside(self, path: str) -> str:
        """A path from this source's folder."""
        return path[len(self.folder) :].lstrip("/")

    def lines(self) -> Iterator[str]:
        return files.read_lines(self.path, self.encoding)

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(self.lines(), 1):
            if line and not line.isspace():
                yield number, line


def timed_words(text: str, offsets: Sequence[int] = ()) -> list[str]:
    """The parts of a text that each have one of its word times."""
    if not offsets:
        return text.split()
    starts = [0, *offsets[1:]]
    ends = [*offsets[1:], len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def segment_id(name: str, start: float, end: float | None) -> str:
    if not start and end is None:
        return name
    if end is None:
        return f"{name}@{start:.3f}-"
    return f"{name}@{start:.3f}-{end:.3f}"


def some(names: Sequence[str]) -> str:
    """The first few of many names, for a message."""
    shown = ", ".join(names[:5])
    return f"{shown} and {len(names) - 5:,} more" if len(names) > 5 else shown


has_words = re.compile(r"[^\W_]").search  # Finds a letter or a digit.
