import dataclasses
import math

import pytest

from grounded_lm import presets
from grounded_lm.config import TrainConfig
from grounded_lm.runs import Progress
from grounded_lm.training.schedule import Schedule


def follow(schedule, perplexity_at):
    progress = Progress()
    while not schedule.finished(progress):
        step = schedule.next_validation(progress.step)
        row = {"step": step, "validation_perplexity": perplexity_at(step)}
        progress = dataclasses.replace(progress, step=step, history=[*progress.history, row])
        progress = schedule.judge(progress)
    return progress


@pytest.mark.parametrize("name", ["lm_middle_paper", "s2vt_paper"])
def test_the_papers_job_is_judged_by_the_epoch(name):
    """A power law gains well under 1% between validations long before it stops improving."""
    config, epoch = dataclasses.replace(presets.get(name).train, max_epochs=4), 250_000
    end = follow(Schedule(config, epoch), lambda step: 500 * step**-0.1)
    assert (end.step, end.rate_scale) == (4 * epoch, 1.0)
    hasty = follow(
        Schedule(dataclasses.replace(config, plateau_epochs=0), epoch), lambda s: s**-0.1
    )
    assert hasty.step < epoch


def test_a_plateau_halves_the_rate_and_then_stops():
    perplexities = {50: 10.0, 100: 8.0, 150: 7.95, 200: 8.2, 250: 7.949}
    end = follow(Schedule(TrainConfig(patience=2, max_steps=999), 50), perplexities.get)
    assert (end.step, end.rate_scale) == (250, 0.125)


def test_the_cosine_warms_up_and_falls_to_nothing():
    config = TrainConfig(schedule="cosine", warmup=0.2, learning_rate=2.0, max_steps=1000)
    rates = [Schedule(config, 10).rate(Progress(step=s)) for s in (0, 100, 200, 400, 999)]
    assert rates == pytest.approx([0, 1, 2, 1 + math.cos(math.pi / 4), 0], abs=0.01)
