"""Makes the tiny datasets and models of the tests. Only a clip's features reveal its noun."""

import dataclasses
import functools
import os

import numpy as np
import tensorflow as tf

from grounded_lm import config as configs
from grounded_lm import presets
from grounded_lm.data import records
from grounded_lm.data.dataset import INFO_FILE, Dataset, Split
from grounded_lm.layers.phrases import BUCKETS
from grounded_lm.models import families
from grounded_lm.models.grounded_lstm.settings import LSTMSettings
from grounded_lm.models.mixture import mixture_config
from grounded_lm.runs import Run
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import RESERVED, WordPieces
from grounded_lm.training.strategies import Cluster
from grounded_lm.video.spec import PRECOMPUTED, FeatureSpec

NOUNS = ("cat", "dog", "man", "bird")
PATTERNS = ("a {} runs", "the {} is playing", "a {} jumps on the couch", "the {} plays")
WORDS = ("a", "the", "is", "on", "couch", "run", "jump", "play", "##s", "##ing", *NOUNS)
TOKENIZER = WordPieces([*RESERVED, *WORDS], "wordpiece")
WIDTH = 6
FEATURES = FeatureSpec(PRECOMPUTED, WIDTH)
SIZES = ("model.embedding=8", "model.cell=12", "model.max_frames=4", "search.max_length=6")


def clip(name, noun, rng, video=True, texts=4):
    count = int(rng.integers(1, 7)) if video else 0
    frames = 2 * np.eye(WIDTH)[noun] + 0.3 * rng.normal(size=(count, WIDTH))
    sentences = [PATTERNS[i].format(NOUNS[noun]) for i in rng.integers(len(PATTERNS), size=texts)]
    pieces = TOKENIZER.encode(tf.constant(sentences))[0].to_list()
    piece_frames = [[(2 * i + 1) * count // (2 * len(p)) for i in range(len(p))] for p in pieces]
    no_times = [[] for _ in pieces]
    return records.Clip(name, name, frames.astype("f2"), sentences, pieces, piece_frames, no_times)


def write_clips(path, splits, features=FEATURES, tokenizer=TOKENIZER, shards=3):
    os.makedirs(path, exist_ok=True)
    written = {}
    for split, clips in splits.items():
        names = [f"{split}-{i:05d}-of-{shards:05d}.tfrecord" for i in range(shards)]
        for index, name in enumerate(names):
            with tf.io.TFRecordWriter(os.path.join(path, name)) as writer:
                for each in clips[index::shards]:
                    writer.write(records.serialize(each))
        written[split] = Split(
            shards=names,
            clips=len(clips),
            clips_with_video=sum(len(c.frames) > 0 for c in clips),
            texts=sum(len(c.texts) for c in clips),
            pieces=sum(len(p) for c in clips for p in c.pieces),
            frames=sum(len(c.frames) for c in clips),
        )
    tokenizer.save(path)
    content = f"{hash(tuple(split.pieces for split in written.values())) % 16**12:012x}"
    info = Dataset(path, written, features, content).info()
    files.write_versioned(os.path.join(path, INFO_FILE), info)
    return Dataset.open(path)


def write_dataset(path, video=True, seed=0, sizes=(48, 7, 8)):
    rng = np.random.default_rng(seed)
    splits = {
        split: [clip(f"{split}{i}", i % len(NOUNS), rng, video) for i in range(size)]
        for split, size in zip(("train", "validation", "test"), sizes, strict=True)
    }
    return write_clips(path, splits, FEATURES if video else None)


def shrunk(preset):
    """The assignments that make a preset tiny."""
    projection = f"model.projection={8 if getattr(preset.model, 'projection', 0) else 0}"
    return usable(preset, [*SIZES, projection])


def usable(preset, assignments):
    return [each for each in assignments if each.split("=")[0] in configs.settable(preset)]


def config(name, *assignments):
    """A preset at a tiny size, before training resolves it."""
    preset = presets.get(name)
    return configs.override(preset, [*shrunk(preset), *assignments])


def resolved(name, *assignments):
    """A config that is ready to build. Assignments that the preset does not use are left out."""
    if name == "mixture":
        members = (resolved("s2vt").model, resolved("s2vt_lm").model)
        mixed = mixture_config(members, (0.7, 0.3))
        return dataclasses.replace(resolved("s2vt"), preset=name, model=mixed)
    tiny = config(name)
    for assignment in assignments:
        tiny = configs.override(tiny, usable(tiny, [assignment]))
    width = WIDTH if tiny.model.wants_video else 0
    tiny = configs.update(tiny, "model", vocabulary_size=len(TOKENIZER), feature_width=width)
    if tiny.model.family == "memory":
        return configs.update(tiny, "model", memory_clips=5)
    if getattr(tiny.model, "text_fusion", "") == "deep":
        return configs.update(tiny, "model", language_model=resolved("s2vt_lm").model)
    return tiny


def random_model(settings, seed=0, precision="float32"):
    """A model in which no weight is zero, so that every path shows in its output."""
    model, rng = families.build_model(settings, precision), np.random.default_rng(seed)
    for weight in model.weights:
        if "float" in weight.dtype and weight.shape != (BUCKETS,):
            weight.assign(rng.normal(0, 0.5, weight.shape).astype(weight.dtype))
    if settings.family == "memory":
        texts = list(rng.integers(3, len(TOKENIZER), (5, 20)))
        model.memory.adapt(rng.normal(size=(5, WIDTH)), np.array([0, 0, 1, 2, 3]), texts)
    return model


# The presets that read the dataset's word pieces. A `_paper` one differs only in sizes and recipe.
LSTM_PRESETS = [
    name
    for name, preset in presets.all_presets().items()
    if isinstance(preset.model, LSTMSettings) and not name.endswith("_paper")
]


def write_run(path, name):
    tiny = resolved(name)
    run = Run(path, tiny, FEATURES if tiny.model.wants_video else None, TOKENIZER, {})
    run.write()
    run.write_weights(random_model(tiny.model))
    return Run.open(path)


@functools.cache
def cluster(replicas=1):
    return Cluster(tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(replicas)]))


def perplexities(run, dataset, split):
    """Per piece and per word, by scoring one raw sentence at a time."""
    score, totals = run.signatures()["score"], np.zeros(3)
    for each in dataset.clips(split):
        for text in each.texts:
            found = score([text], each.frames[None].astype("f4"), [len(each.frames)])
            totals += [found["log_prob"][0], found["num_tokens"][0], len(text.split()) + 1]
    return np.exp(-totals[0] / totals[1:])
