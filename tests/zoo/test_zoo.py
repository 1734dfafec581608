import json
import math

import numpy as np
import pytest

from grounded_lm.runs import Run
from grounded_lm.zoo import comparison, rows
from tests import tiny
from tests.export import command


def test_rows_bring_their_baselines_and_members():
    def names(*arguments):
        return [row.name for row in rows.choose(*arguments)]

    assert names(["lm_best"], []) == ["lm_best_text", "lm_best"]
    assert names(["s2vt_late_fusion_paper"], ["general_text"]) == [
        "s2vt_paper",
        "s2vt_late_fusion_paper",
    ]
    assert [name for name in names([], ["vectors"]) if "s2vt" in name] == ["s2vt", "s2vt_glove"]


def test_a_difference_is_paired_by_source_and_averaged_over_seeds():
    rng = np.random.default_rng(0)
    words, base = rng.integers(5, 50, 30), rng.uniform(1, 9, 30)

    def seed(gain):
        by_source = {str(n): [(gain - base[n]) * words[n], words[n]] for n in range(30)}
        return {"task": "score", "by_source": by_source}

    found = comparison.difference([seed(0.1), seed(0.3)], [seed(0), seed(0)])
    assert [found["value"], *found["interval"]] == pytest.approx([100 * (math.exp(-0.2) - 1)] * 3)


def test_the_command_writes_tables_and_resumes(dataset, tmp_path):
    text, out = tiny.write_dataset(str(tmp_path / "text"), video=False), tmp_path / "zoo"
    settings = [f"--set={setting}" for setting in (*tiny.SIZES[1:], "train.max_steps=20")]
    flags = {
        "data": dataset.path,
        "out": out,
        "general_text": text.path,
        "seeds": 1,
        "meteor": False,
    }
    flags["presets"] = "lm_best,s2vt_late_fusion"
    (result,) = command.results("zoo", *settings, **flags)
    found = {row["name"]: row for row in result["rows"]}
    assert list(found) == ["lm_best_text", "lm_best", "s2vt", "s2vt_late_fusion"]

    runs = [Run.open(found[name]["runs"][0]) for name in ("lm_best", "lm_best_text")]
    own, base = (tiny.perplexities(run, dataset, "test")[1] for run in runs)
    assert found["lm_best"]["test"]["perplexity_per_word"] == pytest.approx(own, rel=1e-4)
    assert found["lm_best"]["difference"]["value"] == pytest.approx(
        100 * (own / base - 1), abs=0.01
    )
    best = min(runs, key=lambda run: tiny.perplexities(run, dataset, "validation")[1])
    assert result["best_on_validation"]["score"] == best.config.preset
    assert f"| {own:.1f} " in (out / "results.md").read_text()
    assert (out / "results.png").read_bytes().startswith(b"\x89PNG")

    before = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/checkpoints/*")}
    assert command.results("zoo", *settings, **flags) == [result]
    assert json.loads((out / "results.json").read_text())["rows"] == result["rows"]
    assert before == {path: path.stat().st_mtime_ns for path in before}
