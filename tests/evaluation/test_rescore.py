import dataclasses
import json

import numpy as np
import pytest

from grounded_lm import api
from grounded_lm.decoding.rescoring import Weights
from grounded_lm.errors import UserError
from grounded_lm.evaluation import evidence, footage, rescore
from grounded_lm.formats.nbest import Utterance
from grounded_lm.formats.times import Span
from tests import tiny
from tests.export import command

TEXTS = [f"a {noun} runs" for noun in tiny.NOUNS]


@pytest.fixture(scope="module")
def model(runs):
    return api.load(runs("lm_middle").path)


@pytest.fixture(scope="module")
def text_model(runs):
    return api.load(runs("lm_text").path)


def favourite(model, frames=None):
    return max(model.score(TEXTS, frames), key=lambda score: score.log_prob).text


def lists_for(model, dataset, split):
    """The first pass is no help, and the reference is what the model prefers with the video."""
    hypotheses = [(text, -1e-3 * rank) for rank, text in enumerate(TEXTS)]
    return [
        Utterance(f"u-{clip.id}", hypotheses, favourite(model, clip.frames), Span(clip.id))
        for clip in dataset.clips(split)
    ]


def test_the_command_tunes_and_finds_the_sentences_that_the_model_prefers(model, dataset, tmp_path):
    for split in ("train", "test"):
        utterances = lists_for(model, dataset, split)
        rows = []
        for each in utterances:
            hypotheses = [{"text": text, "score": score} for text, score in each.hypotheses]
            rows.append({"id": each.id, "clip": each.place.recording, "hypotheses": hypotheses})
            rows[-1]["reference"] = each.reference
        (tmp_path / split).write_text("\n".join(map(json.dumps, rows)))
    with open(tmp_path / "test", "a") as lists:
        lists.write('\n{"id": "lost", "hypotheses": [], "reference": "one"}')
    flags = {"model": model.name, "data": dataset.path, "nbest": tmp_path / "test"}
    [found] = command.results("rescore", tune_on=tmp_path / "train", out=tmp_path / "out", **flags)

    expected = {each.id: each.reference for each in utterances}
    written = dict(line.split("\t") for line in (tmp_path / "out").read_text().splitlines())
    assert written == expected | {"lost": ""}
    wrong = sum(text != TEXTS[0] for text in expected.values())
    assert wrong and found["changed"] == wrong
    assert found["wer"] == pytest.approx(
        {"first_pass": 4 * (wrong + 1), "rescored": 4, "oracle": 4, "change": -4 * wrong}
    )
    assert (found["without_video"], found["without_hypotheses"]) == (1, 1)
    assert "blinded (a weaker baseline" in rescore.for_people(found)
    assert "already exists" in command.error("rescore", out=tmp_path / "out", **flags)


def test_the_verdict_is_against_the_baseline_or_else_the_model_blinded(model, text_model, dataset):
    utterances, clips = lists_for(model, dataset, "train"), footage.from_dataset(dataset.path)
    for baseline, against in ((None, "blinded"), (text_model, "baseline")):
        found = rescore.rescore(model, utterances, clips, (), Weights((1e3,)), baseline).result
        guess = favourite(baseline or model)
        wrong = np.mean([each.reference != guess for each in utterances])
        assert found["video_gain"]["estimate"] == pytest.approx(100 * wrong / 3)
        assert (found["video_gain"]["against"], found["video_gain"]["verdict"]) == (
            against,
            "helped",
        )
    with pytest.raises(UserError, match="reads video"):
        rescore.rescore(model, utterances, clips, baseline=model)


def test_a_gain_that_any_video_would_give_is_no_measurable_difference(model, dataset):
    frames = next(
        c.frames for c in dataset.clips("train") if favourite(model, c.frames) != favourite(model)
    )
    right = favourite(model, frames)
    utterances = [
        dataclasses.replace(u, reference=right) for u in lists_for(model, dataset, "test")
    ]

    def same_for_all(_, spans):
        return (footage.Found(i, span.recording, frames) for i, span in enumerate(spans))

    gain = rescore.rescore(model, utterances, same_for_all, (), Weights((1e3,))).result[
        "video_gain"
    ]
    assert (gain["estimate"], gain["verdict"]) == (
        pytest.approx(100 / 3),
        "no measurable difference",
    )


def test_each_model_has_a_weight_with_video_and_one_without(model, text_model, dataset):
    clip = next(dataset.clips("test"))
    utterance = lists_for(model, dataset, "test")[0]
    [found] = evidence.gather([text_model, model], [utterance], footage.from_dataset(dataset.path))
    expected = np.array(utterance.scores) + 3 * 7
    for weight, scores in [
        (2 + 1, text_model.score(TEXTS)),
        (5, model.score(TEXTS, clip.frames)),
        (-3, model.score(TEXTS)),
    ]:
        expected += weight * np.array([score.log_prob for score in scores])
    assert Weights((2, 5), (1, -3), 7).totals(found) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(UserError, match="for each --model"):
        rescore.rescore([text_model, model], [utterance], weights=Weights((1,)))


