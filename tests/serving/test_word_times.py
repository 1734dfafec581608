import pathlib
import tarfile

import numpy as np
import pytest

from grounded_lm import api
from grounded_lm.data import records, sentences
from grounded_lm.errors import UserError
from grounded_lm.serving import packing
from grounded_lm.serving.packing import Hypothesis, Row
from grounded_lm.serving.status import NO_SCORE, Status
from grounded_lm.video.sampling import Segment
from tests import reference, tiny
from tests.export import double

FRAMES = np.random.default_rng(0).normal(size=(5, tiny.WIDTH)).astype("f2")
TEXT = "A cat - RUNS!"


@pytest.fixture(scope="module")
def model(runs):
    return api.load(runs("lm_middle").path)


@pytest.fixture(scope="module")
def expected(runs):
    """TEXT with its words at frames 4, 1, 2 and 0. BOS takes the first piece's frame."""
    ids = [tiny.TOKENIZER.vocabulary.index(p) for p in ("[BOS]", "a", "cat", "run", "##s", "[EOS]")]
    weights = reference.weights_of(runs("lm_middle").model)
    frames = FRAMES[[4, 4, 1, 0, 0]].astype("f4")
    rows = reference.language_model(weights, "middle", ids[:-1], frames)
    return pytest.approx(rows[range(5), ids[1:]], abs=1e-5)


def test_each_word_is_read_with_the_frame_at_its_time(model, expected):
    timed, even = model.score([TEXT, TEXT], FRAMES, [[4.2, 1.0, 2.0, 0.9], None])
    assert timed.token_log_probs == expected
    assert even.log_prob == pytest.approx(model.score(TEXT, FRAMES)[0].log_prob, abs=1e-5)
    assert abs(even.log_prob - timed.log_prob) > 0.01
    later = Segment(FRAMES, [second * 10**6 for second in range(60, 65)])
    assert model.score(TEXT, later, [64.2, 61, 62, 60.9])[0].token_log_probs == expected


def test_a_stored_clip_is_aligned_as_in_training(model, expected):
    word_frames = [[4, 1, 2, 0]]
    aligned = sentences.align(tiny.TOKENIZER, [TEXT], word_frames, [5])
    assert aligned[1] == [[4, 1, 0, 0]]
    clip = records.Clip("id", "id", FRAMES, [TEXT], *aligned, word_frames)
    assert model.score_clips([clip], tokens=True)[0][0].token_log_probs == expected


def test_times_change_nothing_without_video(model):
    assert model.score(TEXT, None, [4, 1, 2, 0]) == model.score(TEXT)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([[1, 2]], "4 words but 2 word times"),
        ([[1, 2, 3, float("nan")]], "a list of seconds"),
        ([[200, 900, 1500, 2400]], "Give seconds from the start of the video"),
        ([["one", 2, 3, 4]], "not numbers"),
        ([1, 2, 3, 4], "1 texts need as many lists"),
    ],
)
def test_bad_times(model, times, message):
    with pytest.raises(UserError, match=message):
        model.score([TEXT], FRAMES, times)


def test_bad_word_frames_and_widths_spoil_only_their_own_rows(model, expected):
    def request(word_frames, frames=FRAMES):
        return packing.aligned_inputs([Row(0, [Hypothesis(TEXT, word_frames)], frames)])

    good = (4, 1, 2, 0)
    cases = [
        (request(good, FRAMES[:, :4]), Status.BAD_WIDTH),
        (request(good, np.tile(FRAMES, 2)), Status.BAD_WIDTH),
        (request((5, 1, 2, 0)), Status.BAD_WORD_FRAMES),
        (request((-1, 1, 2, 0)), Status.BAD_WORD_FRAMES),
        (request((1, 2, 0)), Status.BAD_WORD_FRAMES),
        (request(good) | {"num_word_frames": np.int32([[9]])}, Status.BAD_WORD_FRAMES),
        (request(good), Status.OK),
    ]
    found = model.backend.call("score_aligned", **double.merge([case[0] for case in cases]))
    assert found["status"].tolist() == [case[1] for case in cases]
    assert found["log_prob"][:-1, 0].tolist() == [NO_SCORE] * 6
    assert found["token_log_probs"][-1, 0] == expected
    assert model.backend.call("score_aligned", **cases[0][0])["status"] == [Status.BAD_WIDTH]


def test_a_version_1_export_tells_its_words_and_refuses_times(tmp_path):
    with tarfile.open(pathlib.Path(__file__).parents[1] / "stored/v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run, export = (api.load(tmp_path / "v1" / name) for name in ("lm_linear", "export"))
    frames = np.ones([2, export.features.width])
    live, stored = (each.score("the ж cats", frames)[0] for each in (run, export))
    assert stored.num_unknown == live.num_unknown == 1
    assert (stored.words, stored.token_words) == (live.words, live.token_words)
    with pytest.raises(UserError, match="Export its run again"):
        export.score("a cat", frames, [0, 1])
