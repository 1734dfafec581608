"""Shots, blank pictures, and the captions that follow them."""

import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from grounded_lm.errors import UserError
from grounded_lm.serving.predictor import Caption
from grounded_lm.serving.video_captions import caption_video
from grounded_lm.video import blank, encoders, extraction, windows
from grounded_lm.video.features import VideoReader
from tests.video.footage import needs_ffmpeg, shots


@pytest.fixture(scope="module")
def reader():
    return VideoReader(encoders.load("pixels").spec(1.0, max_frames=1))


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    path = tmp_path_factory.mktemp("film") / "film.mp4"
    return shots(path, [("testsrc2", 2), ("smptebars", 3), ("color", 4), ("rgbtestsrc", 2)])


def test_noise_is_blank_but_a_dim_scene_or_a_title_is_not():
    noise = np.random.default_rng(0).normal(0, 5, (224, 224, 3))
    for colour in (0, 16, 255, (20, 40, 200)):
        assert blank.is_blank(np.uint8(np.clip(noise + colour, 0, 255)))
    dim = np.zeros((224, 224, 3), np.uint8)
    dim[100:130, 50:70] = 15
    title = Image.new("RGB", (512, 512))
    ImageDraw.Draw(title).text((240, 250), "The end", "white")
    assert not blank.is_blank(dim) and not blank.is_blank(np.asarray(title))


@needs_ffmpeg
def test_each_shot_is_a_window(reader, film):
    found = windows.divide(reader, film, "scenes")
    assert found == [(0, 2, False), (2, 5, False), (5, 9, True), (9, 11, False)]
    assert windows.divide(reader, film) == [(0, 11, False)]
    assert windows.divide(reader, film, "4") == [(0, 4, False), (4, 8, False), (8, 11, False)]


@needs_ffmpeg
def test_at_a_high_frame_rate_a_cut_is_found_within_a_few_frames(reader, tmp_path):
    path = shots(tmp_path / "fast.mp4", [("smptebars", 2), ("color", 2), ("testsrc2", 2)], rate=30)
    starts = [window.start for window in windows.divide(reader, path, "scenes")]
    assert starts == pytest.approx([0, 2, 4], abs=0.11)


@needs_ffmpeg
def test_a_flash_is_no_shot_and_a_long_shot_is_divided(reader, tmp_path):
    parts = [("smptebars", 3), ("color=white", 0.4), ("rgbtestsrc", 69.6), ("color", 70)]
    found = windows.divide(reader, shots(tmp_path / "long.mp4", parts, rate=5))
    assert [window.start for window in found] == [0, *range(3, 74, 10)]
    assert found[-1] == (73, 143, True)


@pytest.mark.parametrize("choice", ["shots", "nan", "inf", -1, 0.01])
def test_a_bad_window_is_refused(choice):
    with pytest.raises(UserError, match="Give scenes, 0, or"):
        windows.parse(choice)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(0.01, 500), st.floats(0.5, 100))
def test_even_windows_cover_the_video(length, seconds):
    found = windows.evenly(0.0, length, seconds)
    assert [window.start for window in found] + [length] == [0.0] + [window.end for window in found]
    assert all(0 < window.end - window.start < 1.51 * seconds for window in found)


@needs_ffmpeg
def test_a_clip_is_blank_only_if_all_of_it_is(reader, film):
    black, black_in_the_middle = reader.read(film, [(5.0, 9.0), (3.0, 10.0)])
    assert black.blank and not black_in_the_middle.blank
    np.testing.assert_allclose(black_in_the_middle.frames, reader.features(film, 2, 5), atol=0.02)
    every_second = VideoReader(encoders.load("pixels").spec(1.0))
    assert [part.blank for part in every_second.read(film, [(5, 9), (4, 9)])] == [True, False]


@needs_ffmpeg
def test_features_are_forgotten_once_their_span_is_done(film):
    spans = [(start / 10, start / 10 + 0.2) for start in range(100)]
    request = extraction.Request(film, spans, rate=10)
    held = [len(request.features) for _ in extraction.segments(encoders.load("pixels"), request)]
    assert len(held) == 100 and max(held) <= 2


@needs_ffmpeg
def test_each_window_gets_the_caption_of_its_own_frames(reader, film):
    model = types.SimpleNamespace(
        reader=reader,
        require_captioner=lambda: None,
        caption=lambda clips: [[Caption(f"{clip.moments[0] / 1e6}", -1.0)] for clip in clips],
    )
    said = [window.captions[0].caption for window in caption_video(model, film, "scenes")]
    assert said == ["1.0", "3.5", "", "10.0"]
    for start, end, [caption] in caption_video(model, film, 0.5):
        assert float(caption.caption) == (start + end) / 2
