"""The settings of the SmolVLM2 family."""

import dataclasses

from grounded_lm.config import ModelSettings, resolved, within

QUESTION = "What is happening? Answer with one short, simple sentence."
FULL_ADAPTER_SCALE = 2.0


@dataclasses.dataclass(frozen=True)
class SmolVLMSettings(ModelSettings):
    family = "smolvlm"
    pretrained = True

    # A model's name or folder. Empty is the dataset's encoder if that is a SmolVLM2.
    weights: str = ""
    prompt: str = QUESTION
    max_frames: int = within(8, 0, 64)  # 0 sees no video.
    rank: int = within(16, 1, 256)  # Of the adapters. A model that has none has 0.
    adapter_scale: float = resolved(FULL_ADAPTER_SCALE)

    # Which weights those are. A folder has no repository or revision.
    repository: str = resolved("")
    revision: str = resolved("")
    weights_hash: str = resolved("")
    tokenizer_hash: str = resolved("")
    prompt_ids: tuple[tuple[int, ...], ...] = resolved(())  # The parts of a `prompt.Prompt`.

    # The decoder's sizes.
    depth: int = resolved(0)
    width: int = resolved(0)
    mlp_width: int = resolved(0)
    heads: int = resolved(0)
    key_heads: int = resolved(0)
    head_width: int = resolved(0)
    rotary_base: float = resolved(0.0)
    norm_epsilon: float = resolved(0.0)

    def unused(self) -> set[str]:
        return {"train.clip_lstm"}

    @property
    def cache_width(self) -> int:
        """The numbers that a token leaves in one layer: its keys, and then its values."""
        return 2 * self.key_heads * self.head_width
