import dataclasses
import re

import numpy as np
import pytest
from PIL import Image

from grounded_lm import api
from grounded_lm.errors import UserError
from grounded_lm.evaluation import report
from tests import tiny
from tests.export import exports

NASTY = '"><script>alert(1)</script>'


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("filmed"), np.random.default_rng(0)
    first, second = (Image.new("RGB", (64, 48), colour) for colour in ("red", "blue"))
    first.save(folder / "a.gif", save_all=True, append_images=[second], duration=1000)
    clips = [tiny.clip(f"c{i}", i, random) for i in range(4)]
    clips[0] = dataclasses.replace(clips[0], id=NASTY, texts=[NASTY], video=str(folder / "a.gif"))
    clips[1] = dataclasses.replace(clips[1], video=str(folder / "moved.mp4"))
    return tiny.write_clips(str(folder), {"train": [], "validation": [], "test": clips})


def check_page(path):
    page = path.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 4
    return page


def test_the_figures_of_a_language_models_page(runs, filmed, tmp_path):
    model = api.load(exports.of(runs("lm_middle")))
    baseline = api.load(runs("lm_text").path)
    for other in (None, baseline):
        report.language_model_report(str(tmp_path / "r.html"), model, other, filmed, "test")
        pairs = [
            (model.score(text, clip.frames)[0], (other or model).score(text)[0])
            for clip in filmed.clips("test")
            for text in clip.texts
        ]
        gains = np.array([own.log_prob - base.log_prob for own, base in pairs])
        page = (tmp_path / "r.html").read_text()
        assert f"<b>{np.mean(gains > 0):.0%}</b> of sentences improve" in page
        assert f"<b>{gains.sum() / sum(own.num_words + 1 for own, _ in pairs):+.3f}</b>" in page
    with pytest.raises(UserError, match="reads no video"):
        report.language_model_report(str(tmp_path / "r.html"), baseline, None, filmed, "test")


def test_pages_escape_text_and_embed_thumbnails(runs, filmed, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_sections", lambda ranked, _: {"All": ranked})
    model, path = api.load(exports.of(runs("lm_middle"))), tmp_path / "r.html"
    report.language_model_report(str(path), model, None, filmed, "test")
    check_page(path)
    captions = {clip.id: "zebra" for clip in filmed.clips("test")} | {NASTY: NASTY}
    report.captioner_report(str(path), captions, filmed, "test")
    page = check_page(path)
    assert page.index("alert(1)") < page.index("zebra")


def test_sections_show_the_best_the_middle_and_the_worst():
    sections = report._sections(range(100), "abc")
    assert [part[0] for part in sections.values()] == [0, 46, 99]
