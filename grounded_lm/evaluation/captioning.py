"""Captions held-out clips, and measures the captions."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from grounded_lm.data.records import Clip
from grounded_lm.evaluation import caption_totals, captions
from grounded_lm.serving.predictor import Predictor


class Captioning:
    """One captioner's best caption of each clip. The clips must have video."""

    def __init__(
        self, predictor: Predictor, clips: Iterable[Clip], aligner: caption_totals.MeteorAligner
    ) -> None:
        self.references: dict[str, Sequence[str]] = {}
        self.sources: list[str] = []

        def frames() -> Iterator[np.ndarray]:
            for clip in clips:
                self.references[clip.id] = clip.texts
                self.sources.append(clip.source_id)
                yield clip.frames

        best = [found[0].caption for found in predictor.caption(frames())]
        self.captions = dict(zip(self.references, best, strict=True))
        self._normalized = captions.normalize(self.captions, self.references)
        self._meteor_totals = aligner.totals(*self._normalized)

    @functools.cached_property
    def cider_per_clip(self) -> dict[str, float]:
        return captions.cider_per_clip(self.captions, self.references)

    def metrics(self) -> dict[str, float | None]:
        found = captions.caption_metrics(self.captions, self.references, meteor=False)
        if self._meteor_totals is not None:
            found["meteor"] = caption_totals.meteor(self._meteor_totals.sum(axis=0))
        return found

    def totals(self) -> dict[str, np.ndarray]:
        """For each measure, a row for each clip. `caption_totals` turns their sums into it."""
        totals = {
            "cider": np.array([[self.cider_per_clip[id], 1.0] for id in self.captions]),
            "bleu4": caption_totals.bleu_totals(*self._normalized),
        }
        if self._meteor_totals is not None:
            totals["meteor"] = self._meteor_totals
        return totals
