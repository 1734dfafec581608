"""Trains and measures one row with one seed. Finished work is kept and reused."""

import dataclasses
import os
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from grounded_lm import cli, presets
from grounded_lm import config as configs
from grounded_lm.data.dataset import Dataset
from grounded_lm.evaluation.captioning import Captioning
from grounded_lm.evaluation.captions import cider_per_clip
from grounded_lm.evaluation.perplexity import Perplexity
from grounded_lm.runs import PROGRESS_FILE, Run
from grounded_lm.serving.predictor import Predictor
from grounded_lm.storage import files
from grounded_lm.training import combining, job
from grounded_lm.zoo.rows import ROWS, Row

MEASURES_FILE = "measures.json"


@dataclasses.dataclass(frozen=True)
class Trials:
    dataset: Dataset
    out: str
    texts: Mapping[str, Dataset]  # By flag name.
    vectors: str = ""
    settings: Sequence[str] = ()
    meteor: bool = True

    def _train(self, name: str, preset: str, seed: int, data: Dataset, lm: str = "") -> Run:
        config = configs.override(presets.get(preset), [*self.settings, f"train.seed={seed}"])
        parents = job.Parents(lm, self.vectors if config.model.word_vectors != "none" else "")
        return job.train(config, [data], os.path.join(self.out, "runs", name), parents)

    def _language_model(self, row: Row) -> Run:
        """One for each text, shared by all rows and seeds."""
        preset = "s2vt_lm_paper" if row.name.endswith("_paper") else "s2vt_lm"
        return self._train(f"{preset}-{row.text}", preset, 0, self.texts[row.text])

    def run(self, row: Row, seed: int) -> Run:
        name = f"{row.name}-{seed}"
        lm = [self._language_model(row)] if row.text else []
        if row.preset:
            return self._train(name, row.preset, seed, self.dataset, lm[0].path if lm else "")
        members = [*(self.run(ROWS[member], seed) for member in row.members), *lm]
        path = os.path.join(self.out, "runs", name)
        if files.exists(os.path.join(path, PROGRESS_FILE)):
            mixture = Run.open(path)
            if mixture.provenance["members"] == combining.describe(members):
                return mixture
        shutil.rmtree(path, ignore_errors=True)  # Unfinished, or its members have trained on.
        return combining.combine(members, self.dataset, path)

    def _language_model_measures(self, run: Run) -> dict[str, Any]:
        test = Perplexity(run.model, self.dataset, "test", video_only=True)
        validation = Perplexity(run.model, self.dataset, "validation", video_only=True)
        log_probs, words = test.by_source(), test.counts.words_by_source
        return {
            "test": test.result(),
            "validation": validation.rates(validation.by_source())["perplexity_per_word"],
            "by_source": {source: [log_probs[source], words[source]] for source in words},
        }

    def _captioner_measures(self, run: Run) -> dict[str, Any]:
        predictor = Predictor.from_run(run)
        test = Captioning(predictor, self.dataset, "test")
        ciders = cider_per_clip(test.captions, test.references)
        by_source: dict[str, list[float]] = {}
        for clip in self.dataset.clips("test"):
            if clip.id in ciders:
                total, count = by_source.get(clip.source_id, (0.0, 0))
                by_source[clip.source_id] = [total + ciders[clip.id], count + 1]
        control = {"other_clip": test.other_clip_metrics(meteor=False)}
        return {
            "test": {**test.metrics(self.meteor), "controls": control},
            "validation": Captioning(predictor, self.dataset, "validation").metrics(False)["cider"],
            "by_source": by_source,
        }

    def measure(self, row: Row, seed: int) -> dict[str, Any]:
        """`by_source` holds a total and a count for each source video of the test split."""
        cli.log(f"\n== {row.name}, seed {seed}")
        run = self.run(row, seed)
        search = dataclasses.asdict(run.config.search)
        basis = {"metrics": run.metrics, "search": search, "meteor": self.meteor}
        path = run.file(MEASURES_FILE)
        if files.exists(path) and (kept := files.read_versioned(path))["basis"] == basis:
            return kept
        captions = run.config.task == "caption"
        measures = (self._captioner_measures if captions else self._language_model_measures)(run)
        measures |= {"basis": basis, "task": run.config.task, "run": run.path}
        files.write_versioned(path, measures)
        return measures
