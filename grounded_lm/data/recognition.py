"""Finds which of a job's videos are the same source, and which an earlier dataset knew."""

import collections
import dataclasses
import os
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from grounded_lm.data import sources
from grounded_lm.data.dataset import SPLITS
from grounded_lm.data.sources import Source


@dataclasses.dataclass(slots=True)
class Footage:
    """The rows of one name in one video or feature file, or the copies of one line of text."""

    name: str
    keys: Sequence[str] = ()  # Of its content. An absent video has none.
    is_named: bool = False  # The annotations name its source, apart from naming its file.
    is_line: bool = False
    texts: int = 0
    splits: Sequence[str] = ()  # Those that its rows name, with "" for rows that name none.
    cuts: Sequence[float] = ()  # Where it would be divided by time, if it can be.


@dataclasses.dataclass(slots=True)
class Group:
    """All that is known of one source: its footage, and its entries in the earlier dataset."""

    footage: list[Footage] = dataclasses.field(default_factory=list)
    earlier: list[Source] = dataclasses.field(default_factory=list)

    @property
    def largest(self) -> Footage:
        return max(self.footage, key=lambda footage: (footage.texts, footage.name))


def _by_content(footage: Sequence[Footage], earlier: Sequence[Source]) -> list[Group]:
    """Joins whatever shares a key, and footage that shares a name."""
    everything: list[Footage | Source] = [*footage, *earlier]
    first_with: dict[str, int] = {}
    left, right = [], []
    for index, each in enumerate(everything):
        keys = [key for key in each.keys if not (sources.is_name(key) or sources.is_moved(key))]
        if isinstance(each, Footage) and not each.is_line:
            keys.append(f"called {each.name}")
        for key in keys:
            other = first_with.setdefault(key, index)
            if other != index:
                left.append(index)
                right.append(other)
    links = sparse.coo_array((np.ones(len(left)), (left, right)), shape=[len(everything)] * 2)
    count, labels = sparse.csgraph.connected_components(links, directed=False)
    groups = [Group() for _ in range(count)]
    for each, label in zip(everything, labels.tolist(), strict=True):
        if isinstance(each, Footage):
            groups[label].footage.append(each)
        else:
            groups[label].earlier.append(each)
    return groups


def _match_by_name(groups: Sequence[Group]) -> None:
    """Takes new footage for the source that has left under its name: it was edited, or found."""
    for spelling in (str, os.path.basename):  # The second is for a folder that has also moved.
        departed = collections.defaultdict(list)
        for group in groups:
            if group.earlier and not group.footage:
                departed[spelling(group.earlier[0].name)].append(group)
        for group in groups:
            for footage in group.footage:
                matches = departed.get(spelling(footage.name), [])
                if not group.earlier and not footage.is_line and len(matches) == 1:
                    group.earlier, matches[0].earlier = matches[0].earlier, []


def find_groups(footage: Sequence[Footage], earlier: Sequence[Source]) -> list[Group]:
    groups = _by_content(footage, earlier)
    _match_by_name(groups)
    return groups


def source_of(group: Group, taken_ids: set[str]) -> Source:
    """The entry for a group that has footage. A new source has no home yet."""
    name = min(footage.name for footage in group.footage)
    content = sorted({key for footage in group.footage for key in footage.keys})
    given_names = sorted({f.name for f in group.footage if f.is_named or not content})
    keys = {*content, *map(sources.name_key, given_names)}
    source = Source(given_names[0] if given_names else content[0], name, (), ())
    if group.earlier:
        # Sources that turn out to be one go where none of them can pass for unseen.
        first = min(group.earlier, key=lambda entry: (SPLITS.index(entry.home), entry.id))
        source.id, source.home, source.cuts = first.id, first.home, first.cuts
        source.trained_in = sorted({each for entry in group.earlier for each in entry.trained_in})
        for entry in group.earlier:
            keys.update(key for key in entry.keys if not sources.is_moved(key))
    else:
        while source.id in taken_ids:
            source.id += "+"
        taken_ids.add(source.id)
    source.keys = sorted(keys)
    given = [split for split in SPLITS if any(split in f.splits for f in group.footage)]
    if given:
        source.home, source.cuts = given[0], ()
    return source