@pytest.mark.parametrize("weights", [None, Weights((1,)), Weights((1,), word_floor=-3)])
@pytest.mark.parametrize("rival", ["แมวกระโดดบนโซฟา", "猫", "xqzv", "a xqzvwkjhg", "кот спит"])
def test_nonsense_and_other_scripts_do_not_win(weights, rival, text_model):
    right = "a cat jumps on the couch"
    utterances = [Utterance("u", [(rival, 0.0), (right, 0.0)])]
    [found] = evidence.gather([text_model], utterances)
    assert (weights or Weights((1,), (), 0, -10)).choose(found) == 1


def test_tuning_counts_characters_where_a_script_has_no_spaces(text_model):
    # Each hypothesis is one wrong word, but the one with the shorter text is nearly right.
    thai = [Utterance("u", [("หมาวิ่งเล่นอยู่ในสวนหลังบ้าน", 0.0), ("แมวกินปู", -0.1)], "แมวกินปลา")]
    found = rescore.rescore(text_model, thai, development=thai)
    assert (found.transcripts, found.result["tuned_for"]) == (["แมวกินปู"], "cer")
    assert found.result["cer"]["rescored"] == pytest.approx(100 * 2 / 9)


def test_without_a_model_the_first_pass_stands():
    utterances = [Utterance("u", [("a bat", 0.0), ("a cat", -1.0)], "a cat")]
    found = rescore.rescore([], utterances, footage.from_paths(), utterances)
    assert (found.transcripts, found.result["wer"]["rescored"]) == (["a bat"], 50)
    assert "--lm_weight=0 " in rescore.for_people(found.result)


def test_segments_of_files_survive_a_bad_neighbour(model, tmp_path):
    frames = np.random.default_rng(0).normal(size=[9, tiny.WIDTH]).astype(np.float16)
    np.save(tmp_path / "film.npy", frames)
    spans = [Span("film", 4), Span("absent"), Span("film", 50, 60), Span("film", 1, 3)]
    utterances = [Utterance(f"u{i}", [("a cat", 0)], span=s) for i, s in enumerate(spans)]
    source = footage.from_files(features=str(tmp_path))
    lists = evidence.gather([model], utterances, source, "lists")
    assert [each.source for each in lists] == ["film", None, None, "film"]
    expected = [model.score("a cat", f)[0].log_prob for f in (frames[4:], None, None, frames[1:3])]
    assert [e.with_video[0].log_prob(None)[0] for e in lists] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(UserError, match="no utterance of lists has video"):
        evidence.gather([model], utterances[1:2], source, "lists")


def test_word_times_count_from_the_start_of_the_recording_and_need_the_whole_list(model, tmp_path):
    frames = np.random.default_rng(0).normal(size=[9, tiny.WIDTH]).astype(np.float16)
    np.save(tmp_path / "film.npy", frames)
    times = {"a cat runs": [7.0, 7.2, 8.1], "a dog": [3.0, 3.5]}
    timed = Utterance("u", [(text, 0.0) for text in times], None, Span("film", 3), times)
    partly = dataclasses.replace(timed, word_times={"a dog": times["a dog"]})
    lists = evidence.gather([model], [timed, partly], footage.from_files(features=str(tmp_path)))

    aligned = model.score(list(times), frames[3:], [np.subtract(t, 3) for t in times.values()])
    even = model.score(list(times), frames[3:])
    assert abs(aligned[0].log_prob - even[0].log_prob) > 0.01
    for found, scores in zip(lists, (aligned, even), strict=True):
        expected = [score.log_prob for score in scores]
        assert found.with_video[0].log_prob(None) == pytest.approx(expected, abs=1e-4)


def test_paths_need_no_picture_and_a_list_without_a_choice_shares_its_recordings_video(
    model, tmp_path
):
    path = str(tmp_path / "film.npy")
    np.save(path, np.ones([9, tiny.WIDTH]))
    choice = [("a cat", 0), ("a dog", -1)]
    late, early = (Utterance("u", choice, span=Span(path, start)) for start in (50, 1))
    settled = Utterance("v", choice[:1], span=Span(path, 2))
    assert evidence.gather([model], [late], footage.from_paths())[0].source is None
    lists = evidence.gather([model], [settled, early], footage.from_paths())
    assert [(len(each.first_pass), each.source) for each in lists] == [(1, path), (2, path)]
