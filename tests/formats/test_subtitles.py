import json
import os

import pytest

from grounded_lm.errors import UserError
from grounded_lm.formats import subtitles
from grounded_lm.formats.rows import timed_words
from tests.beam_pipelines import jobs
from tests.formats.reading import read_rows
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
    "talk.eng.vtt": "WEBVTT\n\n00:01.000\t-->\t00:02.500\n<ruby>Salt<rt.a>x</ruby> &amp; "
    "<ruby>pepper<rt>y</rt></ruby>\n\n00:03.000 --> 00:04.000\n1984",
    "talk.sbv": "0:00:01.000,0:00:02.500\nSalt &\npepper\n\n0:00:03.000,0:00:04.000\n1984\n",
    "talk.txt": SRT,
    "talk.ttml": '<tt xmlns="http://www.w3.org/ns/ttml"><body><div><p begin="1s" dur="1.5s">Salt '
    '&amp;<br/>pepper</p><p begin="00:00:03.000" end="00:00:04.000">1984</p></div></body></tt>',
    "talk.tsv": "start\tend\ttext\n1000\t2500\tSalt & pepper\n3000\t4000\t1984\n",
    "talk.csv": "speaker,start,end,text\nA,1,2.5,Salt & pepper\nB,3,4,1984\n",
    "talk.en.json": '[{"start": 1, "duration": 1.5, "text": "Salt & pepper"},'
    '{"start": 3, "duration": 1, "text": "1984"}]',
    "talk.wav.json": json.dumps(
        {
            "transcription": [
                {"offsets": {"from": 1000, "to": 2500}, "text": " Salt & pepper"},
                {"offsets": {"from": 3000, "to": 4000}, "text": " 1984"},
            ]
        }
    ),
    "talk.mp4.json": json.dumps(
        {
            "text": "",
            "chunks": [
                {"timestamp": [1, 2.5], "text": " Salt & pepper"},
                {"timestamp": [3, 4], "text": "1984"},
            ],
        }
    ),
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
    return [(row.start, row.end, row.texts) for row in read_rows(source, **settings)]


@pytest.mark.parametrize("name", SAME_CUES)
def test_every_format_gives_the_same_cues_without_markup(tmp_path, name):
    (tmp_path / "talk.mp4").touch()
    (tmp_path / "talk.info.json").write_text("{}")
    (tmp_path / name).write_bytes(SAME_CUES[name].encode())
    for source in (tmp_path, tmp_path / name, tmp_path / "talk.mp4"):
        assert timed_texts(source) == EXPECTED


@pytest.mark.parametrize("space", [" ", ""])
def test_rolling_captions_give_each_word_once_and_keep_a_real_repeat(tmp_path, space):
    (tmp_path / "talk.vtt").write_text(ROLLING.format(space=space))
    rows = read_rows(tmp_path)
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
    [row] = read_rows(tmp_path)
    assert (row.texts, row.word_times) == (["Add 2 stock-cubes"], [[1.0, 1.0, 2.0]])


def test_several_languages_need_a_choice(tmp_path):
    (tmp_path / "talk.en.srt").write_text(SRT)
    (tmp_path / "talk.de.srt").write_text(SRT.replace("Salt", "Salz"))
    with pytest.raises(UserError, match="has subtitles in de, en"):
        read_rows(tmp_path)
    assert timed_texts(tmp_path, language="en") == EXPECTED


def test_an_arrow_between_numbers_may_be_speech(tmp_path):
    (tmp_path / "talk.srt").write_text(srt("3.5 -> 4"))
    assert timed_texts(tmp_path) == [(1, 2, ["3.5 -> 4"])]


