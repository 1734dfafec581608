"""The `status` that a signature gives each row. A bad row never affects the others."""

import enum

from grounded_lm import limits
from grounded_lm.decoding.scores import NO_SCORE as NO_SCORE


class Status(enum.IntEnum):
    OK = 0
    BAD_FRAME_COUNT = 1
    BAD_FEATURES = 2
    BAD_TEXT = 3
    TOO_LONG = 4
    BAD_HYPOTHESIS_COUNT = 5
    BAD_WORD_FRAMES = 6
    BAD_WIDTH = 7


MESSAGES = {
    Status.BAD_FRAME_COUNT: (
        f"num_frames is negative, more than the frames sent, or over {limits.MAX_FRAMES:,}"
    ),
    Status.BAD_FEATURES: "the features hold NaN, infinity or a value beyond 65,504",
    Status.BAD_TEXT: "the text is not valid UTF-8",
    Status.TOO_LONG: (
        f"the text is over {limits.MAX_TEXT_BYTES:,} bytes or {limits.MAX_PIECES:,} pieces long"
    ),
    Status.BAD_HYPOTHESIS_COUNT: (
        "num_hypotheses is negative, more than the hypotheses sent, "
        f"or over {limits.MAX_HYPOTHESES:,}"
    ),
    Status.BAD_WORD_FRAMES: "word_frames must give one of the clip's frames for each written word",
    Status.BAD_WIDTH: "the frames are not as wide as the model's features",
}
