"""The split that a cell, or the name of a file or folder, announces."""

import collections
import os
import re
from collections.abc import Sequence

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


def in_paths(
    source: Source, paths: Sequence[str], by_file: bool, published: bool
) -> dict[str, str]:
    """The split of each file in a folder, from the innermost name that announces one.

    night_train.csv is about a train, but cooking_train.csv beside cooking_test.csv is a split. In
    a `published` data set any mention counts. Without `by_file`, only the names of folders do.
    """
    steps = {}  # For each path: the parent, the name, and whether it is the file's own.
    for path in paths:
        parts = source.inside(os.path.dirname(path)).split("/")
        names = [*parts, rows.stem(path)] if by_file else parts
        steps[path] = [("/".join(names[:i]), name, i == len(parts)) for i, name in enumerate(names)]
    distinct = {step for path in paths for step in steps[path]}
    families = collections.defaultdict(set)
    for parent, name, _ in distinct:
        split, rest = _take_apart(name)
        if split:
            families[parent, rest].add(split)

    announced, doubtful = {}, set()
    for step in distinct:
        parent, name, is_file = step
        split, rest = _take_apart(name)
        if not split:
            continue
        if published or len(families[parent, rest]) > 1 or (is_file and not rest):
            announced[step] = split
        else:
            doubtful.add(name)
    if doubtful:
        source.note(
            f"{source.path}: not taken for the names of splits: {rows.some(sorted(doubtful))}. "
            "To set splits, use folders called train, validation and test, or a split column."
        )
    found = {}
    for path in paths:
        splits = [announced[step] for step in steps[path] if step in announced]
        found[path] = splits[-1] if splits else ""
    return found
