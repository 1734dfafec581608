"""Which split each source video belongs to. A source that has one keeps it."""

import collections
import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence

from grounded_lm.data import recognition, sources
from grounded_lm.data.dataset import SPLITS, Dataset
from grounded_lm.data.recognition import Footage, Group
from grounded_lm.data.sources import Source

HELD_OUT_PERCENT = 5  # For validation, and again for test.
# With this many sources the hash alone fills every split, bar odds of a few in a million.
ENOUGH_SOURCES = 256
FEWEST_WHOLE_SOURCES = 3  # One for each split. Fewer are divided by time.
FEWEST_SEGMENTS_TO_CUT = 5


def stable_hash(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest, "big")


def by_hash(text: str) -> str:
    percent = stable_hash(text) % 100
    if percent < HELD_OUT_PERCENT:
        return "validation"
    return "test" if percent < 2 * HELD_OUT_PERCENT else "train"


def time_cuts(starts: Iterable[float]) -> list[float]:
    """When the last two tenths of a video's segments begin, and when the last tenth does."""
    ordered = sorted(set(starts))
    if len(ordered) < FEWEST_SEGMENTS_TO_CUT:
        return []
    tenth = max(round(len(ordered) / 10), 1)
    return [ordered[-2 * tenth], ordered[-tenth]]


def at_time(home: str, cuts: Sequence[float], start: float) -> str:
    """The split of a segment of a source."""
    if not cuts or start < cuts[0]:
        return home
    return "validation" if start < cuts[1] else "test"


def _place_one_or_two(present: Sequence[Source], new: Mapping[str, Group]) -> None:
    """Holds out the end of each video. Of two that are too short, the smaller is validation."""
    newcomers = [source for source in present if source.id in new]
    for source in newcomers:
        source.home, source.cuts = "train", new[source.id].largest.cuts
    if len(present) == 2 and all(source.home == "train" and not source.cuts for source in present):
        min(newcomers, key=lambda source: new[source.id].largest.texts).home = "validation"


def _balance(present: Sequence[Source], new: Mapping[str, Group]) -> None:
    """Moves as few new sources as it takes to fill every split and leave most for training."""
    counts = collections.Counter(source.home for source in present if source.id not in new)
    newcomers = [source for source in present if source.id in new]
    newcomers.sort(key=lambda source: stable_hash(source.id))
    if not counts["train"]:
        largest = max(newcomers, key=lambda source: new[source.id].largest.texts)
        largest.home = "train"
        newcomers.remove(largest)
    most = max(len(present) // 5, 1)
    for source in newcomers:
        if counts[source.home] >= most:
            source.home = "train"
        counts[source.home] += 1
    counts["validation"] += any(source.cuts for source in present)
    for split in ("validation", "test"):
        spare = [source for source in newcomers if source.home == "train"]
        if spare and not counts[split]:
            spare[0].home = split


def _occupied(source: Source, group: Group) -> list[str]:
    """The splits that hold clips of a source."""
    found = {split for footage in group.footage for split in footage.splits}
    if "" in found:
        found.update(SPLITS if source.cuts else [source.home])
    return [split for split in SPLITS if split in found]


def earlier_catalogue(dataset: Dataset) -> list[Source]:
    """What the next version of a dataset must remember of this one."""
    if dataset.details:
        return dataset.catalogue
    # In a small corpus of version 1, a line's split was not always the one of its hash.
    lines: dict[str, Source] = {}
    for split in SPLITS:
        for clip in dataset.clips(split):
            if not len(clip.frames) and clip.source_id == clip.id:
                # It went by its id if the annotations gave it one, and else by its text.
                keys = [sources.text_key(clip.texts[0]), sources.text_key(clip.id)]
                name = clip.id if sources.is_line(clip) else ""
                lines.setdefault(keys[0], Source(keys[0], name, keys, (), split))
            if len(lines) >= ENOUGH_SOURCES:
                return dataset.catalogue
    return [*dataset.catalogue, *lines.values()]


def assign(
    footage: Sequence[Footage], earlier: Sequence[Source], has_more_lines: bool = False
) -> tuple[list[Source], list[Source]]:
    """The source of each footage, and the dataset's whole catalogue.

    `earlier` is the catalogue of the dataset that is being replaced. `has_more_lines` says that
    there are too many lines of plain text to list, so that their hashes alone decide.
    """
    if not footage and not earlier:
        return [], []
    groups = recognition.find_groups(footage, earlier)
    present_groups = [group for group in groups if group.footage]
    taken_ids = {source.id for source in earlier}
    present = [recognition.source_of(group, taken_ids) for group in present_groups]

    new = {}
    for source, group in zip(present, present_groups, strict=True):
        if not source.home:
            new[source.id] = group
            source.home = by_hash(source.name if group.largest.is_line else source.id)
    if new and len(present) < ENOUGH_SOURCES and not has_more_lines:
        if len(present) < FEWEST_WHOLE_SOURCES:
            _place_one_or_two(present, new)
        else:
            _balance(present, new)

    source_of = {}
    for source, group in zip(present, present_groups, strict=True):
        if not group.largest.is_line:
            source.splits = _occupied(source, group)
        for each in group.footage:
            source_of[id(each)] = source
    catalogue = list(present)
    for group in groups:
        if not group.footage:
            catalogue += [dataclasses.replace(source, splits=()) for source in group.earlier]
    catalogue.sort(key=lambda source: source.id)
    return [source_of[id(each)] for each in footage], catalogue
