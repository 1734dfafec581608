"""Strings and videos in, results out: one interface to a run, an export and a server."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from grounded_lm import limits
from grounded_lm.errors import UserError
from grounded_lm.serving import backends
from grounded_lm.serving.status import MESSAGES, NO_SCORE, Status
from grounded_lm.video.spec import FeatureSpec

if TYPE_CHECKING:
    from grounded_lm.video.features import VideoReader

# A video or feature file, features [F, D], or no video.
Video = str | os.PathLike[str] | np.ndarray | None

# What one request may hold once it is padded. A batching server refuses more rows than MAX_ROWS.
MAX_ROWS = 32
_MAX_CHARACTERS = 1 << 16
_MAX_FEATURES = 1 << 22

_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True)
class Score:
    text: str
    log_prob: float  # Natural, and with the end of the sentence, which is also the last token.
    tokens: list[str]
    token_log_probs: list[float]
    num_words: int

    def word_slices(self) -> list[slice]:
        """Where each word is among the tokens. The end of the sentence counts as the last."""
        starts = [i for i, token in enumerate(self.tokens) if not token.startswith("##")]
        return list(itertools.starmap(slice, itertools.pairwise([*starts, len(self.tokens)])))


@dataclasses.dataclass(frozen=True)
class Caption:
    caption: str
    log_prob: float


class BadText(UserError):
    """Carries the text that cannot be scored, so that a caller can say where it came from."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(f"{text[:40]!r}{'...' * (len(text) > 40)} cannot be scored: {cause}.")
        self.text = text


class _Row(NamedTuple):
    texts: list[str]
    frames: np.ndarray
    scores: dict[str, Score]  # Where the row's results go.


def _batches(
    items: Iterable[_Item], most: int, shapes: Callable[[_Item], dict[int, tuple[int, ...]]]
) -> Iterator[list[_Item]]:
    """Groups items while each of their padded shapes stays within the budget that is its key."""
    batch: list[_Item] = []
    padded: dict[int, tuple[int, ...]] = {}
    for item in items:
        own = shapes(item)
        padded = {k: tuple(map(max, shape, padded.get(k, shape))) for k, shape in own.items()}
        over = any((len(batch) + 1) * math.prod(shape) > k for k, shape in padded.items())
        if batch and (over or len(batch) == most):
            yield batch
            batch, padded = [], own
        batch.append(item)
    if batch:
        yield batch


def _frame_inputs(clips: Sequence[np.ndarray]) -> backends.Arrays:
    counts = np.array([len(clip) for clip in clips], np.int32)
    # JSON cannot spell an empty axis's width, and a batching server cannot pad an empty tensor.
    frames = np.zeros([len(clips), max(counts.max(), 1), clips[0].shape[1]], np.float32)
    for row, clip in zip(frames, clips, strict=True):
        row[: len(clip)] = clip
    return {"frames": frames, "num_frames": counts}


