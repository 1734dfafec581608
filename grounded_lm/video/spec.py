"""What a frame feature means. It travels from dataset to run to export."""

import dataclasses

from grounded_lm.errors import UserError

PRECOMPUTED = "precomputed"


@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    encoder: str  # A name, a local folder, or PRECOMPUTED.
    width: int
    frame_rate: float = 1.0
    weights: str = ""  # A hash of the encoder's weights.
    preprocessing: str = ""

    def __str__(self) -> str:
        return f"{self.encoder} features ({self.width} wide, {self.frame_rate:g} frames/s)"

    def require_same(self, owner: str, other: "FeatureSpec", other_owner: str) -> None:
        """Refuses features that mean something else. An encoder's folder may have moved."""
        if dataclasses.replace(other, encoder=self.encoder) == self:
            return
        detail = " with other weights or preprocessing" if str(self) == str(other) else ""
        media = (
            "the same --features" if self.encoder == PRECOMPUTED else f"--encoder={self.encoder}"
        )
        raise UserError(
            f"{owner} uses {self}, but {other_owner} has {other}{detail}. "
            f"Prepare it again with {media} and --frame_rate={self.frame_rate:g}."
        )
