"""Whether video helped, hurt or made no measurable difference. Every command asks here."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from grounded_lm.errors import UserError
from grounded_lm.evaluation import intervals
from grounded_lm.serving.predictor import Predictor

HELPED = "helped"
HURT = "hurt"
NO_DIFFERENCE = "no measurable difference"
TOO_FEW = "too few source videos"

_OPENINGS = {
    HELPED: "Video helped",
    HURT: "Video hurt",
    NO_DIFFERENCE: "Video made no measurable difference",
    TOO_FEW: "No verdict on video",
}
_OPPONENTS = {
    "baseline": "the text-only baseline",
    "blinded": "the same model blinded (a weaker baseline than a text-only run)",
}
# What each measure is called, and the unit of a gain in it.
_MEASURES = {
    "perplexity_per_word": ("perplexity per word", "%"),
    "wer": ("the word error rate", " points"),
    "cer": ("the character error rate", " points"),
}

# Returns the model's losses [N] with another clip's video. It is called only if it matters.
Control = Callable[[], npt.ArrayLike]


@dataclasses.dataclass(frozen=True)
class Verdict:
    """How much lower a measure is with video. A positive gain is in video's favour."""

    estimate: float
    low: float | None  # The 95% interval. None with too few source videos.
    high: float | None
    against: str  # "baseline" or "blinded".
    measure: str  # A key of _MEASURES.
    sources: int
    # The difference is there, but another clip's video gives it too. So it lies between the two
    # models, or in having any picture at all, and the interval is widened to hold 0.
    any_video_does: bool = False

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None:
            return TOO_FEW
        if self.low > 0:
            return HELPED
        if self.high < 0:
            return HURT
        return NO_DIFFERENCE

    def to_json(self) -> dict[str, Any]:
        """The value of the key `video_gain`."""
        return dataclasses.asdict(self) | {"verdict": self.verdict}

    @classmethod
    def from_json(cls, video_gain: Mapping[str, Any]) -> "Verdict":
        return cls(**{field.name: video_gain[field.name] for field in dataclasses.fields(cls)})

    def __str__(self) -> str:
        name, unit = _MEASURES[self.measure]
        direction = "higher" if self.estimate < 0 else "lower"
        opening = _OPENINGS[self.verdict]
        difference = (
            f"{name} is {abs(self.estimate):.1f}{unit} {direction} than with "
            f"{_OPPONENTS[self.against]}"
        )
        if self.verdict == TOO_FEW:
            return (
                f"{opening}: {difference}. There are too few source videos for an interval: "
                f"{self.sources}, where it needs {intervals.MIN_SOURCES}."
            )
        subject = f"The gain's 95% interval over {self.sources:,} source videos"
        bounds = f"{self.low:+.1f} to {self.high:+.1f}{unit}"
        if self.any_video_does:
            return (
                f"{opening}: another clip's video does about as well as the right one. So although "
                f"{difference}, that does not come from what the video shows. {subject} is "
                f"widened to hold 0: {bounds}."
            )
        return f"{opening}: {difference}. {subject} is {bounds}."


def require_text_only(baseline: Predictor) -> None:
    if baseline.features:
        raise UserError(
            f"--baseline={baseline.name} reads video. Give a text-only run, such as one of "
            "--preset=lm_text, or leave it out to compare with the model blinded."
        )


def _judge(
    own: npt.ArrayLike,
    baseline: npt.ArrayLike,
    sizes: npt.ArrayLike,
    sources: Sequence[Hashable],
    control: Control | None,
    in_units: Callable[[float], float],
    against: str,
    measure: str,
) -> Verdict:
    """Compares losses [N] on items of these `sizes` [N]. `in_units` converts the saving a size."""

    def savings(other: npt.ArrayLike) -> np.ndarray:
        return np.stack([np.subtract(other, own), sizes], axis=1)

    estimate = in_units(intervals.ratio(savings(baseline).sum(axis=0)))
    count = len(set(sources))
    bounds = intervals.interval(savings(baseline), sources)
    if bounds is None:
        return Verdict(estimate, None, None, against, measure, count)

    low, high = bounds
    any_video_does = False
    if control and (low > 0 or high < 0):
        control_low, control_high = intervals.interval(savings(control()), sources) or (0, 0)
        right_video_is_better = control_low > 0
        right_video_is_worse = control_high < 0
        any_video_does = not (right_video_is_better or (right_video_is_worse and high < 0))
    if any_video_does:
        low, high = min(low, 0.0), max(high, 0.0)
    return Verdict(estimate, in_units(low), in_units(high), against, measure, count, any_video_does)


def perplexity_drop(nats_saved_per_word: float) -> float:
    """By how many percent perplexity falls."""
    return -100 * math.expm1(min(-nats_saved_per_word, 700.0)) + 0.0  # Never -0.0.


def perplexity_gain(
    own: npt.ArrayLike,
    baseline: npt.ArrayLike,
    words: npt.ArrayLike,
    sources: Sequence[Hashable],
    against: str,
    control: Control | None = None,
) -> Verdict:
    """The gain in percent of perplexity per word, from each text's negative log-probability [N]."""
    measure = "perplexity_per_word"
    return _judge(own, baseline, words, sources, control, perplexity_drop, against, measure)


def error_rate_gain(
    own: npt.ArrayLike,
    baseline: npt.ArrayLike,
    reference_lengths: npt.ArrayLike,
    sources: Sequence[Hashable],
    against: str,
    unit: str = "wer",
    control: Control | None = None,
) -> Verdict:
    """The gain in points of `unit`, "wer" or "cer", from each utterance's errors [N]."""

    def in_points(rate: float) -> float:
        return 100 * rate

    return _judge(own, baseline, reference_lengths, sources, control, in_points, against, unit)
