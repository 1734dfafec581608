"""The clips on which runs may be measured: a split, without the videos that they trained on."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from grounded_lm.data import controls
from grounded_lm.data.dataset import Dataset
from grounded_lm.data.records import Clip
from grounded_lm.errors import UserError
from grounded_lm.runs import Run


def _videos(count: int) -> str:
    return f"{count:,} source video{'' if count == 1 else 's'}"


def caveats(split: str, counts: Mapping[str, Any]) -> list[str]:
    """What belongs beside every figure. `counts` holds the keys of `HeldOut.counts`."""
    notes = []
    if split == "train" and counts["seen_sources"]:
        notes.append(
            f"These figures include {_videos(counts['seen_sources'])} that training used, so they "
            "say nothing about new footage."
        )
    elif counts["seen_sources"]:
        notes.append(
            f"The dataset has {_videos(counts['seen_sources'])} in both its train and {split} "
            "splits, so these figures are likely to be better than on new footage."
        )
    if counts["left_out_sources"]:
        notes.append(
            f"Left out of the {split} split: {_videos(counts['left_out_sources'])} that training "
            "used."
        )
    if counts.get("unchecked_runs"):
        notes.append(
            "A run of format version 1 knows its videos only through its dataset, which is not at "
            "the path in its config.json. These figures may include videos that it trained on."
        )
    return notes


@dataclasses.dataclass(frozen=True)
class HeldOut:
    dataset: Dataset
    split: str
    left_out: frozenset[str]  # Source videos.
    seen: frozenset[str]  # Trained on but kept, since the dataset's own splits share them.
    video_only: bool = False
    unchecked_runs: int = 0  # Those whose training videos cannot be known.

    @classmethod
    def of(
        cls, dataset: Dataset, split: str, runs: Iterable[Run], video_only: bool = False
    ) -> "HeldOut":
        """Runs that are to be compared must share one of these."""
        dataset.require(split)
        trained_on: set[str] = set()
        culprit, unchecked = "", 0
        for run in runs:
            run.require_features(dataset)
            unchecked += not run.knows_its_videos(dataset)
            own = run.trained_on(dataset) & dataset.sources(split)
            if len(own) > len(trained_on):
                culprit = run.path
            trained_on |= own
        seen = trained_on & dataset.shared_sources(split)
        left_out = frozenset(trained_on - seen)
        held_out = cls(dataset, split, left_out, frozenset(seen), video_only, unchecked)
        if next(held_out.clips(), None):
            return held_out
        if held_out.left_out:
            raise UserError(
                f"the {split} split of {dataset.path} has nothing unseen: {culprit} trained on its "
                "videos. Prepare a dataset with videos that are new to it, or train on this one."
            )
        raise UserError(f"the {split} split of {dataset.path} has no text with video.")

    def clips(self) -> Iterator[Clip]:
        for clip in self.dataset.clips(self.split):
            if clip.source_id not in self.left_out and (len(clip.frames) or not self.video_only):
                yield clip

    def with_video(self) -> Iterator[Clip]:
        return (clip for clip in self.clips() if len(clip.frames))

    @functools.cached_property
    def donors(self) -> list[Clip]:
        return controls.donors(self.dataset, self.split)

    def with_other_video(self) -> Iterator[Clip]:
        """`with_video`, but with other clips' frames. It needs `donors`."""
        return controls.swapped(self.with_video(), self.donors)

    @property
    def counts(self) -> dict[str, int]:
        counts = {"seen_sources": len(self.seen), "left_out_sources": len(self.left_out)}
        if self.unchecked_runs:
            counts["unchecked_runs"] = self.unchecked_runs
        return counts
