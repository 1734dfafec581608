"""What a frame feature means. It travels from dataset to run to export."""

import dataclasses

from grounded_lm.errors import UserError
from grounded_lm.precision import FLOAT32

PRECOMPUTED = "precomputed"


@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    encoder: str  # A name, a local folder, or PRECOMPUTED.
    width: int
    frame_rate: float = 1.0
    weights: str = ""  # A hash of the encoder's weights.
    preprocessing: str = ""
    max_frames: int = 0  # For each clip, evenly spread. 0 keeps every frame at the frame rate.
    precision: str = FLOAT32  # Of the encoder's arithmetic.

    def __str__(self) -> str:
        limit = f", at most {self.max_frames} a clip" if self.max_frames else ""
        return f"{self.encoder} features ({self.width} wide, {self.frame_rate:g} frames/s{limit})"

    def matches(self, other: "FeatureSpec") -> bool:
        """Whether one model can read both. The folder may have moved, and the precision differ."""
        return dataclasses.replace(other, encoder=self.encoder, precision=self.precision) == self

    def require_same(self, owner: str, other: "FeatureSpec", other_owner: str) -> None:
        """Refuses features that mean something else."""
        if self.matches(other):
            return
        detail = " with other weights or preprocessing" if str(self) == str(other) else ""
        flags = (
            "the same --features" if self.encoder == PRECOMPUTED else f"--encoder={self.encoder}"
        )
        if self.max_frames != other.max_frames:
            flags += f", --max_frames={self.max_frames}"
        raise UserError(
            f"{owner} uses {self}, but {other_owner} has {other}{detail}. "
            f"Prepare it again with {flags} and --frame_rate={self.frame_rate:g}."
        )
