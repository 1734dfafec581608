"""What every reader is given and what it yields, and the spellings of times and splits."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from grounded_lm.errors import UserError
from grounded_lm.storage import files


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
    # For each text, nothing, or the second of the video at which each of `text.split()` starts.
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

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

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
        """The files in and below `folder`, apart from what `prepare` itself has written."""
        paths = files.walk(self.folder)
        ours = tuple(
            p.removesuffix(files.PREPARE_MARKER)
            for p in paths
            if p.endswith(f"/{files.PREPARE_MARKER}")
        )
        return [path for path in paths if not path.startswith(ours)]

    @functools.cached_property
    def json(self) -> Any:
        return files.parse_json("\n".join(self.lines()), self.path)

    def at(self, path: str) -> "Source":
        return dataclasses.replace(self, path=path)

    def lines(self) -> Iterator[str]:
        return files.read_lines(self.path, self.encoding)

    def numbered(self) -> Iterator[tuple[str, str]]:
        """The lines that are not blank, each after its place."""
        lines = enumerate(self.lines(), 1)
        return ((f"{self.path}, line {number}", line) for number, line in lines if line.strip())


def timed_words(text: str, offsets: Sequence[int] = ()) -> list[str]:
    """The parts of a text that each have one of its word times."""
    if not offsets:
        return text.split()
    starts = [0, *offsets[1:]]
    ends = [*offsets[1:], len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def segment_id(name: str, start: float, end: float | None) -> str:
    if not start and end is None:
        return name
    return f"{name}@{start:.3f}-{'' if end is None else format(end, '.3f')}"


_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d*)?)")
_DOTTED_CLOCK = re.compile(r"(\d+)\.(\d\d)\.(\d\d\.\d+)")
_UNITS = re.compile(r"(?:(\d+) ?h ?)?(?:(\d+) ?m(?:in)? ?)?(?:(\d+(?:\.\d*)?) ?s(?:ec|econds?)?)?")


def seconds(value: Any, where: str) -> float:
    """Reads 75.5, "75,5", "1:15.5", "00:01:15,500", "00.01.15.500" or "1m15.5s"."""
    text = str(value).strip().lower().replace(",", ".")
    try:
        time = float(text)
    except ValueError:
        match = _CLOCK.fullmatch(text) or _DOTTED_CLOCK.fullmatch(text) or _UNITS.fullmatch(text)
        parts = [float(part or 0) for part in match.groups()] if match and text else [math.nan] * 3
        time = round(3600 * parts[0] + 60 * parts[1] + parts[2], 6)
    if not 0 <= time < math.inf:
        raise UserError(f"{where}: {value!r} is not a time. Write seconds (75.5) or 0:01:15.5.")
    return time


_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "validate", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
    "": "",
}


def split_name(value: str, where: str) -> str:
    try:
        return _SPLIT_NAMES[value.strip().lower()]
    except KeyError:
        raise UserError(f"{where}: the split {value!r} is not train, validation or test.") from None


def split_in_name(path: str) -> str:
    """The split that a file's name announces, as `val_1.json` does, if it names just one."""
    found = {_SPLIT_NAMES.get(word, "") for word in re.split(r"[^a-z]+", stem(path).lower())} - {""}
    return found.pop() if len(found) == 1 else ""


has_words = re.compile(r"[^\W_]").search
