import json

import numpy as np
import pysubs2
import pytest

from grounded_lm import api
from tests import tiny
from tests.export import command, double, exports
from tests.models.smolvlm import tiny_weights
from tests.video.footage import needs_ffmpeg, shots

FRAMES = np.random.default_rng(0).normal(0, 3, size=[64, tiny.WIDTH]).astype(np.float16)


@pytest.fixture(scope="module")
def url(runs):
    with double.serve(exports.of(runs("mixture"))) as address:
        yield address


def test_a_folder_with_a_short_a_long_and_a_broken_video(url, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/broken.npy").write_text("no")
    np.save(tmp_path / "in/short.npy", FRAMES[:3])
    np.save(tmp_path / "in/sub/long.npy", FRAMES)
    flags = {"model": url, "subtitles": tmp_path / "out", "subtitle_format": "vtt"}
    done = command.run("caption", tmp_path / "in", json=True, nbest=2, **flags)
    assert done.returncode == 1 and "broken.npy" in done.stderr and "1 of 3" in done.stderr

    found = [json.loads(line) for line in done.stdout.splitlines()]
    spans = [(0, 3), *((n, n + 10) for n in range(0, 50, 10)), (50, 64)]
    expected = api.load(url).caption(FRAMES[start:end] for start, end in spans)
    assert [(row["start"], row["end"]) for row in found] == spans
    assert [[c["caption"] for c in row["nbest"]] for row in found] == [
        [c.caption for c in captions[:2]] for captions in expected
    ]
    cues = pysubs2.load(tmp_path / "out/sub/long.vtt")
    assert [(cue.end / 1000, cue.text) for cue in cues] == [
        (row["end"], row["caption"]) for row in found[1:]
    ]
    assert "already exists" in command.error("caption", tmp_path / "in", **flags)


def test_one_file_prints_one_sentence(url, tmp_path):
    np.save(tmp_path / "a.npy", FRAMES)
    done = command.run("caption", tmp_path / "a.npy", model=url, window=0)
    assert done.stdout == api.load(url).caption([FRAMES])[0][0].caption + "\n"
    assert "are fixed" in command.error("caption", tmp_path / "a.npy", model=url, beam_width=2)


@needs_ffmpeg
def test_subtitles_get_a_cue_for_each_shot_that_shows_something(tmp_path):
    model = tiny_weights.write(tmp_path / "model")
    film = shots(tmp_path / "film.mp4", [("testsrc2", 2), ("color", 3), ("smptebars", 2)])
    found = command.results("caption", film, model=model, subtitles=tmp_path / "film.srt")
    assert [(row["start"], row["end"]) for row in found] == [(0, 2), (2, 5), (5, 7)]
    assert [bool(row["caption"]) for row in found] == [True, False, True]
    cues = pysubs2.load(tmp_path / "film.srt")
    assert (cues[0].start, cues[-1].end) == (0, 7000)
    assert not any(cue.start < 5000 and cue.end > 2000 for cue in cues)
