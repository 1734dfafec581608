"""A new run's sizes and first weights: from the data, word vectors, a language model or a run."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from grounded_lm import cli
from grounded_lm.config import ModelConfig
from grounded_lm.data.batches import source_hash
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.formats import word_vectors
from grounded_lm.layers.base import Layer
from grounded_lm.models.contract import TrainableModel
from grounded_lm.runs import Run
from grounded_lm.text.word_pieces import EOS, RESERVED

SAMPLE_RECORDS = 50_000  # Of each dataset.
SAMPLE_FRAMES = 8_192
MEMORY_CLIPS = 16_384


@dataclasses.dataclass(frozen=True)
class Parents:
    """Paths to what a run starts from. It needs none of them after its first checkpoint."""

    lm: str = ""
    vectors: str = ""
    init_from: str = ""


def _copy(source: Layer, target: Layer) -> None:
    weights = source.named_weights()
    for name, weight in target.named_weights().items():
        if name in weights and weights[name].shape == weight.shape:
            weight.assign(weights[name].numpy())


class WarmStart:
    def __init__(self, config: ModelConfig, datasets: Sequence[Dataset], parents: Parents) -> None:
        self.datasets, self.parents = datasets, parents
        self.lm = Run.open(parents.lm) if parents.lm else None
        self.earlier = Run.open(parents.init_from) if parents.init_from else None
        for run, dataset in itertools.product(filter(None, (self.lm, self.earlier)), datasets):
            run.require_match(dataset)
        self._check_parents(config)
        self.config = self._resolve(config)

    def _check_parents(self, config: ModelConfig) -> None:
        if config.kind != "s2vt" and config.text_fusion != "none":
            raise UserError("model.text_fusion applies only to the s2vt presets.")
        if config.kind != "s2vt" and config.word_vectors == "predict":
            raise UserError("model.word_vectors=predict applies only to the s2vt presets.")
        needs = {
            "lm": (config.text_fusion, "a run of the s2vt_lm preset with the same vocabulary"),
            "vectors": (config.word_vectors, "a GloVe or word2vec text file"),
        }
        for flag, (setting, what) in needs.items():
            wanted = setting != "none" and not self.earlier
            if wanted and not getattr(self.parents, flag):
                raise UserError(f"this preset needs --{flag}: {what}.")
            if getattr(self.parents, flag) and not wanted:
                raise UserError(f"this run would not use --{flag}. Drop it, or change the preset.")
        if self.lm and (self.lm.features or self.lm.config.model.kind != "language_model"):
            raise UserError(f"{self.lm.path} is not a single text-only model. Train s2vt_lm.")
        if self.earlier and self.earlier.config.model.kind == "mixture":
            raise UserError(
                f"{self.earlier.path} is a mixture, which cannot be fine-tuned as a whole. Give "
                "--init_from one of its members: an ensemble keeps them in its members folder."
            )
        if self.earlier and self.earlier.config.model.kind != config.kind:
            raise UserError(f"{self.earlier.path} is another kind of model than this preset.")

    @functools.cached_property
    def _vectors(self) -> tuple[np.ndarray, np.ndarray]:
        vocabulary = self.datasets[0].tokenizer.vocabulary
        vectors, found = word_vectors.read_vectors(self.parents.vectors, vocabulary)
        if not found.any():
            raise UserError(f"{self.parents.vectors} holds none of the dataset's words.")
        words = len(vocabulary) - len(RESERVED)
        cli.log(
            f"Word vectors cover {found.sum():,} of {words:,} entries ({found.sum() / words:.0%})."
        )
        return vectors, found

    def _resolve(self, config: ModelConfig) -> ModelConfig:
        width = max(dataset.width for dataset in self.datasets) if config.wants_video else 0
        if config.wants_video and not any(d.splits["train"].frames for d in self.datasets):
            raise UserError(
                f"{self.datasets[0].path} has no video to train on. Prepare it with videos, "
                "or choose a text-only preset such as lm_text."
            )
        size = len(self.datasets[0].tokenizer)
        config = dataclasses.replace(config, vocabulary_size=size, feature_width=width)
        if config.kind == "memory":
            clips = sum(dataset.splits["train"].clips_with_video for dataset in self.datasets)
            config = dataclasses.replace(config, memory_clips=min(clips, MEMORY_CLIPS))
        if self.parents.vectors:
            config = dataclasses.replace(config, embedding=self._vectors[0].shape[1])
        if self.lm and config.text_fusion == "deep":
            config = dataclasses.replace(config, members=(self.lm.config.model,))
        if self.earlier:
            before = self.earlier.config.model
            embedding = config.embedding if config.word_vectors == "none" else before.embedding
            config = dataclasses.replace(config, members=before.members, embedding=embedding)
        if self.lm and config.text_fusion == "early":
            sizes = {name: getattr(config, name) for name in ("embedding", "cell", "projection")}
            sizes |= {"layers": 1, "tie_embeddings": config.tie_embeddings}
            if any(getattr(self.lm.config.model, name) != value for name, value in sizes.items()):
                flags = " ".join(f"--set=model.{name}={value}" for name, value in sizes.items())
                raise UserError(
                    f"early fusion copies {self.lm.path} into the captioner, but their sizes "
                    f"differ. Train the language model with {flags}."
                )
        return config

    def _adapt(self, model: TrainableModel) -> None:
        """Takes word counts and feature statistics from the start of each training split."""
        rng = np.random.default_rng(0)
        counts = np.zeros(self.config.vocabulary_size)
        frames: list[np.ndarray] = []
        with_video = sum(dataset.splits["train"].clips_with_video for dataset in self.datasets)
        per_clip = max(SAMPLE_FRAMES // max(with_video, 1), 1)
        for dataset in self.datasets:
            for clip in itertools.islice(dataset.clips("train"), SAMPLE_RECORDS):
                np.add.at(counts, [p for pieces in clip.pieces for p in (*pieces, EOS)], 1)
                if self.config.feature_width and len(frames) < SAMPLE_FRAMES:
                    frames.extend(clip.frames[rng.permutation(len(clip.frames))[:per_clip]])
        model.softmax.adapt(counts)
        if frames and self.config.kind != "memory":
            model.video.adapt(np.array(frames, np.float32))

    def _remember(self, model: TrainableModel) -> None:
        every = itertools.chain.from_iterable(d.clips("train") for d in self.datasets if d.features)
        looks, sources, texts = [], [], []
        for clip in itertools.islice((c for c in every if len(c.frames)), self.config.memory_clips):
            looks.append(clip.frames.mean(axis=0, dtype=np.float32))
            sources.append(clip.source_id)
            texts.append(np.array([piece for pieces in clip.pieces for piece in (*pieces, EOS)]))
        model.memory.adapt(np.array(looks), source_hash(sources).numpy(), texts)
        model.rarity.adapt(texts)

    def initialize(self, model: TrainableModel) -> None:
        if self.earlier:
            theirs, ours = (
                {
                    name: tuple(weight.shape)
                    for name, weight in each.named_weights().items()
                    if not name.startswith("memory/")
                }
                for each in (self.earlier.model, model)
            )
            if different := sorted(
                name for name in theirs | ours if theirs.get(name) != ours.get(name)
            ):
                raise UserError(
                    f"{self.earlier.path} has another architecture than this run: they differ at "
                    f"{different[0]}. Leave out --preset to take its settings."
                )
            _copy(self.earlier.model, model)
        else:
            self._adapt(model)
        if self.config.kind == "memory":
            self._remember(model)
        if self.parents.vectors:
            model.words.adapt(*self._vectors)
        if self.lm and self.config.text_fusion == "deep":
            _copy(self.lm.model, model.language_model)
        elif self.lm:
            _copy(self.lm.model.words, model.words)
            _copy(self.lm.model.lstms[0], model.upper)
            _copy(self.lm.model.softmax, model.softmax)
