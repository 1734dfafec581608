import json
import math

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from scipy import stats

import grounded_lm
from grounded_lm.errors import UserError
from grounded_lm.evaluation import caption_totals
from grounded_lm.runs import Run
from grounded_lm.zoo import comparison, experiment, rows
from grounded_lm.zoo.trials import Trials
from tests import tiny
from tests.export import command


def names(*arguments):
    return [row.name for row in rows.choose(*arguments)]


def test_rows_bring_their_baselines_and_members():
    assert names(["lm_best"], []) == ["lm_best_text", "lm_best"]
    assert names(["s2vt_late_fusion_paper"], ["general_text"]) == [
        "s2vt_paper",
        "s2vt_late_fusion_paper",
    ]
    captioners = [name for name in names([], ["vectors"]) if "s2vt" in name]
    assert captioners == ["s2vt", "s2vt_glove", "s2vt_consensus"]


def test_smolvlm_is_chosen_only_on_its_own_features():
    expected = ["smolvlm_text", "smolvlm", "smolvlm_captions"]
    assert names([], [rows.SMOLVLM_FEATURES]) == expected
    assert names(["smolvlm"], [rows.SMOLVLM_FEATURES]) == expected
    assert not set(names([], [])) & set(expected)
    with pytest.raises(UserError, match="--encoder=smolvlm2-256m"):
        names(["smolvlm"], [])


def test_a_setting_goes_to_the_presets_that_use_it_and_one_must(dataset):
    settings = ["train.warmup=0.25", "train.schedule=cosine", "model.max_frames=3"]
    trials = Trials(dataset, "", {}, settings=settings)
    trials.check_settings(rows.choose(["lm_middle", "s2vt"], []))
    assert trials.config("s2vt").model.max_frames == 3
    assert trials.config("lm_middle").train.warmup == 0.25
    with pytest.raises(UserError, match="max_frames=3 would change nothing"):
        trials.check_settings(rows.choose(["lm_middle"], []))


def test_a_setting_can_be_for_one_preset_alone(dataset):
    chosen = rows.choose(["s2vt_deep_fusion"], ["general_text"])
    trials = Trials(dataset, "", {}, settings=["train.max_epochs=9", "s2vt_lm:train.max_epochs=4"])
    trials.check_settings(chosen)
    assert trials.config("s2vt_lm").train.max_epochs == 4
    assert trials.config("s2vt").train.max_epochs == 9
    for useless in ("lm_text:train.max_epochs=4", "s2vt_lm:model.max_frames=3"):
        with pytest.raises(UserError, match="would change nothing"):
            Trials(dataset, "", {}, settings=[useless]).check_settings(chosen)


def test_a_change_in_perplexity_is_paired_by_source_and_averaged_over_seeds():
    rng = np.random.default_rng(0)
    words, base = rng.integers(5, 50, 30), rng.uniform(1, 9, 30)

    def seed(gain):
        by_source = {str(n): [(base[n] - gain) * words[n], words[n]] for n in range(30)}
        return {"by_source": {comparison.PERPLEXITY: by_source}}

    found = comparison.difference([seed(0.1), seed(0.3)], [seed(0), seed(0)], comparison.PERPLEXITY)
    assert [found["value"], *found["interval"]] == pytest.approx([100 * (math.exp(-0.2) - 1)] * 3)


def test_the_interval_of_bleu_is_that_of_scoring_again_without_each_video():
    rng = np.random.default_rng(0)
    truths = {str(n): [" ".join(rng.choice(list("abc"), 9)) for _ in range(3)] for n in range(8)}
    ours, theirs = ({id: [" ".join(rng.choice(list("abc"), 7))] for id in truths} for _ in "ab")

    def seeds(guesses):
        totals = dict(zip(truths, caption_totals.bleu_totals(truths, guesses), strict=True))
        return [{"by_source": {"bleu4": totals, "cider": dict.fromkeys(truths, (0, 1))}}]

    def change(ids):
        def bleu(guesses):
            pair = ({id: texts[id] for id in ids} for texts in (truths, guesses))
            return 100 * Bleu(4).compute_score(*pair, verbose=0)[0][3]

        return bleu(ours) - bleu(theirs)

    whole = change(truths)
    variance = 7 / 8 * sum((change(truths.keys() - {id}) - whole) ** 2 for id in truths)
    found = comparison.difference(seeds(ours), seeds(theirs), "bleu4")
    assert found["value"] == pytest.approx(whole)
    assert found["interval"] == pytest.approx(stats.t.interval(0.95, 7, whole, variance**0.5))


def test_it_writes_tables_and_the_command_resumes(dataset, tmp_path):
    text, out = tiny.write_dataset(str(tmp_path / "text"), video=False), tmp_path / "zoo"
    settings = [*tiny.SIZES[1:], "train.max_steps=20", "train.ensemble=1", "search.beam_width=2"]
    flags = {"data": dataset.path, "out": out, "general_text": text.path, "seeds": 1}
    flags["meteor"] = False
    chosen = ["lm_best", "s2vt_late_fusion", "s2vt_consensus"]
    result = experiment.run_zoo(presets=chosen, extra_text=[text.path], settings=settings, **flags)
    found = {row["name"]: row for row in result["rows"]}
    assert set(found) == {"lm_best_text", "s2vt", *chosen}

    runs = [Run.open(found[name]["runs"][0]) for name in ("lm_best", "lm_best_text")]
    assert all(run.provenance["datasets"][1]["path"] == text.path for run in runs)
    own, base = (tiny.perplexities(run, dataset, "test")[1] for run in runs)
    assert found["lm_best"]["test"]["perplexity_per_word"] == pytest.approx(own, rel=1e-4)
    change = 100 * (own / base - 1)
    assert found["lm_best"]["difference"]["value"] == pytest.approx(change, abs=0.01)
    assert found["lm_best"]["video_gain"]["estimate"] == pytest.approx(-change, abs=0.01)
    best = min(runs, key=lambda run: tiny.perplexities(run, dataset, "validation")[1])
    assert result["best_on_validation"]["score"] == best.config.preset
    assert f"| {own:.1f} " in (out / "results.md").read_text()
    assert (out / "results.png").read_bytes().startswith(b"\x89PNG")

    consensus, plain = found["s2vt_consensus"], found["s2vt"]
    assert consensus["runs"] == plain["runs"]
    search = {"search.consensus": 256}
    alone = grounded_lm.evaluate(plain["runs"][0], dataset, settings=search, meteor=False)
    assert consensus["test"]["cider"] == pytest.approx(alone["cider"])
    assert consensus["difference"]["value"] == pytest.approx(
        alone["cider"] - plain["test"]["cider"]
    )
    assert set(consensus["differences"]) == {"cider", "bleu4", "perplexity_per_word"}

    kept = [*out.glob("runs/*/checkpoints/*"), *out.glob("runs/*/measures*")]
    before = {path: path.stat().st_mtime_ns for path in kept}
    arguments = [f"--set={setting}" for setting in settings]
    flags |= {"presets": ",".join(chosen), "extra_text": text.path}
    assert command.results("zoo", *arguments, **flags) == [result]
    assert json.loads((out / "results.json").read_text())["rows"] == result["rows"]
    assert before == {path: path.stat().st_mtime_ns for path in before}

    texts = {"general_text": text}
    greedy = Trials(dataset, str(out), texts, [text], settings=[*settings, "search.beam_width=1"])
    assert greedy.run(rows.ROWS["s2vt_late_fusion"], 0).config.search.beam_width == 1
