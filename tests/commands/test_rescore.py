import json

import numpy as np
import pytest

from grounded_lm import api
from grounded_lm.errors import UserError
from grounded_lm.evaluation import evidence, footage
from grounded_lm.formats import nbest
from grounded_lm.formats.archives import Span
from tests import tiny
from tests.export import command, exports

TEXTS = [f"a {noun} runs" for noun in tiny.NOUNS]


@pytest.fixture(scope="module")
def model(runs):
    return api.load(exports.of(runs("lm_middle")))


def test_tuning_finds_the_sentences_that_the_model_prefers(model, dataset, tmp_path):
    expected = {}
    for split in ("train", "test"):
        rows = []
        for clip in dataset.clips(split):
            best = max(model.score(TEXTS, clip.frames), key=lambda score: score.log_prob).text
            hypotheses = [{"text": t, "score": -1000.0 * n} for n, t in enumerate(TEXTS)]
            rows.append({"id": f"u-{clip.id}", "clip": clip.id, "hypotheses": hypotheses})
            rows[-1]["reference"] = best
        (tmp_path / split).write_text("\n".join(map(json.dumps, rows)))
        expected = {row["id"]: row["reference"] for row in rows}
    with open(tmp_path / "test", "a") as lists:
        lists.write('\n{"id": "lost", "hypotheses": [], "reference": "one"}')
    flags = {"model": model.name, "data": dataset.path, "nbest": tmp_path / "test"}
    [found] = command.results("rescore", tune_on=tmp_path / "train", out=tmp_path / "out", **flags)

    written = dict(line.split("\t") for line in (tmp_path / "out").read_text().splitlines())
    assert written == expected | {"lost": ""}
    wrong = sum(text != TEXTS[0] for text in expected.values())
    assert wrong and found["changed"] == wrong
    assert found["wer"] == pytest.approx(
        {"first_pass": 4 * (wrong + 1), "rescored": 4, "oracle": 4, "change": -4 * wrong}
    )
    assert (found["without_video"], found["without_hypotheses"]) == (1, 1)
    assert "already exists" in command.error("rescore", out=tmp_path / "out", **flags)


def test_segments_of_files_survive_a_bad_neighbour(model, tmp_path):
    frames = np.random.default_rng(0).normal(size=[9, tiny.WIDTH]).astype(np.float16)
    np.save(tmp_path / "film.npy", frames)
    spans = [Span("film", 1, 3), Span("absent"), Span("film", 50, 60), Span("film", 4)]
    utterances = [nbest.Utterance(f"u{i}", [("a cat", 0)], span=s) for i, s in enumerate(spans)]
    source = footage.from_files(features=str(tmp_path))
    lists = evidence.gather([model], utterances, source, "lists")
    assert [each.source for each in lists] == ["film", None, None, "film"]
    expected = [model.score("a cat", f)[0].log_prob for f in (frames[1:3], None, None, frames[4:])]
    assert [e.with_video[0].log_prob(None)[0] for e in lists] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(UserError, match="no utterance of lists has video"):
        evidence.gather([model], utterances[1:2], source, "lists")
