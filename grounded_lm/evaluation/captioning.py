"""Captions a split, and measures the captions beside the other-clip control."""

from collections.abc import Iterable
from typing import Any

from grounded_lm.data import controls
from grounded_lm.data.dataset import Dataset
from grounded_lm.data.records import Clip
from grounded_lm.errors import UserError
from grounded_lm.evaluation.captions import caption_metrics
from grounded_lm.serving.predictor import Predictor


class Captioning:
    """Measures one captioner on the clips of a split that have video."""

    def __init__(self, predictor: Predictor, dataset: Dataset, split: str) -> None:
        dataset.require(split)
        self.predictor, self.dataset, self.split = predictor, dataset, split
        self.references = {clip.id: clip.texts for clip in self._clips()}
        if not self.references:
            raise UserError(f"the {split} split of {dataset.path} has no video to caption.")
        self.captions = self._caption(self._clips())

    def _clips(self) -> Iterable[Clip]:
        return (clip for clip in self.dataset.clips(self.split) if len(clip.frames))

    def _caption(self, clips: Iterable[Clip]) -> dict[str, str]:
        ids = []

        def frames(clip: Clip) -> Any:
            ids.append(clip.id)
            return clip.frames

        found = self.predictor.caption(map(frames, clips))
        return {name: best[0].caption for name, best in zip(ids, found, strict=True)}

    def metrics(self, meteor: bool = True) -> dict[str, float | None]:
        return caption_metrics(self.captions, self.references, meteor)

    def other_clip_metrics(self, meteor: bool = True) -> dict[str, float | None]:
        swapped = controls.swapped(self._clips(), controls.donors(self.dataset, self.split))
        return caption_metrics(self._caption(swapped), self.references, meteor)
