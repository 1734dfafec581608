"""Late fusion (Venugopalan et al., Eq. 1) and ensembles: a weighted mean of probabilities."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from grounded_lm import limits
from grounded_lm.config import ModelSettings, resolved
from grounded_lm.models.family import Family

if TYPE_CHECKING:
    from grounded_lm.data.dataset import Dataset
    from grounded_lm.models.contract import Model
    from grounded_lm.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class MixtureSettings(ModelSettings):
    family = "mixture"

    members: tuple[ModelSettings, ...] = resolved(())
    weights: tuple[float, ...] = resolved(())

    # What `mixture_config` gathers from the members.
    aligned: bool = resolved(False)
    frame_lag: int = resolved(1)
    max_frames: int = resolved(0)
    holds_training_data: bool = resolved(False)


def mixture_config(members: Sequence[ModelSettings], weights: Sequence[float]) -> MixtureSettings:
    """Members share a vocabulary, and those that see video share its features and frame lag."""
    aligned = [member for member in members if member.aligned]
    # Members that look at different frames must each be given all of them.
    frame_limits = {member.max_frames for member in members if member.wants_video}
    return MixtureSettings(
        vocabulary_size=members[0].vocabulary_size,
        feature_width=max(member.feature_width for member in members),
        members=tuple(members),
        weights=tuple(weights),
        aligned=bool(aligned),
        frame_lag=aligned[0].frame_lag if aligned else 1,
        max_frames=limits.MAX_FRAMES if len(frame_limits) > 1 else max(frame_limits, default=0),
        holds_training_data=any(member.holds_training_data for member in members),
    )


class Mixtures(Family):
    settings = MixtureSettings

    def model_class(self) -> "type[Model]":
        from grounded_lm.models.mixture.model import Mixture

        return Mixture

    def tokenizer_for(self, settings: Any, dataset: "Dataset") -> "Tokenizer":
        from grounded_lm.models import families

        first = settings.members[0]
        return families.of(first).tokenizer_for(first, dataset)

    def with_prompt(self, settings: Any, prompt: str) -> MixtureSettings | None:
        from grounded_lm.models import families

        members = []
        for member in settings.members:
            prompted = families.of(member).with_prompt(member, prompt)
            if prompted is None:
                return None
            members.append(prompted)
        return dataclasses.replace(settings, members=tuple(members))

    def load_tokenizer(self, settings: Any, folder: str) -> "Tokenizer":
        from grounded_lm.models import families

        first = settings.members[0]
        return families.of(first).load_tokenizer(first, folder)