class Predictor:
    """Scores and captions, in requests of a bounded size. `grounded_lm.load` makes one."""

    def __init__(self, backend: backends.Backend) -> None:
        self.backend = backend
        self.name = backend.name
        self.description = backend.describe()

    @classmethod
    def from_run(cls, run: Any, search: Any = None) -> "Predictor":
        return cls(backends.RunBackend(run, search))

    @property
    def features(self) -> FeatureSpec | None:
        return self.description.features

    @functools.cached_property
    def reader(self) -> "VideoReader":
        from grounded_lm.video.features import VideoReader

        if self.features is None:
            raise UserError(f"{self.name} is a text-only model, so it reads no video.")
        return VideoReader(self.features)

    def frames(self, video: Video) -> np.ndarray:
        """Returns the features [F, D] that the model sees. A text-only model sees none."""
        if video is None or self.features is None:
            return np.zeros([0, self.features.width if self.features else 1], np.float32)
        if isinstance(video, str | os.PathLike):
            return self.reader.features(os.fspath(video))
        frames = np.asarray(video)
        if frames.ndim != 2 or frames.shape[1] != self.features.width:
            raise UserError(
                f"{self.name} uses {self.features}, so it needs an array of shape "
                f"[frames, {self.features.width}], not {list(frames.shape)}."
            )
        if len(frames) > limits.MAX_FRAMES:
            raise UserError(f"a clip has {len(frames):,} frames. Keep to {limits.MAX_FRAMES:,}.")
        return frames

    def encode(self, jpegs: Iterable[bytes]) -> np.ndarray:
        """Maps JPEG frames, taken at the model's frame rate, to features [F, D] in the export."""
        if "encode" not in self.description.signatures:
            raise UserError(f"{self.name} has no encoder in it. Export with --with_encoder.")
        rows: list[np.ndarray] = []
        for batch in _batches(jpegs, MAX_ROWS, lambda _: {}):
            reply = self.backend.call("encode", images=np.array(batch, object))
            for index in np.flatnonzero(reply["status"]):
                raise UserError(
                    f"image {len(rows) + index + 1} is not a whole JPEG of a usual size."
                )
            rows.extend(reply["features"])
        return np.stack(rows) if rows else self.frames(None)

    def score(self, texts: str | Sequence[str], video: Video = None) -> list[Score]:
        """Scores each text, piece by piece, against one video."""
        texts = [texts] if isinstance(texts, str) else texts
        return self.score_nbest([texts], [video], tokens=True)[0]

    def score_nbest(
        self, lists: Iterable[Sequence[str]], clips: Iterable[Video], tokens: bool = False
    ) -> list[list[Score]]:
        """Scores each list against its clip. The per-piece fields stay empty unless `tokens`."""
        results: list[tuple[Sequence[str], dict[str, Score]]] = []

        def rows() -> Iterator[_Row]:
            for texts, clip in zip(lists, clips, strict=True):
                if isinstance(texts, str):
                    raise UserError("score_nbest takes a list of texts for each clip.")
                for text in texts:
                    if len(text) > limits.MAX_TEXT_BYTES:
                        raise BadText(text, f"it is over {limits.MAX_TEXT_BYTES:,} bytes long")
                results.append((texts, {}))
                frames = self.frames(clip)
                # Sorting brings together the texts whose prefixes the model can share.
                for chunk in _batches(
                    sorted(set(texts)),
                    limits.MAX_HYPOTHESES,
                    lambda t: {_MAX_CHARACTERS: (len(t),)},
                ):
                    yield _Row(chunk, frames, results[-1][1])

        def shapes(row: _Row) -> dict[int, tuple[int, ...]]:
            longest = max(1, *map(len, row.texts))
            return {_MAX_CHARACTERS: (len(row.texts), longest), _MAX_FEATURES: row.frames.shape}

        for batch in _batches(rows(), MAX_ROWS, shapes):
            self._score_rows(batch, tokens)
        return [[scores[text] for text in texts] for texts, scores in results]

    def _score_rows(self, rows: Sequence[_Row], tokens: bool) -> None:
        counts = np.array([len(row.texts) for row in rows], np.int32)
        reply = self.backend.call(
            "score_nbest_tokens" if tokens else "score_nbest",
            hypotheses=backends.strings(
                [(r.texts + [""] * counts.max())[: counts.max()] for r in rows]
            ),
            num_hypotheses=counts,
            **_frame_inputs([row.frames for row in rows]),
        )
        for b, row in enumerate(rows):
            self._require_ok(reply["status"][b], row.texts)
            own = {name: array[b].tolist() for name, array in reply.items()}
            for n, text in enumerate(row.texts):
                pieces, values = [], []
                if tokens:
                    pieces = [piece.decode() for piece in own["tokens"][n][: own["num_tokens"][n]]]
                    values = own["token_log_probs"][n][: len(pieces)]
                row.scores[text] = Score(
                    text, own["log_prob"][n], pieces, values, own["num_words"][n]
                )

    def _require_ok(self, code: int, texts: Sequence[str] = ()) -> None:
        if code == Status.OK:
            return
        # A row has one status for all its texts. Alone, the one at fault shows itself.
        for batch in _batches(texts, MAX_ROWS, lambda _: {}):
            codes = self.backend.call("score_text", text=backends.strings(batch))["status"]
            for index in np.flatnonzero(codes != Status.OK):
                raise BadText(batch[index], MESSAGES[Status(codes[index])])
        raise UserError(f"{self.name} refused a clip: {MESSAGES[Status(code)]}.")

    def require_captioner(self) -> None:
        if "caption" not in self.description.signatures:
            raise UserError(
                f"{self.name} ({self.description.preset}) scores sentences but cannot write them. "
                "Train a captioner, such as --preset=s2vt."
            )

    def caption(self, clips: Iterable[Video]) -> list[list[Caption]]:
        """Returns each clip's captions, best first: at most as many as the beam is wide."""
        self.require_captioner()
        if isinstance(clips, str | os.PathLike):
            clips = [clips]
        results = []
        for batch in _batches(
            map(self.frames, clips), MAX_ROWS, lambda f: {_MAX_FEATURES: f.shape}
        ):
            reply = self.backend.call("caption", **_frame_inputs(batch))
            for code, texts, values in zip(
                reply["status"], reply["captions"], reply["log_probs"].tolist(), strict=True
            ):
                self._require_ok(code)
                pairs = zip(texts, values, strict=True)
                results.append([Caption(t.decode(), v) for t, v in pairs if v > NO_SCORE / 2])
        return results
