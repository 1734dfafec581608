import json

import pytest

from grounded_lm.errors import UserError
from tests.beam_pipelines import jobs
from tests.video.footage import ffmpeg, needs_ffmpeg

SRT = (
    "1\n00:00:01,000 --> 00:00:02,500\n<i>Salt</i> &\npepper\n\n"
    "2\n00:00:03,000 --> 00:00:04,000\n1984\n"
)
SAME_CUES = {
    "talk.srt": SRT,
    "TALK.mp4.SRT": SRT.replace("\n", "\r\n").replace(",", "."),
    "talk.en-US.vtt": "WEBVTT - a title\n\nSTYLE\n::cue { color: red }\n\nintro\n"
    "00:01.000 --> 00:02.500 align:start\n<v Ann><c.loud>Salt</c> &amp;\npepper\n\n"
    "NOTE not spoken\nat all\n\n00:02.500 --> 00:03.000\n[Music]\n\nlast\n"
    "00:03.000 --> 00:04.000\n1984\n",
    "talk.ass": "[Script Info]\nScriptType: v4.00+\n\n[Events]\n"
    "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
    "Dialogue: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\\i1}Salt{\\i0} &\\Npepper\n"
    "Comment: 0,0:00:02.00,0:00:02.50,Default,,0,0,0,,not spoken\n"
    "Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,1984\n",
    "talk.json": json.dumps(
        {
            "segments": [
                {"start": 1, "end": 2.5, "text": " Salt & pepper"},
                {"start": 3, "end": 4, "text": " 1984"},
            ]
        }
    ),
}
EXPECTED = [(1, 2.5, ["Salt & pepper"]), (3, 4, ["1984"])]
ROLLING = """WEBVTT
Kind: captions

00:00:00.000 --> 00:00:02.990 align:start position:0%
{space}
oh<00:00:01.200><c> don't</c><00:00:02.100><c> re-stir</c>

00:00:02.990 --> 00:00:03.000
oh don't re-stir
{space}

00:00:03.000 --> 00:00:03.490
oh don't re-stir
no

00:00:03.490 --> 00:00:03.500
no
{space}

00:00:03.500 --> 00:00:04.000
no
no
"""


def timed_texts(source, **settings):
    return [(row.start, row.end, row.texts) for row in jobs.read_rows(source, **settings)]


@pytest.mark.parametrize("name", SAME_CUES)
def test_every_format_gives_the_same_cues_without_markup(tmp_path, name):
    (tmp_path / "talk.mp4").touch()
    (tmp_path / "talk.info.json").write_text("{}")
    (tmp_path / name).write_bytes(SAME_CUES[name].encode())
    for source in (tmp_path, tmp_path / name, tmp_path / "talk.mp4"):
        assert timed_texts(source, keep_text_only=False) == EXPECTED


@pytest.mark.parametrize("space", [" ", ""])
def test_rolling_captions_give_each_word_once_and_keep_a_real_repeat(tmp_path, space):
    (tmp_path / "talk.vtt").write_text(ROLLING.format(space=space))
    rows = jobs.read_rows(tmp_path)
    assert [row.texts for row in rows] == [["oh don't re-stir"], ["no"], ["no"]]
    assert rows[0].word_times == [[0.0, 1.2, 2.1]]


def test_ordinary_subtitles_may_repeat_a_line(tmp_path):
    (tmp_path / "a.srt").write_text(SRT.replace("1984", "pepper\nplease"))
    assert timed_texts(tmp_path)[1][2] == ["pepper please"]


def test_pieces_get_the_frame_at_their_word_s_time_in_any_vocabulary(tmp_path):
    jobs.write_video(tmp_path / "talk.mp4", [10, 20, 30, 40])
    (tmp_path / "talk.en.vtt").write_text(ROLLING.format(space=" "))
    jobs.prepare(tmp_path, tmp_path / "pieces")
    clip = jobs.clips(tmp_path / "pieces")["talk@0.000-2.990"]
    assert jobs.levels(clip) == [10, 20, 30]
    assert clip.piece_frames == [[0] * len("oh") + [1] * len("don't") + [2] * len("restir")]
    jobs.prepare(tmp_path / "pieces", tmp_path / "words", tokenizer="word")
    assert jobs.clips(tmp_path / "words")[clip.id].piece_frames == [[0, 1, 2, 2]]


@pytest.mark.parametrize(
    "words",
    [
        [(" Add", 1.0), (" 2", 1.0), (" stock", 2.0), ("-cubes", 2.4)],
        [("Add", 1.0), ("2", None), ("stock-cubes", 2.0)],
    ],
)
def test_whisper_word_times(tmp_path, words):
    words = [{"word": word} | ({"start": time} if time else {}) for word, time in words]
    segment = {"start": 0.5, "end": 3, "text": " Add 2 stock-cubes", "words": words}
    (tmp_path / "talk.json").write_text(json.dumps({"segments": [segment]}))
    [row] = jobs.read_rows(tmp_path)
    assert (row.texts, row.word_times) == (["Add 2 stock-cubes"], [[1.0, 1.0, 2.0]])


def test_several_languages_need_a_choice(tmp_path):
    (tmp_path / "talk.en.srt").write_text(SRT)
    (tmp_path / "talk.de.srt").write_text(SRT.replace("Salt", "Salz"))
    with pytest.raises(UserError, match="has subtitles in de, en"):
        jobs.read_rows(tmp_path)
    assert timed_texts(tmp_path, language="en") == EXPECTED


def test_a_broken_timing_line_is_not_read_as_text(tmp_path):
    (tmp_path / "talk.srt").write_text(SRT.replace("03,000 -->", "03,000 ->"))
    with pytest.raises(UserError, match=r"talk\.srt, line 7: the times"):
        jobs.read_rows(tmp_path)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "srt"), ("a.mkv", "ass"), ("a.mp4", "mov_text")]
)
def test_a_subtitle_track_inside_the_video(tmp_path, name, codec):
    (tmp_path / "cues.srt").write_text(SRT)
    video = jobs.write_video(tmp_path / "plain.mp4", [0] * 4)
    ffmpeg("-i", video, "-i", tmp_path / "cues.srt", "-c:v", "copy", "-c:s", codec, tmp_path / name)
    (tmp_path / "cues.srt").unlink()
    bare, *cues = sorted(jobs.read_rows(tmp_path), key=lambda row: row.start)
    assert [(row.start, row.end, row.texts) for row in cues] == EXPECTED
    assert bare.problem.endswith("plain.mp4 has no subtitles")


def test_an_earlier_dataset_inside_the_folder_is_not_input(tmp_path):
    jobs.write_video(tmp_path / "talk.mp4", [0] * 4)
    (tmp_path / "talk.json").write_text(SAME_CUES["talk.json"])
    (tmp_path / "settings.json").write_text("// not ours")
    jobs.prepare(tmp_path, tmp_path / "data")
    assert timed_texts(tmp_path) == EXPECTED
