import json
import math

import numpy as np
import pytest

from beam_pipelines import bulk_scoring
from grounded_lm import api
from grounded_lm.data import records, sentences
from grounded_lm.errors import UserError
from tests import tiny
from tests.export import command, exports


def test_every_text_scores_as_it_does_alone(runs, dataset, tmp_path):
    export, out = exports.of(runs("lm_middle")), tmp_path / "out"
    done = command.run("score-dataset", model=export, data=dataset.path, out=out, json=True)
    assert (done.returncode, done.stderr) == (0, "")

    model, clips = api.load(export), dataset.clips("test")
    expected = {
        (c.id, i): model.score(t, c.frames)[0] for c in clips for i, t in enumerate(c.texts)
    }
    rows = [json.loads(line) for f in out.glob("*.jsonl") for line in f.read_text().splitlines()]
    assert len(rows) == len(expected)
    assert {(row["id"], row["index"]): row["log_prob"] for row in rows} == pytest.approx(
        {key: score.log_prob for key, score in expected.items()}, abs=1e-4
    )
    nats = -sum(score.log_prob for score in expected.values())
    words = sum(len(score.text.split()) + 1 for score in expected.values())
    found = json.loads(done.stdout)["perplexity_per_word"]
    assert found == pytest.approx(math.exp(nats / words), rel=1e-4)

    with pytest.raises(UserError, match="already holds scores"):
        bulk_scoring.score_dataset(export, dataset.path, "test", str(out))
    (out / bulk_scoring.SUMMARY_FILE).unlink()
    with pytest.raises(UserError, match="already holds scores"):
        bulk_scoring.score_dataset(export, dataset.path, "train", str(out))
    again = bulk_scoring.score_dataset(export, dataset.path, "test", str(out))
    assert again["texts"] == len(expected)


def test_word_times_are_followed(runs, tmp_path):
    frames = np.random.default_rng(0).normal(size=[5, tiny.WIDTH]).astype("f2")
    texts, word_frames = ["a cat runs"], [[4, 0, 1]]
    aligned = sentences.align(tiny.TOKENIZER, texts, word_frames, [5])
    clips = [records.Clip("id", "id", frames, texts, *aligned, word_frames)]
    data = tiny.write_clips(str(tmp_path / "data"), {"train": [], "validation": [], "test": clips})
    export = exports.of(runs("lm_middle"))
    found = bulk_scoring.score_dataset(export, data.path, "test", str(tmp_path / "out"))
    timed, even = api.load(export).score(texts * 2, frames, [word_frames[0], None])
    assert found["log_prob"] == pytest.approx(timed.log_prob, abs=1e-4)
    assert found["log_prob"] != pytest.approx(even.log_prob, abs=1e-2)
