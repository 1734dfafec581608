import json

import hypothesis
import pysubs2
import pytest
from hypothesis import strategies as st

from grounded_lm.formats import subtitle_output


def written(cues, format="srt"):
    content = "\n".join(subtitle_output.lines(cues, format))
    return pysubs2.SSAFile.from_string(content, format_=format).events


def shown(text):
    return [cue.text.split("\\N") for cue in written([(0, 10, text)])]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_markup_and_control_characters_stay_text(format):
    nasty = "<b>a</b> {\\an8}\x1b\u202e\n\n2\n00:00:01,000 --> 00:00:02,000"
    content = "\n".join(subtitle_output.lines([(0, 1, " "), (59.9996, 3725.5, nasty)], format))
    cue = pysubs2.SSAFile.from_string(content).events[0]
    assert (cue.start, cue.end) == (60_000, 3_725_500)
    assert content.count("-->") == 1
    assert not set(content) & set("<\x1b\u202e")


def test_two_lines_are_balanced_and_break_after_a_clause():
    assert shown("one two three four five six seven eight nine ten") == [
        ["one two three four five", "six seven eight nine ten"]
    ]
    assert shown("When it is warm, we add the flour and the eggs.") == [
        ["When it is warm,", "we add the flour and the eggs."]
    ]


def test_a_long_text_shares_its_time():
    first, second = written([(10, 20, " ".join(["word"] * 24))])
    assert (first.start, first.end, second.start, second.end) == (10_000, 15_000, 15_000, 20_000)


def test_a_script_without_spaces_keeps_latin_words_and_closing_marks_in_place():
    lines = [line for cue in shown("请把USB插到「电脑」上。" * 15) for line in cue]
    assert len(lines) > 4
    assert sum(line.count("USB") for line in lines) == 15
    assert not any(line[0] in "。」" or line[-1] == "「" for line in lines)


def test_json_holds_the_same_cues():
    content = "\n".join(subtitle_output.lines([(1, 2.5, "a <b>"), (3, 4, "")], "json"))
    assert json.loads(content) == {"segments": [{"start": 1, "end": 2.5, "text": "a <b>"}]}


PIECES = ["a", "word ", " ", ", ", "x" * 41, "猫", "。", "「", "เก้า", "\u0301" * 30, "é", "\n"]


@hypothesis.settings(derandomize=True, deadline=None, max_examples=150)
@hypothesis.given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join))
def test_any_text_fits_and_loses_nothing(text):
    cues = shown(text)
    assert all(len(cue) <= 2 for cue in cues)
    lines = [line for cue in cues for line in cue]
    assert all(0 < len(line) <= 42 for line in lines)
    assert "".join(lines).replace(" ", "") == "".join(text.split())
