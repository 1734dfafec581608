"""Our side of the model benchmarks, at the sizes and on the inputs of benchmarks/peers.

usage: jobs.py JOB FOLDER [--set-up]      prints one JSON line

Set-up writes a dataset or an export into FOLDER. The timed process then uses it as a user would.
"""

import json
import os
import pathlib
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from grounded_lm import cli, precision, presets
from grounded_lm import config as configs
from grounded_lm.storage import files
from grounded_lm.storage.pretrained import SMOLVLM2_NAME
from grounded_lm.video.spec import PRECOMPUTED, FeatureSpec

LM_SIZES = {"small": (4_000, 256, 512, 256), "paper": (66_000, 512, 2048, 512)}
LM_WIDTH, LM_FRAMES, LM_BATCH, SAMPLES = 1500, 10, 128, 8192
S2VT_WORDS, S2VT_WIDTH, S2VT_FRAMES, S2VT_STEPS, S2VT_BATCH = 12_000, 4096, 28, 9, 32
RNG = np.random.default_rng(0)


def _precision(job: str) -> str:
    if not job.endswith("fastest"):
        return precision.FLOAT32
    has_int8_form = "train" not in job and not job.startswith("smolvlm")
    return precision.resolve(precision.INT8 if has_int8_form else precision.AUTO)


def _nbest_lists(job: str) -> list[list[str]]:
    path = pathlib.Path(os.environ["BENCHMARK_DATA"], "msvd/nbest/test.jsonl")
    count = 20 if job.startswith("smolvlm") else 300 if "small" in job else 40
    lines = path.read_text().splitlines()[: 1 + count]
    return [[each["text"] for each in json.loads(line)["hypotheses"]] for line in lines]


def _config(job: str) -> configs.Config:
    if job.startswith("s2vt"):
        config = configs.update(presets.get("s2vt_paper"), "train", batch_size=S2VT_BATCH)
        words = S2VT_STEPS - 1  # EOS takes the last step.
        config = configs.update(config, "search", beam_width=5, min_length=words, max_length=words)
        return configs.update(config, "model", vocabulary_size=S2VT_WORDS, feature_width=S2VT_WIDTH)
    names = ("vocabulary_size", "embedding", "cell", "projection")
    sizes = dict(zip(names, LM_SIZES[job.split()[2]], strict=True))
    config = configs.update(
        presets.get("lm_middle_paper"), "model", feature_width=LM_WIDTH, **sizes
    )
    samples = SAMPLES if "sampled" in job else 0
    config = configs.update(config, "train", batch_size=LM_BATCH, sampled_softmax=samples)
    return configs.update(config, "train", precision=_precision(job)) if "train" in job else config


def write_dataset(
    path: str, config: configs.Config, clips: int, texts: int, frames: int, lengths: range
) -> None:
    """Random pieces and features, as real records."""
    import tensorflow as tf

    from grounded_lm.data import alignment, records
    from grounded_lm.data.dataset import INFO_FILE, Dataset, Split

    size, width, pieces = config.model.vocabulary_size, config.model.feature_width, 0
    _tokenizer(size, []).save(path)
    shards = [f"train-{index:05d}-of-00008.tfrecord" for index in range(8)]
    writers = [tf.io.TFRecordWriter(os.path.join(path, shard)) for shard in shards]
    for index in range(clips):
        ids = [RNG.integers(4, size, RNG.choice(lengths)).tolist() for _ in range(texts)]
        shown = [[alignment.uniform(i, len(row), frames) for i in range(len(row))] for row in ids]
        features = RNG.standard_normal((frames, width), np.float32)
        clip = records.Clip(
            str(index), str(index), features, [""] * texts, ids, shown, [[]] * texts
        )
        writers[index % len(writers)].write(records.serialize(clip))
        pieces += sum(map(len, ids))
    for writer in writers:
        writer.close()
    train = Split(shards, clips, clips, clips * texts, pieces, clips * frames)
    splits = {"train": train, "validation": Split(), "test": Split()}
    info = Dataset(path, splits, FeatureSpec(PRECOMPUTED, width), "random").info()
    files.write_versioned(os.path.join(path, INFO_FILE), info)


