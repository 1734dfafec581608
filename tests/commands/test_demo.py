import json

import pytest

from tests.export import command


@pytest.mark.slow
def test_the_demo_shows_that_video_helps(tmp_path):
    out = tmp_path / "demo"
    done = command.run("demo", out=out, clips=120, steps=150, json=True)
    result = json.loads(done.stdout)
    grounded, key = result["lm_middle"], "perplexity_per_word"
    assert grounded[key] < min(
        result["lm_text"][key], *(c[key] for c in grounded["controls"].values())
    )
    assert result["s2vt"]["cider"] > result["s2vt"]["controls"]["other_clip"]["cider"]
    assert result["scores"][0]["log_prob"] > result["scores"][1]["log_prob"]
    assert len(result["caption"].split()) > 3
    assert (out / "report/lm_middle.html").stat().st_size > 1000
    assert not [word for word in ("WARNING", "I0000", "E0000", "Traceback") if word in done.stderr]


def test_the_demo_leaves_other_work_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds other work" in command.error("demo", out=tmp_path)
