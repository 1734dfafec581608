"""The split that a cell, or the name of a file or folder, announces."""

import collections
import os
import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from grounded_lm.errors import UserError
from grounded_lm.formats import rows
from grounded_lm.formats.rows import Source

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "validate", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# Words that say nothing of what a file is about, as in train-00000-of-00002 or test_set.
_NEUTRAL = {"of", "set", "split", "data", "captions", "annotations", "metadata", "manifest"}


def in_cell(value: str, where: str) -> str:
    name = value.strip().lower()
    if name and name not in _SPLITS:
        raise UserError(f"{where}: the split {value!r} is not train, validation or test.")
    return _SPLITS.get(name, "")


def _take_apart(name: str) -> tuple[str, tuple[str, ...]]:
    """The one split that a name mentions, if any, and its other words."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    rest = tuple(word for word in words if word not in _SPLITS and word not in _NEUTRAL)
    return (splits.pop() if len(splits) == 1 else ""), rest


class _Name(NamedTuple):
    """One folder or file along a path."""

    parent: str
    text: str
    is_file: bool


def _names_along(source: Source, path: str, by_file: bool) -> list[_Name]:
    names = []
    parent = ""
    for folder in source.inside(os.path.dirname(path)).split("/"):
        if folder:
            names.append(_Name(parent, folder, is_file=False))
            parent += f"/{folder}"
    if by_file:
        names.append(_Name(parent, rows.stem(path), is_file=True))
    return names


def _announced(source: Source, names: Set[_Name], published: bool) -> dict[_Name, str]:
    """The split of each name that announces one. A note lists those that only mention one."""
    families = collections.defaultdict(set)  # Neighbours whose names differ only in the split.
    for name in names:
        split, rest = _take_apart(name.text)
        if split:
            families[name.parent, rest].add(split)

    announced, doubtful = {}, set()
    for name in names:
        split, rest = _take_apart(name.text)
        if not split:
            continue
        if published or len(families[name.parent, rest]) > 1 or (name.is_file and not rest):
            announced[name] = split
        else:
            doubtful.add(name.text)
    if doubtful:
        source.note(
            f"{source.path}: not taken for the names of splits: {rows.some(sorted(doubtful))}. "
            "To set splits, use folders called train, validation and test, or a split column."
        )
    return announced


def in_paths(
    source: Source, paths: Sequence[str], by_file: bool, published: bool
) -> dict[str, str]:
    """The split of each file in a folder, from the innermost name that announces one.

    night_train.csv is about a train, but cooking_train.csv beside cooking_test.csv is a split. In
    a `published` data set any mention counts. Without `by_file`, only the names of folders do.
    """
    names = {path: _names_along(source, path, by_file) for path in paths}
    announced = _announced(source, set().union(*names.values()), published)
    splits = dict.fromkeys(paths, "")
    for path in paths:
        for name in names[path]:
            splits[path] = announced.get(name, splits[path])
    return splits
