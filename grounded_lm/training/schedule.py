"""When to validate, what the learning rate is, and when to stop."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from grounded_lm.config import TrainConfig
from grounded_lm.runs import Progress

# Relative gains in validation perplexity below which the rate decays, and patience runs down.
SLOWING, STALLED = 0.01, 0.001


def _best(history: Sequence[Mapping[str, float]]) -> float:
    return min((row.get("validation_perplexity", math.inf) for row in history), default=math.inf)


class Schedule:
    def __init__(self, config: TrainConfig, steps_per_epoch: float) -> None:
        self.config = config
        self.last_step = config.max_steps or max(math.ceil(config.max_epochs * steps_per_epoch), 1)
        about_an_epoch = min(max(round(steps_per_epoch), 50), 2_000)
        self.validate_every = config.validate_every or about_an_epoch
        # On a large corpus, one validation to the next is too short a time to show a real gain.
        plateau_steps = config.plateau_epochs * steps_per_epoch
        self.validations_per_judgement = max(round(plateau_steps / self.validate_every), 1)

    def next_validation(self, step: int) -> int:
        return min((step // self.validate_every + 1) * self.validate_every, self.last_step)

    def finished(self, progress: Progress) -> bool:
        return progress.step >= self.last_step or progress.stale >= self.config.patience

    def rate(self, progress: Progress) -> float:
        config = self.config
        if config.schedule == "plateau":
            return config.learning_rate * progress.rate_scale
        done = min((progress.step + 0.5) / self.last_step, 1.0)
        if done <= config.warmup:
            return config.learning_rate * done / config.warmup
        decayed = (done - config.warmup) / (1 - config.warmup)
        return config.learning_rate * (1 + math.cos(math.pi * decayed)) / 2

    def judge(self, progress: Progress) -> Progress:
        """After a validation, slows the rate and runs patience down if the gain has been small."""
        count = self.validations_per_judgement
        before = _best(progress.history[:-count])
        if len(progress.history) % count or before == math.inf:
            return progress
        gain = 1 - _best(progress.history) / before
        return dataclasses.replace(
            progress,
            stale=0 if gain > STALLED else progress.stale + 1,
            rate_scale=progress.rate_scale * (1 if gain > SLOWING else self.config.plateau_decay),
        )