def _tokenizer(size: int, texts: list[str]) -> Any:
    """One word is one token, as for the peer."""
    from grounded_lm.text.splitting import split_words
    from grounded_lm.text.word_pieces import RESERVED, WordPieces

    words = sorted({word.decode() for word in split_words([*texts, ""]).values.numpy()})
    return WordPieces([*RESERVED, *words, *(f"w{n}" for n in range(size))][:size], "word")


def set_up(job: str, folder: str) -> None:
    from export import writer
    from grounded_lm.models.families import build_model
    from grounded_lm.runs import Run

    if job.startswith("smolvlm"):
        if "score" in job:
            writer.export(SMOLVLM2_NAME, f"{folder}/export", precision=_precision(job))
        return
    config = _config(job)
    if job == "s2vt train":
        write_dataset(folder, config, 256, 40, S2VT_FRAMES, range(S2VT_STEPS - 1, S2VT_STEPS))
    elif "train" in job:  # With EOS, sentences take 17 to 20 steps.
        write_dataset(folder, config, 4096, 1, LM_FRAMES, range(16, 20))
    else:
        texts = [text for each in _nbest_lists(job) for text in each] if "score" in job else []
        features = FeatureSpec(PRECOMPUTED, config.model.feature_width)
        run = Run(
            f"{folder}/run", config, features, _tokenizer(config.model.vocabulary_size, texts), {}
        )
        run.write()
        run.write_weights(build_model(config.model))
        writer.export(run, f"{folder}/export", precision=_precision(job))


def _rate(work: Callable[[int], float], repeats: int) -> float:
    """Items per second. As for the peers, the first call is left out."""
    work(0)
    start = time.perf_counter()
    return sum(work(index + 1) for index in range(repeats)) / (time.perf_counter() - start)


def _train(job: str, folder: str) -> float:
    import tensorflow as tf

    from grounded_lm.data.dataset import Dataset
    from grounded_lm.data.training_data import TrainingData
    from grounded_lm.training import job as training
    from grounded_lm.training import strategies
    from grounded_lm.training.feeding import Feed

    config = _config(job)
    dataset = Dataset.open(folder)
    data = TrainingData([dataset], dataset.tokenizer)
    feed = Feed(data, config, strategies.connect())
    stepper, batches = training.make_stepper(config, data, feed, None), feed.training()
    rate, stop = tf.constant(config.train.learning_rate), tf.constant(0.0)

    def step(_: int) -> float:
        report = stepper.run(batches, 1, rate, stop)
        assert not float(report.faults)
        return float(report.tokens) / (S2VT_STEPS if job.startswith("s2vt") else 1)

    return _rate(step, 15 if "small" in job else 6 if job.startswith("s2vt") else 3)


def _caption_videos() -> float:
    """The default model from video files. Like the peer, it is greedy."""
    from grounded_lm import api

    videos = sorted(pathlib.Path(os.environ["BENCHMARK_DATA"], "msvd/originals").iterdir())
    model = api.load(SMOLVLM2_NAME, beam_width=1)
    return _rate(lambda call: len(model.caption(videos if call else videos[:1])), 1)


def measure(job: str, folder: str) -> float:
    if "train" in job:
        return _train(job, folder)
    if job.startswith("smolvlm caption"):
        return _caption_videos()
    from grounded_lm import api

    model = api.load(f"{folder}/export")
    if job.startswith("s2vt search"):
        clips = list(RNG.standard_normal((S2VT_BATCH, S2VT_FRAMES, S2VT_WIDTH), np.float32))
        return _rate(lambda _: len(model.caption(clips)), 6)
    # One request for each utterance, as the peer makes.
    lists = _nbest_lists(job)
    shape = (len(lists), 1 if job.startswith("smolvlm") else LM_FRAMES, model.features.width)
    frames = RNG.standard_normal(shape, np.float32)
    return _rate(lambda n: len(model.score_nbest([lists[n]], [frames[n]])[0]), len(lists) - 1)


if __name__ == "__main__":
    name, place, *options = sys.argv[1:]
    cli.load_tensorflow()
    if options == ["--set-up"]:
        set_up(name, place)
    else:
        print(json.dumps({"job": name, "items_per_s": measure(name, place)}))
