import numpy as np
import pytest

from grounded_lm import api
from tests import tiny
from tests.export import command, double, exports

FRAMES = np.random.default_rng(0).normal(size=[5, tiny.WIDTH]).astype(np.float16)


@pytest.fixture(scope="module")
def url(runs):
    with double.serve(exports.of(runs("lm_middle"))) as address:
        yield address


def test_a_run_shows_the_gain_of_each_piece_and_nothing_else(runs, url, tmp_path):
    np.save(tmp_path / "clip.npy", FRAMES)
    done = command.run(
        "score", "A cat plays", model=runs("lm_middle").path, video=tmp_path / "clip.npy", start=2
    )
    assert done.stderr == ""
    header, *_, gains = (line.split() for line in done.stdout.splitlines())
    assert header == ["a", "cat", "play", "##s", "[EOS]", "total"]
    seen, blind = (api.load(url).score("a cat plays", clip)[0] for clip in (FRAMES[2:], None))
    assert float(gains[-1]) == pytest.approx(seen.log_prob - blind.log_prob, abs=0.006)


def test_sentences_from_a_file_keep_their_order_and_a_bad_one_is_located(url, tmp_path):
    texts = [f"the dog {n % 7}" for n in range(30)]
    (tmp_path / "s.txt").write_text("\n\n".join(texts))
    found = command.results("score", model=url, sentences=tmp_path / "s.txt")
    assert found == [vars(score) for score in api.load(url).score(texts)]
    (tmp_path / "s.txt").write_text("fine\n\n" + "z " * 3000)
    assert "s.txt, line 3" in command.error("score", model=url, sentences=tmp_path / "s.txt")
    assert "gone.mp4 does not exist" in command.error("score", "a", model=url, video="gone.mp4")


def test_word_times_count_from_the_start_of_the_video(url, tmp_path):
    np.save(tmp_path / "clip.npy", FRAMES)
    flags = {"model": url, "video": tmp_path / "clip.npy", "start": 2}
    [found] = command.results("score", "a cat plays", word_times="4,4.5,2", **flags)
    [timed] = api.load(url).score("a cat plays", FRAMES[2:], [2, 2, 0])
    assert found == vars(timed) != vars(api.load(url).score("a cat plays", FRAMES[2:])[0])
    assert "sentence 1: 'a cat' " in command.error("score", "a cat", word_times="3", **flags)


def test_escape_sequences_do_not_reach_the_terminal(url):
    done = command.run("score", "a \x1b[2J cat\x07", model=url, pieces=False)
    assert done.stdout.endswith("a \\x1b[2J cat\\x07\n")
