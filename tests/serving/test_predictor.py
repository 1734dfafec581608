import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from grounded_lm import api, config
from grounded_lm.errors import UserError
from grounded_lm.serving import backends, packing, predictor
from grounded_lm.video.sampling import Segment
from tests import tiny

FRAMES = np.random.default_rng(0).normal(size=[6, tiny.WIDTH]).astype(np.float32)
TEXTS = st.lists(st.sampled_from(["a", "cat", "plays", "Zebra!"]), max_size=5).map(" ".join)


@pytest.fixture(scope="module")
def model(runs):
    return predictor.Predictor.from_run(runs("lm_middle"))


@hypothesis.settings(max_examples=20, derandomize=True, deadline=None)
@hypothesis.given(st.lists(st.tuples(st.lists(TEXTS, max_size=8), st.integers(0, 6)), max_size=5))
def test_however_requests_are_cut_each_text_scores_as_it_does_alone(model, jobs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "_budget", packing.Budget(rows=3, characters=60))
        found = model.score_nbest((j[0] for j in jobs), (FRAMES[: j[1]] for j in jobs), tokens=True)
    for (texts, count), scores in zip(jobs, found, strict=True):
        for text, score in zip(texts, scores, strict=True):
            alone = model.backend.call(
                "score", text=[text], frames=FRAMES[None], num_frames=np.int32([count])
            )
            assert (score.text, score.num_words) == (text, len(text.split()))
            assert backends.strings(score.tokens).tolist() == alone["tokens"][0].tolist()
            assert score.token_log_probs == pytest.approx(alone["token_log_probs"][0], abs=1e-4)
            assert score.log_prob == pytest.approx(alone["log_prob"][0], abs=1e-4)


def test_many_texts_share_their_frames_and_a_long_one_pads_few(model, monkeypatch):
    sent, call = [], model.backend.call

    def spy(name, **inputs):
        sent.append(inputs["hypotheses"])
        return call(name, **inputs)

    monkeypatch.setattr(model.backend, "call", spy)
    texts = [f"a cat {n}" for n in range(2500)] + ["a cat " * 600]
    assert [score.text for score in model.score(texts, FRAMES)] == texts
    assert sum(map(len, sent)) <= 5
    assert all(a.size * max(map(len, a.flat)) <= packing.MAX_CHARACTERS for a in sent)


@pytest.mark.parametrize(
    ("texts", "video", "message"),
    [
        (["fine", "z " * 3000], None, "'z z .* 2,048 pieces"),
        (["z" * 10**7], None, "10,000 bytes"),
        (["fine"], FRAMES[:, :2], r"\[frames, 6\], not \[6, 2\]"),
        (["fine"], FRAMES * np.inf, "infinity"),
        (["fine"], np.zeros([5000, tiny.WIDTH]), "5,000 frames"),
    ],
)
def test_bad_input(model, texts, video, message):
    with pytest.raises(UserError, match=message):
        model.score(texts, video)


def test_a_language_model_does_not_caption(model):
    with pytest.raises(UserError, match="cannot write them"):
        model.caption([FRAMES])


def test_captions_come_best_first_and_as_many_as_the_beam_is_wide(runs):
    plain = predictor.Predictor.from_run(runs("s2vt"), config.SearchConfig(3, max_length=6))
    found = plain.caption([FRAMES, FRAMES[:1]])
    for captions in found:
        values = [caption.log_prob for caption in captions]
        assert len(values) == 3 and values == sorted(values, reverse=True)
    assert found[0] != found[1]
    assert len(api.load(runs("s2vt").path, beam_width=2).caption([FRAMES])[0]) == 2
    with pytest.raises(UserError, match="beam_width"):
        api.load(runs("s2vt").path, beam_width=0)


def test_a_blank_picture_gets_an_empty_caption_in_its_place(runs):
    model, blank = api.load(runs("s2vt").path), Segment(FRAMES, range(6), blank=True)
    found = model.caption(iter([blank, FRAMES, blank]))
    empty = [predictor.Caption("", 0.0)]
    assert found == [empty, model.caption([FRAMES])[0], empty]
    assert model.caption(blank) == [empty]


def test_only_the_frames_that_a_model_reads_are_sent(runs):
    model = api.load(runs("s2vt").path)
    whole = model.backend.call("score", text=["a cat"], frames=FRAMES[None], num_frames=[6])
    assert len(model._frames_to_send(FRAMES)) == 4
    assert model.score("a cat", FRAMES)[0].log_prob == pytest.approx(whole["log_prob"][0], abs=1e-5)


def test_a_large_model_gets_smaller_requests():
    clips = [np.zeros([1, 8])] * 40
    sizes = {
        parameters: [len(r) for r in packing.Budget.for_model(parameters).caption_requests(clips)]
        for parameters in (0, 2**26, 10**12)
    }
    assert sizes == {0: [32, 8], 2**26: [16, 16, 8], 10**12: [1] * 40}


def test_a_score_tells_its_words_and_unknown_tokens(model):
    score, empty = model.score(["The zebra is playing!", ""], FRAMES)
    assert score.words == ["the", "[UNK]", "is", "playing"]
    assert score.token_words == [0, 1, 2, 3, 3, 4]
    assert score.token_unknown == [False, True, False, False, False, False]
    assert [score.tokens[part] for part in score.word_slices()[3:]] == [
        ["play", "##ing"],
        ["[EOS]"],
    ]
    assert (empty.words, empty.word_slices()) == ([], [slice(0, 1)])
    assert model.score_nbest([["zebra a zebra"]], [None])[0][0].num_unknown == 2
