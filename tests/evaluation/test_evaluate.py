import dataclasses

import numpy as np
import pytest

import grounded_lm
from grounded_lm.data import controls
from grounded_lm.errors import UserError
from grounded_lm.evaluation import summary
from grounded_lm.runs import Run, TrainingSources
from grounded_lm.text.word_pieces import WordPieces
from grounded_lm.training import combining, job
from tests import tiny

PER_WORD = "perplexity_per_word"


def write(path, train=(), validation=(), test=()):
    splits = {"train": list(train), "validation": list(validation), "test": list(test)}
    return tiny.write_clips(str(path), splits)


def as_if_trained(path, preset, dataset):
    run = tiny.write_run(str(path), preset)
    run.write(TrainingSources.of([], [dataset]))
    return Run.open(str(path))


def test_videos_that_a_run_its_baseline_or_a_member_trained_on_are_left_out(
    dataset, runs, tmp_path
):
    run = as_if_trained(tmp_path / "run", "lm_text", dataset)
    seen = [
        dataclasses.replace(c, id=f"x{c.id}", source_id=f"x{c.id}") for c in dataset.clips("train")
    ]
    new = list(dataset.clips("test"))
    again = write(tmp_path / "again", validation=seen[3:5] + new, test=seen[:3] + new)
    expected = tiny.perplexities(run, dataset, "test")

    found = grounded_lm.evaluate(run, data=again)
    assert (found["clips"], found["left_out_sources"], found["seen_sources"]) == (8, 3, 0)
    assert found[PER_WORD] == pytest.approx(expected[1], rel=1e-5)
    assert "Left out of the test split: 3 source videos" in summary.summarize(found).notes[0]
    assert grounded_lm.evaluate(runs("lm_middle"), data=again, baseline=run)["clips"] == 8

    mixture = combining.combine([runs("s2vt_lm"), run], again, str(tmp_path / "mix"), [0, 1])
    assert mixture.progress().best_perplexity == pytest.approx(expected[0], rel=1e-5)
    with pytest.raises(UserError, match=r"nothing unseen: .*mix trained on its videos"):
        grounded_lm.evaluate(mixture.path, data=write(tmp_path / "old", test=seen[:3]))


def test_a_video_that_the_users_own_splits_share_is_kept_and_named(dataset, tmp_path):
    train, test = list(dataset.clips("train"))[:4], list(dataset.clips("test"))
    test[0] = dataclasses.replace(test[0], source_id=train[0].source_id)
    shared = write(tmp_path / "data", train=train, test=test)
    run = as_if_trained(tmp_path / "run", "lm_text", shared)
    found = grounded_lm.evaluate(run, data=shared)
    assert (found["clips"], found["left_out_sources"], found["seen_sources"]) == (8, 0, 1)
    assert "1 source video in both its train and test" in summary.summarize(found).notes[0]
    on_train = summary.summarize(grounded_lm.evaluate(run, data=shared, split="train"))
    assert "4 source videos that training used" in on_train.notes[0]


def test_one_video_gives_figures_without_a_control_or_an_interval(dataset, runs, tmp_path):
    lone = write(tmp_path, test=[next(dataset.clips("test"))])
    found = grounded_lm.evaluate(runs("s2vt"), data=lone, meteor=False)
    assert found[PER_WORD] == pytest.approx(tiny.perplexities(runs("s2vt"), lone, "test")[1], 1e-5)
    assert (found["video_gain"]["low"], found["controls"]["other_clip"]["cider"]) == (None, None)
    assert "too few source videos" in summary.summarize(found).verdict
    with pytest.raises(UserError, match="no texts in its validation split"):
        grounded_lm.evaluate(runs("s2vt"), data=lone, split="validation")


def test_texts_without_video_have_no_say_in_the_verdict(dataset, runs, tmp_path):
    clips = list(dataset.clips("test"))
    mixed = write(tmp_path, test=[*clips[:2], *map(controls.blinded, clips[2:])])
    flags = {"data": mixed, "baseline": runs("lm_text")}
    whole = grounded_lm.evaluate(runs("lm_middle"), **flags)
    part = grounded_lm.evaluate(runs("lm_middle"), video_only=True, **flags)
    gain = 100 * (1 - part[PER_WORD] / part["baseline"][PER_WORD])
    assert whole["video_gain"]["estimate"] == pytest.approx(gain, abs=1e-2)
    assert (whole["video_gain"]["sources"], whole["texts"], part["texts"]) == (2, 32, 8)


def test_an_unfair_baseline_is_refused(dataset, runs):
    few_words = [*tiny.TOKENIZER.vocabulary[:-1], "zebra"]
    other = dataclasses.replace(runs("lm_text"), tokenizer=WordPieces(few_words, "wordpiece"))
    for model, baseline, message in [
        ("lm_middle", runs("s2vt"), "reads video"),
        ("lm_text", runs("lm_text"), "reads no video"),
        ("lm_middle", other, "unknown to .* which flatters it"),
    ]:
        with pytest.raises(UserError, match=message):
            grounded_lm.evaluate(runs(model), data=dataset, baseline=baseline)


def test_video_helps_if_it_shows_the_noun_and_not_if_clips_are_dealt_at_random(tmp_path):
    def train(name, preset, data):
        settings = ["train.max_steps=300", "train.validate_every=300", "train.batch_size=16"]
        return job.train(
            tiny.config(preset, *settings, "model.dropout=0"), [data], str(tmp_path / name)
        )

    true = tiny.write_dataset(str(tmp_path / "true"), sizes=(48, 7, 24))
    rng, splits = np.random.default_rng(0), {}
    for split in true.splits:
        clips = list(true.clips(split))
        donors = [clips[index] for index in rng.permutation(len(clips))]
        splits[split] = list(map(controls.with_frames_of, clips, donors))
    dealt = write(tmp_path / "dealt", **splits)

    text = train("text", "lm_text", true)
    for name, data, words in (("a", true, "helped"), ("b", dealt, "no measurable difference")):
        run = train(name, "lm_middle", data)
        for baseline, against in ((text, "baseline"), (None, "blinded")):
            gain = grounded_lm.evaluate(run, data=data, baseline=baseline)["video_gain"]
            assert (gain["verdict"], gain["against"]) == (words, against)
