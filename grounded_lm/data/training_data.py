"""The training splits of a run's datasets, as a model's initialisation sees them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from grounded_lm.data.dataset import Dataset
from grounded_lm.data.records import Clip
from grounded_lm.text.tokenizer import Tokenizer
from grounded_lm.video.spec import FeatureSpec

SAMPLE_CLIPS = 50_000
SAMPLE_FRAMES = 8_192


def fair_shares(sizes: Sequence[int], total: int) -> list[int]:
    """Divides `total` equally, but gives none more than its size. The others share what is left."""
    shares = [0] * len(sizes)
    smallest_first = sorted(range(len(sizes)), key=sizes.__getitem__)
    for done, index in enumerate(smallest_first):
        shares[index] = min(sizes[index], total // (len(sizes) - done))
        total -= shares[index]
    return shares


@dataclasses.dataclass(frozen=True)
class TrainingData:
    datasets: Sequence[Dataset]
    tokenizer: Tokenizer  # The model's, which need not be the datasets'.

    @property
    def features(self) -> FeatureSpec | None:
        return next((dataset.features for dataset in self.datasets if dataset.features), None)

    def total(self, count: str) -> int:
        """The sum over the training splits of one of `Split`'s counts, such as "texts"."""
        return sum(getattr(dataset.splits["train"], count) for dataset in self.datasets)

    @property
    def clips_with_video(self) -> int:
        return self.total("clips_with_video")

    def sample(self, most: int, with_video: bool = False) -> Iterator[Clip]:
        """Up to `most` clips, among which every dataset has its fair share.

        Records are stored in a shuffled order, so a dataset's first ones are a random sample.
        """
        splits = [dataset.splits["train"] for dataset in self.datasets]
        sizes = [split.clips_with_video if with_video else split.clips for split in splits]
        for dataset, share in zip(self.datasets, fair_shares(sizes, most), strict=True):
            clips = (clip for clip in dataset.clips("train") if len(clip.frames) or not with_video)
            yield from itertools.islice(clips, share)

    def tokens(self, clip: Clip) -> np.ndarray:
        """The pieces of all of a clip's texts, with the end id after each text."""
        rows = clip.pieces
        if any(dataset.tokenizer.hash != self.tokenizer.hash for dataset in self.datasets):
            rows = self.tokenizer.encode(tf.constant(clip.texts)).pieces.to_list()
        tokens: list[int] = []
        for pieces in rows:
            tokens += [*pieces, self.tokenizer.end_id]
        return np.array(tokens)

    def token_counts(self) -> np.ndarray:
        """How often each id occurs in a sample of the texts, [V]."""
        counts = np.zeros(len(self.tokenizer))
        for clip in self.sample(SAMPLE_CLIPS):
            np.add.at(counts, self.tokens(clip), 1)
        return counts

    def frames(self) -> np.ndarray:
        """A random sample of frames [N, D], with about as many from each clip."""
        random = np.random.default_rng(0)
        per_clip = max(SAMPLE_FRAMES // self.clips_with_video, 1)
        frames = []
        for clip in self.sample(SAMPLE_FRAMES, with_video=True):
            frames.append(clip.frames[random.permutation(len(clip.frames))[:per_clip]])
        return np.concatenate(frames).astype(np.float32)
