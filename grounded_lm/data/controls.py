"""Clips with their video removed or swapped, for control experiments."""

import dataclasses
import heapq
import random
import zlib
from collections.abc import Iterable, Iterator, Sequence

from grounded_lm.data import alignment
from grounded_lm.data.dataset import Dataset
from grounded_lm.data.records import Clip

DONORS = 256


def blinded(clip: Clip) -> Clip:
    return dataclasses.replace(clip, frames=clip.frames[:0], word_frames=[[] for _ in clip.texts])


def with_frames_of(clip: Clip, donor: Clip) -> Clip:
    """Each word and piece stays as far through the donor's frames as it was through its own."""

    def moved(frames: Sequence[int]) -> list[int]:
        return [alignment.uniform(frame, len(clip.frames), len(donor.frames)) for frame in frames]

    return dataclasses.replace(
        clip,
        frames=donor.frames,
        piece_frames=list(map(moved, clip.piece_frames)),
        word_frames=list(map(moved, clip.word_frames)),
    )


def donors(dataset: Dataset, split: str) -> list[Clip]:
    """A bounded, repeatable sample of a split's clips. A lone clip borrows from other splits.

    It is empty if the dataset has only one clip with video.
    """
    found: list[Clip] = []
    for name in dict.fromkeys([split, *dataset.splits]):
        with_video = (clip for clip in dataset.clips(name) if len(clip.frames))
        found += heapq.nsmallest(DONORS, with_video, key=lambda clip: zlib.crc32(clip.id.encode()))
        if len({clip.id for clip in found}) > 1:
            return found
    return []


def swapped(clips: Iterable[Clip], pool: Sequence[Clip]) -> Iterator[Clip]:
    """Gives each clip that has video the frames of another, from another source if there is one."""
    for clip in clips:
        if len(clip.frames):
            others = [donor for donor in pool if donor.source_id != clip.source_id]
            others = others or [donor for donor in pool if donor.id != clip.id]
            clip = with_frames_of(clip, random.Random(clip.id).choice(others))
        yield clip