@pytest.mark.parametrize("arrow", ["->", "\u2014>", "→", "-"])
def test_a_broken_timing_line_is_not_read_as_text(tmp_path, arrow):
    (tmp_path / "talk.srt").write_text(SRT.replace("03,000 -->", f"03,000 {arrow}"))
    with pytest.raises(UserError, match=r"talk\.srt, line 7: the times"):
        read_rows(tmp_path)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "srt"), ("a.mkv", "ass"), ("a.mp4", "mov_text")]
)
def test_a_subtitle_track_inside_the_video(tmp_path, name, codec):
    (tmp_path / "cues.srt").write_text(SRT)
    video = jobs.write_video(tmp_path / "plain.mp4", [0] * 4)
    ffmpeg("-i", video, "-i", tmp_path / "cues.srt", "-c:v", "copy", "-c:s", codec, tmp_path / name)
    (tmp_path / "cues.srt").unlink()
    bare, *cues = sorted(read_rows(tmp_path), key=lambda row: row.start)
    assert [(row.start, row.end, row.texts) for row in cues] == EXPECTED
    assert bare.problem.endswith("plain.mp4 has no subtitles")


def test_an_earlier_dataset_inside_the_folder_is_not_input(tmp_path):
    jobs.write_video(tmp_path / "talk.mp4", [0] * 4)
    (tmp_path / "talk.json").write_text(SAME_CUES["talk.json"])
    (tmp_path / "settings.json").write_text("// not ours")
    jobs.prepare(tmp_path, tmp_path / "data")
    assert timed_texts(tmp_path) == EXPECTED


def srt(*texts):
    """One cue a second, without pauses."""
    cues = [
        f"{n}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{t}\n" for n, t in enumerate(texts, 1)
    ]
    return "\n".join(cues)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["<b>Mind</b> it", "Mind it", "Mind <b>it</b>", "Go"], [(1, 4, "Mind it"), (4, 5, "Go")]),
        (["<u>no</u> no", "no <u>no</u>"] * 2, [(1, 3, "no no"), (3, 5, "no no")]),
        (["{\\c&HFF&}Mind{\\r} it", "Mind {\\c&HFF&}it"], [(1, 3, "Mind it")]),
        (["<mark>Mind</mark> it", "Mind <mark>it</mark>"], [(1, 3, "Mind it")]),
        (["Mind", "Mind the", "Mind the gap"], [(1, 4, "Mind the gap")]),
        (["Go on", "<i>Go on</i>"], [(1, 2, "Go on"), (2, 3, "Go on")]),
        (["a\nb\nc", "b\nc\nd", "c\nd\ne"], [(1, 2, "a b c"), (2, 3, "d"), (3, 4, "e")]),
    ],
)
def test_animation_is_not_speech(tmp_path, texts, expected):
    (tmp_path / "a.srt").write_text(srt(*texts))
    assert timed_texts(tmp_path) == [(start, end, [text]) for start, end, text in expected]


@pytest.mark.parametrize("ending", ["\n", ""])
def test_joined_hls_segments_follow_their_clocks(tmp_path, ending):
    part = "WEBVTT\nX-TIMESTAMP-MAP=MPEGTS:{},LOCAL:00:00:00.000\n\n00:01.000 --> 00:02.000\n{}"
    part += ending
    (tmp_path / "a.vtt").write_text(part.format(900000, "one") + part.format(1440000, "two") * 2)
    assert timed_texts(tmp_path) == [(1, 2, ["one"]), (7, 8, ["two"])]


def test_karaoke_gives_the_line_and_not_its_syllables(tmp_path):
    header = SAME_CUES["talk.ass"].split("Dialogue")[0]
    (tmp_path / "a.ass").write_text(
        header + "Comment: 0,0:00:01.00,0:00:03.00,Default,,0,0,0,karaoke,{\\k9}sun{\\k9}rise\n"
        "Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,fx,{\\pos(1,2)}sun\n"
    )
    assert timed_texts(tmp_path) == [(1, 3, ["sunrise"])]


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("TVを見る", ["T", "V", "を", "見", "る"], {"TV": 0, "を": 2, "見": 3, "る": 4}),
        ("今天 下雨了。", ["今天", " 下雨", "了", "。"], {"今天": 0, "下雨": 1, "了。": 2}),
        ("[Music] Add flour", ["[Music]", " Add", " flower"], {"Add": 1, "flour": 2}),
    ],
)
def test_words_are_timed_in_the_segment_s_own_text(tmp_path, text, words, expected):
    words = [{"word": word, "start": time} for time, word in enumerate(words)]
    segment = {"start": 0, "end": 9, "text": text, "words": words}
    (tmp_path / "a.json").write_text(json.dumps({"segments": [segment]}))
    [cue] = subtitles.cues_for(str(tmp_path / "a.mp4"))
    assert cue.text == text.removeprefix("[Music] ")
    assert (
        dict(zip(timed_words(cue.text, cue.word_offsets), cue.word_times, strict=True)) == expected
    )


