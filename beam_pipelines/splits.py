"""Splitting by a stable hash of the source video, so that no video is on two sides."""

import hashlib
from collections.abc import Collection, Mapping

HELD_OUT_PERCENT = 5  # For validation, and again for test.
# With this many sources the hash alone fills every split, bar odds of a few in a million.
ENOUGH_SOURCES = 256


def stable_hash(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest, "big")


def choose(source: int, exceptions: Mapping[int, str]) -> str:
    """The split of the source with this hash."""
    if source in exceptions:
        return exceptions[source]
    band = source % 100 // HELD_OUT_PERCENT
    return ("validation", "test")[band] if band < 2 else "train"


def exceptions(sources: Collection[int]) -> dict[int, str]:
    """Moves as few of a small set of sources as it takes to make the splits usable.

    Training keeps more than half. Validation gets a source from three on, and test from five.
    """
    if len(sources) >= ENOUGH_SOURCES:
        return {}
    members: dict[str, list[int]] = {"train": [], "validation": [], "test": []}
    for source in sorted(sources):
        members[choose(source, {})].append(source)
    moved: dict[int, str] = {}
    for split, fewest in (("validation", 3), ("test", 5)):
        most = max(len(sources) // 5, 1) if len(sources) >= fewest else 0
        moved |= dict.fromkeys(members[split][most:], "train")
        if most and not members[split]:
            moved[(members["train"] or list(moved)).pop()] = split
    return moved
