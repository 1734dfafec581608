import math
import shutil

import pytest

from grounded_lm.errors import UserError
from grounded_lm.evaluation import captions, words

REFERENCES = {"a": ["a cat sits on the mat"], "b": ["two dogs run through deep snow"]}
PERFECT = {id: texts[0] for id, texts in REFERENCES.items()}


def test_metrics_match_their_definitions(capfd):
    found = captions.caption_metrics({**PERFECT, "b": "two dogs run"}, REFERENCES, meteor=False)
    assert found["bleu4"] == pytest.approx(100 * math.exp(1 - 12 / 9))
    assert found["rouge_l"] == pytest.approx(50 * (1 + 2.44 * 0.5 / (0.5 + 1.44)))
    assert found["meteor"] is None
    assert capfd.readouterr().out == ""


def test_cider_per_clip():
    found = captions.cider_per_clip({"b": "", "a": PERFECT["a"]}, REFERENCES)
    assert found == pytest.approx({"a": 1000, "b": 0})


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_case_punctuation_and_line_breaks_change_nothing():
    messy = {"a": "A cat\rsits ||| on the mat.", "b": "Two dogs,\nrun through deep snow!"}
    found = captions.caption_metrics(messy, REFERENCES)
    assert found == pytest.approx(dict.fromkeys(captions.TITLES, 100) | {"cider": 1000})


@pytest.mark.parametrize("stub", [False, True])
def test_without_a_working_java_only_meteor_is_missing(tmp_path, monkeypatch, stub):
    if stub:
        (tmp_path / "java").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = captions.caption_metrics(PERFECT, REFERENCES)
    assert [name for name, value in found.items() if value is None] == ["meteor"]


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ({**PERFECT, "c": "x"}, REFERENCES, "references lack 1 .* 'c'"),
        ({"a": "x"}, REFERENCES, "predictions lack 1 .* 'b'"),
        ({"a": "x"}, {"a": ["..."]}, "no reference has any words"),
    ],
)
def test_mismatches(predictions, references, message):
    with pytest.raises(UserError, match=message):
        captions.caption_metrics(predictions, references)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The man's T-shirt isn\u2019t 3.5 ft.", "the man 's t-shirt is n't 3.5 ft"),
        ("the man 's dog is n't here", "the man 's dog is n't here"),
        ("一只猫。 बिल्ली", "一 只 猫 बिल्ली"),
    ],
)
def test_treebank_words(text, expected):
    assert words.treebank(text) == expected


def test_segmented_chinese_keeps_its_words():
    references = {"a": ["一只 小猫 在 睡觉。"], "b": ["男孩 骑 自行车"]}
    predictions = {"a": "一只 小狗 在 睡觉", "b": "男孩 骑 自行车"}
    truths, guesses = captions.normalize(predictions, references)
    assert (truths["a"], guesses["a"]) == (["一只 小猫 在 睡觉"], ["一只 小狗 在 睡觉"])
    assert captions.caption_metrics(predictions, references, False)["bleu1"] == pytest.approx(
        600 / 7
    )
    unspaced = {id: text.replace(" ", "") for id, text in predictions.items()}
    assert captions.normalize(unspaced, references)[0]["b"] == ["男 孩 骑 自 行 车"]