@pytest.mark.parametrize(
    ("right", "wrong", "settings"),
    [
        ("talk.en.srt", "talk.en.forced.srt", {}),
        ("talk.en.srt", "talk.en-forced.srt", {}),
        ("talk.en.srt", "talk.de.forced.srt", {}),
        ("talk.en.srt", "talk.en.sdh.srt", {}),
        ("talk.srt", "talk.de.srt", {}),
        ("talk.srt", "talk.json", {}),
        ("talk.ger.srt", "talk.srt", {"language": "de"}),
        ("talk.pt-BR.srt", "talk.pt-PT.srt", {"language": "pt-BR"}),
        ("talk.srt", "talk.vtt", {"format": "srt"}),
    ],
)
def test_choosing_among_files(tmp_path, right, wrong, settings):
    (tmp_path / "talk.mp4").touch()
    (tmp_path / wrong).write_text(SAME_CUES["talk.json"] if "json" in wrong else srt("wrong"))
    (tmp_path / right).write_text(srt("right"))
    assert timed_texts(tmp_path, **settings) == [(1, 2, ["right"])]


def test_a_correction_beats_the_recogniser_s_json_and_a_translation_does_not(tmp_path):
    segments = [{"start": 1, "end": 2, "text": "now add the flower"}]
    (tmp_path / "talk.json").write_text(json.dumps({"segments": segments}))
    (tmp_path / "talk.de.srt").write_text(srt("jetzt das Mehl dazu"))
    assert timed_texts(tmp_path) == [(1, 2, ["now add the flower"])]
    (tmp_path / "talk.en.srt").write_text(srt("Now add the flour."))
    assert timed_texts(tmp_path) == [(1, 2, ["Now add the flour."])]


def test_files_that_differ_need_a_choice_and_those_that_agree_do_not(tmp_path):
    (tmp_path / "talk.srt").write_text(srt("right"))
    (tmp_path / "talk.json").write_text(SAME_CUES["talk.json"])
    os.utime(tmp_path / "talk.srt", (0, 0))
    with pytest.raises(UserError, match=r"subtitles that differ: .*--format=srt"):
        read_rows(tmp_path)
    (tmp_path / "talk.srt").write_text(SRT)
    assert timed_texts(tmp_path) == EXPECTED


def test_names_pair_however_their_accents_are_composed(tmp_path):
    (tmp_path / "cre\u0300me.mp4").touch()
    (tmp_path / "cr\u00e8me.srt").write_text(srt("whip it"))
    [row] = read_rows(tmp_path)
    assert (row.media, row.problem) == (str(tmp_path / "cre\u0300me.mp4"), "")


def test_a_format_that_is_not_read_is_named(tmp_path):
    (tmp_path / "talk.lrc").write_text("[00:01.00]hello\n")
    with pytest.raises(UserError, match="LRC subtitles"):
        read_rows(tmp_path / "talk.lrc")


def test_true_subtitles_are_found_in_another_folder(tmp_path):
    for dish in ("soup", "bread"):
        (tmp_path / dish).mkdir()
        (tmp_path / dish / "intro.en.srt").write_text(srt(dish))
    assert subtitles.cues_for("/videos/soup/intro.mp4", str(tmp_path))[0].text == "soup"
    assert subtitles.cues_for("/videos/outro.mp4", str(tmp_path)) is None
