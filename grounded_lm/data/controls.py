"""Clips with their video removed or swapped, for control experiments."""

import dataclasses
import heapq
import random
import zlib
from collections.abc import Iterable, Iterator, Sequence

from grounded_lm.data import alignment
from grounded_lm.data.dataset import Dataset
from grounded_lm.data.records import Clip
from grounded_lm.errors import UserError

DONORS = 256


def _with_frames_of(clip: Clip, donor: Clip) -> Clip:
    count = len(donor.frames)
    piece_frames = [
        [alignment.uniform(frame, len(clip.frames), count) for frame in frames]
        if word_times
        else [alignment.uniform(piece, len(frames), count) for piece in range(len(frames))]
        for frames, word_times in zip(clip.piece_frames, clip.word_frames, strict=True)
    ]
    return dataclasses.replace(clip, frames=donor.frames, piece_frames=piece_frames)


def blinded(clip: Clip) -> Clip:
    return dataclasses.replace(clip, frames=clip.frames[:0])


def donors(dataset: Dataset, split: str) -> list[Clip]:
    """A bounded, repeatable sample of a split's clips. A lone clip borrows from training."""
    found: list[Clip] = []
    for name in (split, "train"):
        with_video = (clip for clip in dataset.clips(name) if len(clip.frames))
        found += heapq.nsmallest(DONORS, with_video, key=lambda clip: zlib.crc32(clip.id.encode()))
        if len({clip.id for clip in found}) > 1:
            return found
    raise UserError(f"{dataset.path} has only one clip with video, so there is none to swap in.")


def swapped(clips: Iterable[Clip], pool: Sequence[Clip]) -> Iterator[Clip]:
    """Gives each clip that has video the frames of another, from another source if there is one."""
    for clip in clips:
        if len(clip.frames):
            others = [donor for donor in pool if donor.source_id != clip.source_id]
            others = others or [donor for donor in pool if donor.id != clip.id]
            clip = _with_frames_of(clip, random.Random(clip.id).choice(others))
        yield clip
