import dataclasses

import numpy as np
import pytest

from grounded_lm.errors import UserError
from grounded_lm.runs import Run
from grounded_lm.text.word_pieces import WordPieces
from grounded_lm.training import combining
from tests import tiny


def test_the_weights_match_a_fine_grid():
    probabilities = np.random.default_rng(0).uniform(0.01, 1, (2, 300)) ** [[1], [1.3]]
    grid = np.linspace(0, 1, 1001)
    likelihood = [np.log([alpha, 1 - alpha] @ probabilities).sum() for alpha in grid]
    found = combining.best_weights(np.log(probabilities))
    assert found[0] == pytest.approx(grid[np.argmax(likelihood)], abs=2e-3)


def test_a_member_that_never_helps_gets_exactly_nothing():
    assert combining.best_weights(np.log([[0.5, 0.4], [0.49, 0.39]])).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("names", "task"), [("s2vt_lm s2vt", "caption"), ("s2vt lm_late", "score")]
)
def test_a_mixture_is_an_ordinary_run(names, task, runs, dataset, tmp_path):
    members = [runs(name) for name in names.split()]
    combining.combine(members, dataset, str(tmp_path), weights=[1, 3])
    run = Run.open(str(tmp_path))
    assert (run.config.task, run.config.model.weights) == (task, (0.25, 0.75))
    assert ("caption" in run.signatures()) == (task == "caption")
    expected = tiny.perplexities(run, dataset, "validation")[0]
    assert run.progress().best_perplexity == pytest.approx(expected, rel=1e-5)
    with pytest.raises(UserError, match="holds other work"):
        combining.combine(members, dataset, str(tmp_path))


def test_members_must_agree(runs, dataset, tmp_path):
    first = runs("s2vt")
    for change, message in [
        ({"tokenizer": WordPieces(tiny.TOKENIZER.vocabulary[:-1], "wordpiece")}, "one vocabulary"),
        ({"features": dataclasses.replace(tiny.FEATURES, encoder="x", width=9)}, "6 wide.*9 wide"),
    ]:
        with pytest.raises(UserError, match=message):
            combining.combine([first, dataclasses.replace(first, **change)], dataset, str(tmp_path))


def test_a_second_combine_cannot_take_the_folder_of_one_that_is_under_way(
    runs, dataset, tmp_path, monkeypatch
):
    members = [runs("lm_text"), runs("s2vt_lm")]

    def meanwhile(log_probs):
        with pytest.raises(UserError, match=str(tmp_path)):
            combining.combine(members, dataset, str(tmp_path), weights=[1, 1])
        return np.array([0.2, 0.8])

    monkeypatch.setattr(combining, "best_weights", meanwhile)
    combining.combine(members, dataset, str(tmp_path))
    assert Run.open(str(tmp_path)).config.model.weights == (0.2, 0.8)
