import dataclasses
import html
import re

import numpy as np
import pytest
from PIL import Image

import grounded_lm
from grounded_lm.errors import UserError
from grounded_lm.evaluation import report, summary, word_gains
from grounded_lm.serving.predictor import Score
from tests import tiny

NASTY = '"><script>alert(1)</script>'


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("filmed"), np.random.default_rng(0)
    first, second = (Image.new("RGB", (64, 48), colour) for colour in ("red", "blue"))
    first.save(folder / "a.gif", save_all=True, append_images=[second], duration=1000)
    clips = [tiny.clip("c0", 0, random, texts=1), tiny.clip("c1", 1, random)]
    clips[0] = dataclasses.replace(clips[0], id=NASTY, texts=[NASTY], video=str(folder / "a.gif"))
    clips[1] = dataclasses.replace(clips[1], video=str(folder / "moved.mp4"))
    clips.append(tiny.clip("c2", 2, random, video=False))
    return tiny.write_clips(str(folder), {"train": [], "validation": [], "test": clips})


def checked_page(path, result):
    """The page must keep text as text, embed its pictures, and show what the terminal shows."""
    page = path.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and str(path.parent) not in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 4
    shown = summary.summarize(result)
    cells = [c if isinstance(c, str) else f"{c:,.2f}" for row in shown.rows for c in row]
    assert [html.unescape(cell) for cell in re.findall("<td>(.*?)</td>", page)] == cells
    assert f"{result['perplexity_per_word']:,.2f}" in cells
    assert all(line in html.unescape(page) for line in (shown.verdict, *shown.notes))
    return page


@pytest.mark.parametrize("baseline", [None, "lm_text"])
def test_a_language_models_page(baseline, runs, filmed, tmp_path):
    run, path = runs("lm_middle"), tmp_path / "r.html"
    against = runs(baseline) if baseline else None
    page = checked_page(path, grounded_lm.evaluate(run, filmed, report=path, baseline=against))
    model, other = grounded_lm.load(run), grounded_lm.load(against or run)
    improved = []
    for clip in filmed.clips("test"):
        if len(clip.frames):
            pairs = zip(model.score(clip.texts, clip.frames), other.score(clip.texts), strict=True)
            improved += [own.log_prob > base.log_prob for own, base in pairs]
    assert f"<b>{np.mean(improved):.0%}</b> of sentences" in page
    with pytest.raises(UserError, match="already exists"):
        grounded_lm.evaluate(run, filmed, report=path)


def test_a_captioners_page(runs, filmed, tmp_path):
    path = tmp_path / "r.html"
    page = checked_page(path, grounded_lm.evaluate(runs("s2vt"), filmed, report=path, meteor=False))
    [[best, *_]] = grounded_lm.load(runs("s2vt")).caption([next(filmed.clips("test")).frames])
    assert f"<b>{best.caption}</b>" in page and "<th>CIDEr</th>" in page


def test_pieces_are_grouped_into_words_whatever_the_baselines_tokenizer():
    def words(baseline):
        return word_gains.Sentence(None, own, baseline).words()

    def score(tokens, log_probs, token_words, words=("it", "plays")):
        return Score("", 0, tokens, log_probs, len(words), 0, token_words, [], list(words))

    own = score(["it", "play", "##s", "[EOS]"], [-1, -2, -3, -4], [0, 1, 1, 2])
    same = score(own.tokens, [-1, -7, -2, -1], own.token_words)
    assert words(same)[1:] == [
        ("plays", 4, [("play", 5), ("s", -1)]),
        ("[end]", -3, [("[end]", -3)]),
    ]
    other = score(["It", " plays", "."], [-1, -9, -1], [0, 1, 2])
    assert words(other)[1] == ("plays", 4, [("play", 4), ("s", 4)])
    assert words(score(["x", "."], [-1, -1], [0, 1], ["x"]))[1].gain is None


def test_sections_show_the_best_the_middle_and_the_worst():
    sections = report._sections(range(100), "abc")
    assert [part[0] for part in sections.values()] == [0, 46, 99]
