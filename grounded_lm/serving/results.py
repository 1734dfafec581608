"""What a `Predictor` returns, and how it is read from a signature's outputs."""

import bisect
import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from grounded_lm.errors import UserError


@dataclasses.dataclass(frozen=True)
class Score:
    """The lists are empty unless tokens were asked for."""

    text: str
    log_prob: float  # Natural, and with the end of the sentence, which is also the last token.
    tokens: list[str]
    token_log_probs: list[float]
    num_words: int
    num_unknown: int = 0  # Tokens that stand for a word which the tokenizer cannot spell.
    token_words: list[int] = dataclasses.field(default_factory=list)  # The end has `num_words`.
    token_unknown: list[bool] = dataclasses.field(default_factory=list)
    words: list[str] = dataclasses.field(default_factory=list)  # As the tokenizer spells them.

    def word_slices(self) -> list[slice]:
        """Where each word is among the tokens. The end of the sentence counts as the last."""
        starts = [bisect.bisect_left(self.token_words, word) for word in range(self.num_words + 2)]
        return [slice(start, stop) for start, stop in itertools.pairwise(starts)]


@dataclasses.dataclass(frozen=True)
class Caption:
    caption: str
    log_prob: float


class BadText(UserError):
    """Carries the text that cannot be scored, so that a caller can say where it came from."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(f"{text[:40]!r}{'...' * (len(text) > 40)} cannot be scored: {cause}.")
        self.text = text


def _with_words(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Adds what a version 1 export does not return. All of those have word pieces."""
    tokens = outputs["tokens"][: outputs["num_tokens"]]
    words: list[bytes] = []
    token_words = []
    for token in tokens:
        if token.startswith(b"##"):
            words[-1] += token.removeprefix(b"##")
        else:
            words.append(token)
        token_words.append(len(words) - 1)
    unknown = [token == b"[UNK]" for token in tokens]
    added = {"words": words, "token_words": token_words, "token_unknown": unknown}
    return {**outputs, **added, "num_unknown": sum(unknown)}


def read_score(text: str, outputs: Mapping[str, Any], tokens: bool) -> Score:
    """`outputs` are those of one hypothesis, as Python values that may still be padded."""
    if "num_unknown" not in outputs:
        outputs = _with_words(outputs)
    num_words = outputs["num_words"]
    if not tokens:
        return Score(text, outputs["log_prob"], [], [], num_words, outputs["num_unknown"])
    count = outputs["num_tokens"]
    return Score(
        text=text,
        log_prob=outputs["log_prob"],
        tokens=[token.decode() for token in outputs["tokens"][:count]],
        token_log_probs=outputs["token_log_probs"][:count],
        num_words=num_words,
        num_unknown=outputs["num_unknown"],
        token_words=outputs["token_words"][:count],
        token_unknown=[bool(unknown) for unknown in outputs["token_unknown"][:count]],
        words=[word.decode() for word in outputs["words"][:num_words]],
    )
