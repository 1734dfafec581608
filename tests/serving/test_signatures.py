import numpy as np
import pytest

from grounded_lm import limits
from grounded_lm.serving.status import NO_SCORE, Status
from tests import reference, tiny

FRAMES = np.random.default_rng(0).normal(size=(5, tiny.WIDTH)).astype("f4")


@pytest.fixture(scope="module")
def signatures(runs):
    return runs("lm_middle").signatures()


def test_raw_text_is_tokenized_aligned_and_scored_with_its_end(signatures, runs):
    found = signatures["score"](["A cat RUNS!"], FRAMES[None], [5])
    assert found["tokens"].numpy().tolist() == [[b"a", b"cat", b"run", b"##s", b"[EOS]"]]
    assert (int(found["num_tokens"][0]), int(found["num_words"][0])) == (5, 3)
    ids = [tiny.TOKENIZER.vocabulary.index(p) for p in ("[BOS]", "a", "cat", "run", "##s", "[EOS]")]
    # Four pieces get frames 0, 1, 3 and 4 of five, and BOS takes the first piece's.
    weights = reference.weights_of(runs("lm_middle").model)
    rows = reference.language_model(weights, "middle", ids[:-1], FRAMES[[0, 0, 1, 3, 4]])
    np.testing.assert_allclose(found["token_log_probs"][0], rows[range(5), ids[1:]], atol=1e-5)


@pytest.mark.parametrize(
    ("text", "value", "count", "status"),
    [
        ("a", 0, 6, Status.BAD_FRAME_COUNT),
        ("a", 0, -1, Status.BAD_FRAME_COUNT),
        ("a", np.nan, 5, Status.BAD_FEATURES),
        ("a", 1e30, 5, Status.BAD_FEATURES),
        (b"\xff a", 0, 5, Status.BAD_TEXT),
        ("a " * (limits.MAX_PIECES + 1), 0, 5, Status.TOO_LONG),
        ("!" * (limits.MAX_TEXT_BYTES + 1), 0, 5, Status.TOO_LONG),
    ],
    ids=lambda value: str(value)[:8],
)
def test_a_bad_row_is_marked_and_harms_no_other(text, value, count, status, signatures):
    alone = signatures["score"](["the dog plays"], FRAMES[None], [3])["log_prob"][0]
    found = signatures["score"](
        [text, "the dog plays"], np.stack([FRAMES + value, FRAMES]), [count, 3]
    )
    assert found["status"].numpy().tolist() == [status, Status.OK]
    np.testing.assert_allclose(found["log_prob"], [NO_SCORE, alone], atol=1e-5)


def test_lists_ignore_whatever_fills_their_unused_slots(signatures):
    padded = np.stack([FRAMES, FRAMES, FRAMES])
    padded[0, 2:] = np.nan
    lists = [["a cat", "", b"\xff"], ["a dog", "a dog", "a"], ["a", "a", "a"]]
    found = signatures["score_nbest"](lists, [2, 3, 4], padded, [2, 0, 5])
    first = signatures["score"](["a cat", ""], padded[1:], [2, 2])["log_prob"]
    second = signatures["score_text"](lists[1])["log_prob"]
    np.testing.assert_allclose(
        found["log_prob"], [[*first, NO_SCORE], second, [NO_SCORE] * 3], atol=1e-5
    )
    assert found["status"].numpy().tolist() == [0, 0, Status.BAD_HYPOTHESIS_COUNT]


@pytest.mark.parametrize("name", ["lm_middle", "s2vt", "lm_best"])
def test_a_request_with_nothing_to_score_does_not_fail(name, runs):
    found = runs(name).signatures()["score_nbest"]([["a"]], [0], FRAMES[None, :0], [0])
    assert found["log_prob"].numpy().tolist() == [[NO_SCORE]]
