"""Measures one run for the zoo. The result is kept in the run's folder and reused."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from grounded_lm.config import SearchConfig
from grounded_lm.evaluation import evaluate
from grounded_lm.evaluation.caption_totals import MeteorAligner
from grounded_lm.evaluation.captioning import Captioning
from grounded_lm.evaluation.held_out import HeldOut
from grounded_lm.evaluation.perplexity import Perplexity
from grounded_lm.runs import Run
from grounded_lm.serving.predictor import Predictor
from grounded_lm.storage import files


def _by_source(totals: np.ndarray, sources: Sequence[str]) -> dict[str, list[float]]:
    """Adds up the rows of `totals` [N, K] that have one source video."""
    sums: dict[str, np.ndarray] = {}
    for source, row in zip(sources, totals, strict=True):
        sums[source] = sums.get(source, 0.0) + row
    return {source: row.tolist() for source, row in sums.items()}


@dataclasses.dataclass(frozen=True)
class Measurer:
    validation: HeldOut  # Both hold only clips with video.
    test: HeldOut
    aligner: MeteorAligner

    def _measure(self, predictor: Predictor, writes_captions: bool) -> dict[str, Any]:
        test = Perplexity(predictor, self.test)
        result = test.result()
        validation: dict[str, Any] = Perplexity(predictor, self.validation).rates()

        passes = {"perplexity_per_word": test.own}
        if test.sees_video and test.other_clip:
            passes["other_clip"] = test.other_clip
        by_source = {}
        for name, scored in passes.items():
            totals = np.stack([scored.losses, test.texts.words], axis=1)
            by_source[name] = _by_source(totals, test.texts.sources.tolist())

        if writes_captions:
            captioning = evaluate.add_caption_metrics(result, predictor, self.test, self.aligner)
            for name, totals in captioning.totals().items():
                by_source[name] = _by_source(totals, captioning.sources)
            validation |= Captioning(predictor, self.validation.clips(), self.aligner).metrics()
        return {
            "test": result,
            "validation": validation,
            "by_source": by_source,
            "sees_video": test.sees_video,
        }

    def measure(self, run: Run, search: SearchConfig, file_name: str) -> dict[str, Any]:
        """`by_source` holds each measure's totals for each source video of the test split."""
        basis = {
            "metrics": run.metrics,
            "search": dataclasses.asdict(search),
            "meteor": self.aligner.available,
            "dataset": self.test.dataset.hash,
            "left_out": sorted(self.validation.left_out | self.test.left_out),
        }
        path = run.file(file_name)
        measures = files.read_versioned(path) if files.exists(path) else {}
        if measures.get("basis") != basis:
            # A run of its own, so that its weights are freed before the next are read.
            predictor = Predictor.from_run(Run.open(run.path), search)
            measures = self._measure(predictor, run.config.task == "caption") | {"basis": basis}
            files.write_versioned(path, measures)
        return measures | {"run": run.path}
