"""The whole of `zoo`: trains the rows, measures them on the same videos, and writes the results."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

from grounded_lm import cli
from grounded_lm.data.dataset import SPLITS, Dataset
from grounded_lm.errors import UserError
from grounded_lm.evaluation.caption_totals import MeteorAligner
from grounded_lm.evaluation.held_out import HeldOut
from grounded_lm.runs import Run, require_same_tokenizer
from grounded_lm.storage import files, pretrained
from grounded_lm.video import architecture, catalog
from grounded_lm.video.spec import PRECOMPUTED
from grounded_lm.zoo import comparison, tables
from grounded_lm.zoo import rows as zoo_rows
from grounded_lm.zoo.measures import Measurer
from grounded_lm.zoo.rows import Row
from grounded_lm.zoo.trials import Trials

MARKER = "zoo.json"


def _open_with_video(path: str) -> Dataset:
    dataset = Dataset.open(path)
    for split in SPLITS:
        dataset.require(split)
        if not dataset.splits[split].frames:
            raise UserError(f"the {split} split of {dataset.path} has no video. The zoo needs it.")
    return dataset


def _has_smolvlm_features(dataset: Dataset) -> bool:
    spec = dataset.features
    assert spec
    if spec.encoder in (*catalog.NAMES, PRECOMPUTED):
        return spec.encoder == pretrained.SMOLVLM2_NAME
    try:
        return catalog.find_for(spec).config.get("model_type") == architecture.SMOLVLM
    except UserError:  # The encoder's folder is gone, which the other rows do not mind.
        return False


def _train(trials: Trials, rows: Sequence[Row], seeds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {row.name: [] for row in rows}
    for row, seed in itertools.product(rows, range(seeds)):
        cli.log(f"\n== {row.name}, seed {seed}")
        # Opened afresh, so that its weights do not stay in memory while the others train.
        runs[row.name].append(Run.open(trials.run(row, seed).path))
    return runs


def _measure(
    trials: Trials, rows: Sequence[Row], runs: dict[str, list[Run]], meteor: bool
) -> dict[str, list[dict[str, Any]]]:
    """Every run is measured on the same videos: those that none of them trained on."""
    all_runs = list(itertools.chain.from_iterable(runs.values()))
    validation = HeldOut.of(trials.dataset, "validation", all_runs, video_only=True)
    test = HeldOut.of(trials.dataset, "test", all_runs, video_only=True)
    measured: dict[str, list[dict[str, Any]]] = {row.name: [] for row in rows}
    with MeteorAligner(meteor) as aligner:
        measurer = Measurer(validation, test, aligner)
        for row in rows:
            cli.log(f"Measuring {row.name}")
            for run in runs[row.name]:
                search, file_name = run.config.search, "measures.json"
                if row.search_of:
                    search = trials.config(row.search_of).search
                    file_name = f"measures-{row.name}.json"
                measured[row.name].append(measurer.measure(run, search, file_name))
    return measured


def run_zoo(
    data: str,
    out: str,
    *,
    presets: Sequence[str] = (),
    seeds: int = 3,
    general_text: str = "",
    domain_text: str = "",
    extra_text: Sequence[str] = (),
    vectors: str = "",
    meteor: bool = True,
    settings: Sequence[str] = (),
) -> dict[str, Any]:
    """Returns the content of results.json. The arguments are the flags of `grounded-lm zoo`."""
    out = os.fspath(out)
    dataset = _open_with_video(data)
    text_paths = {"general_text": general_text, "domain_text": domain_text}
    texts = {flag: Dataset.open(path) for flag, path in text_paths.items() if path}
    extra_texts = [Dataset.open(path) for path in extra_text]
    given = list(texts)
    if vectors:
        files.open_bytes(vectors).close()
        given.append("vectors")
    if _has_smolvlm_features(dataset):
        given.append(zoo_rows.SMOLVLM_FEATURES)
    rows = zoo_rows.choose(presets, given)

    if any(zoo_rows.SMOLVLM_FEATURES not in row.needs for row in rows):  # It has its own tokenizer.
        for text in [*texts.values(), *extra_texts]:
            require_same_tokenizer(dataset.path, dataset.tokenizer, text.path, text.tokenizer)
    trials = Trials(dataset, out, texts, extra_texts, vectors, settings)
    trials.check_settings(rows)

    with files.claimed(out, MARKER):
        files.write_versioned(os.path.join(out, MARKER), {"data": dataset.path})
        runs = _train(trials, rows, seeds)
        result = comparison.compare(rows, _measure(trials, rows, runs, meteor))
        page = [tables.markdown(result), "", "![Differences](results.png)"]
        files.write_versioned(os.path.join(out, "results.json"), result)
        files.write_lines(os.path.join(out, "results.md"), page)
        files.write_bytes(os.path.join(out, "results.png"), tables.chart(result))
    return result
