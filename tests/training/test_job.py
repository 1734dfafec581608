"""Whole runs, in this process."""

import dataclasses
import gzip
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf

import grounded_lm
from grounded_lm import checkpoints, presets
from grounded_lm import config as configs
from grounded_lm.data import training_data
from grounded_lm.data.batches import source_hash
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.models import families, memory
from grounded_lm.models.contract import Context
from grounded_lm.runs import Run
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import RESERVED, WordPieces
from grounded_lm.training import job, parents
from grounded_lm.training.feeding import Feed
from grounded_lm.training.parents import ParentPaths
from tests import tiny

SHORT = ("train.batch_size=8", "train.max_steps=6", "train.validate_every=3")


def train(out, datasets, name, *settings, cluster=None, **paths):
    config = tiny.config(name, *SHORT, *settings)
    return job.train(config, datasets, str(out), ParentPaths(**paths), cluster)


def weights(layer):
    return layer.get_weights()


def listing(folder):
    return {
        p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and "tensorboard" not in str(p)
    }


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), [dataset], "lm_middle")


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained.path, tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lm_middle", ("model.feature_noise=0.3",)),
        ("lm_best", ("train.ensemble=1", "train.learning_rate=0.03")),
        ("s2vt", ("model.feature_noise=0.3", "train.video_dropout=0.25")),
    ],
)
def test_it_learns_the_noun_from_video_and_blinding_removes_the_gain(
    name, settings, dataset, tmp_path
):
    """Of four nouns, a blind model can only guess one: it pays log 4, and a seeing one nothing."""
    steps = ("train.max_steps=400", "train.validate_every=200", "train.batch_size=16")
    model = grounded_lm.load(train(tmp_path, [dataset], name, *steps, "model.dropout=0", *settings))
    clips = list(dataset.clips("test"))

    def cost_of_noun(videos):
        scored = model.score_nbest([clip.texts for clip in clips], videos, tokens=True)
        return -np.mean([score.token_log_probs[1] for scores in scored for score in scores])

    frames = [clip.frames for clip in clips]
    assert cost_of_noun(frames) < 0.4
    assert (
        0.9 * np.log(4) < cost_of_noun([None] * len(clips)) < cost_of_noun(frames[1:] + frames[:1])
    )


def test_resuming_and_several_steps_per_call_change_nothing(dataset, copy, tmp_path):
    longer = ("train.max_steps=12", "train.patience=9")
    resumed = train(copy, [dataset], "lm_middle", *longer)
    whole = train(tmp_path / "whole", [dataset], "lm_middle", *longer, "train.steps_per_call=2")
    assert resumed.progress().best_step == 12
    np.testing.assert_equal(weights(resumed.model), weights(whole.model))
    assert sorted(os.listdir(copy / "checkpoints"))[1::2] == ["best-12.index", "latest-12.index"]


def test_two_replicas_equal_accumulation_and_the_seed_matters(dataset, tmp_path):
    spread = train(tmp_path / "a", [dataset], "s2vt", cluster=tiny.cluster(2))
    summed = train(tmp_path / "b", [dataset], "s2vt", "train.accumulate=2")
    other = train(tmp_path / "c", [dataset], "s2vt", "train.accumulate=2", "train.seed=1")
    for ours, theirs in zip(weights(spread.model), weights(summed.model), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert spread.progress().best_perplexity != other.progress().best_perplexity


def test_it_stops_early_when_validation_stalls(dataset, tmp_path):
    settings = (
        "train.learning_rate=0",
        "train.average=0",
        "train.max_steps=99",
        "train.patience=2",
    )
    progress = train(tmp_path, [dataset], "lm_text", *settings).progress()
    assert (progress.best_step, progress.step) == (3, 9)


def test_the_run_records_where_it_came_from(trained, dataset):
    provenance = Run.open(trained.path).provenance
    assert provenance["versions"]["tensorflow"] == tf.__version__
    assert provenance["datasets"][0]["hash"] == dataset.hash
    assert os.listdir(trained.file("tensorboard"))


def test_refusals_leave_the_folder_alone(dataset, copy, tmp_path):
    before = listing(copy)
    with pytest.raises(UserError, match=r"started with model\.cell = 12, and cannot resume with 9"):
        train(copy, [dataset], "lm_middle", "model.cell=9")
    with pytest.raises(UserError, match="hash of --data"):
        train(copy, [tiny.write_dataset(str(tmp_path / "other"), seed=1)], "lm_middle")
    with files.locked(str(copy)), pytest.raises(UserError, match="another command"):
        train(copy, [dataset], "lm_middle", "train.max_steps=9")
    assert {p: v for p, v in listing(copy).items() if p in before} == before

    for name in ("notes.txt", "config.json"):
        (tmp_path / name[0]).mkdir()
        (tmp_path / name[0] / name).write_text("{}")
        with pytest.raises(UserError, match=r"other work|did not write it"):
            train(tmp_path / name[0], [dataset], "lm_middle")
        assert listing(tmp_path / name[0]) == {tmp_path / name[0] / name: b"{}"}


def test_a_failed_write_keeps_the_last_checkpoint(dataset, trained, copy, monkeypatch):
    def disk_full(_, prefix):
        with open(f"{prefix}.data-00000-of-00001", "wb") as half:
            half.write(b"half")
        raise tf.errors.ResourceExhaustedError(None, None, f"{prefix}; No space left on device")

    before = listing(copy / "checkpoints")
    monkeypatch.setattr(tf.train.Checkpoint, "write", disk_full)
    with pytest.raises(UserError, match="No space left on device"):
        train(copy, [dataset], "lm_middle", "train.max_steps=9")
    assert listing(copy / "checkpoints") == before
    np.testing.assert_equal(weights(Run.open(str(copy)).model), weights(trained.model))


def test_a_loss_that_is_not_finite_keeps_the_best_weights(dataset, trained, copy):
    prefix = Run.open(str(copy)).checkpoint("latest-6")
    data = training_data.TrainingData([dataset], tiny.TOKENIZER)
    feed = Feed(data, trained.config, tiny.cluster())
    stepper = job.make_stepper(trained.config, data, feed, None)
    checkpoints.read(prefix, stepper.model, stepper.state())
    stepper.model.softmax.bias.assign(stepper.model.softmax.bias * np.nan)
    checkpoints.write(prefix, stepper.model, stepper.state())
    with pytest.raises(UserError, match=r"stopped being finite by step 7.*best weights, of step 6"):
        train(copy, [dataset], "lm_middle", "train.max_steps=9")
    np.testing.assert_equal(weights(Run.open(str(copy)).model), weights(trained.model))


def test_a_corrupt_shard_is_named(dataset, copy, tmp_path):
    damaged = Dataset.open(str(shutil.copytree(dataset.path, tmp_path / "data")))
    with open(damaged.shards("train")[1], "r+b") as shard:
        shard.seek(100)
        shard.write(b"damage")
    for out in (copy, tmp_path / "new"):
        with pytest.raises(UserError, match=r"train-00001-of-00003\.tfrecord is corrupt"):
            train(out, [damaged], "lm_middle", "train.max_steps=9")


def test_fine_tuning_on_video_and_text_starts_from_the_earlier_weights(trained, dataset, tmp_path):
    text = tiny.write_dataset(str(tmp_path / "text"), video=False, seed=2)
    frozen = ("train.learning_rate=0", "train.average=0")
    tuned = train(tmp_path / "a", [text, dataset], "lm_middle", *frozen, init_from=trained.path)
    np.testing.assert_equal(weights(tuned.model), weights(trained.model))
    with pytest.raises(UserError, match="another architecture"):
        train(tmp_path / "b", [dataset], "lm_late", init_from=trained.path)


def test_the_frozen_parts_stay_bit_identical_and_outlive_their_files(dataset, runs, tmp_path):
    lm, vectors = shutil.copytree(runs("s2vt_lm").path, tmp_path / "lm"), tmp_path / "glove.txt.gz"
    vectors.write_bytes(gzip.compress(b"cat 1 2 3\ndog 4 5 6\n"))
    paths = {"lm": str(lm), "vectors": str(vectors)}
    train(tmp_path / "run", [dataset], "s2vt_glove_deep_fusion", **paths)
    shutil.rmtree(lm)
    vectors.unlink()
    run = train(tmp_path / "run", [dataset], "s2vt_glove_deep_fusion", "train.max_steps=9", **paths)
    np.testing.assert_equal(weights(run.model.language_model), weights(runs("s2vt_lm").model))
    assert run.model.words.table.numpy()[tiny.TOKENIZER.vocabulary.index("dog")].tolist() == [
        4,
        5,
        6,
    ]


def test_early_fusion_without_frames_equals_the_language_model(dataset, runs, tmp_path):
    lm = runs("s2vt_lm")
    frozen = ("train.learning_rate=0", "train.average=0")
    captioner = train(tmp_path, [dataset], "s2vt_early_fusion", *frozen, lm=lm.path).model
    context, tokens = (
        Context(tf.ones([1, 2, tiny.WIDTH]), tf.constant([0])),
        tf.constant([[2, 5, 7]]),
    )
    ours, theirs = (
        model.advance(tokens, model.start(context))[0] for model in (captioner, lm.model)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_an_ensemble_is_an_ordinary_run_of_distinct_members(dataset, tmp_path):
    train(tmp_path, [dataset], "lm_text", "train.ensemble=2")
    members = [weights(Run.open(str(tmp_path / "members" / n)).model) for n in "01"]
    shutil.rmtree(tmp_path / "members")
    np.testing.assert_equal([weights(m) for m in Run.open(str(tmp_path)).model.members], members)
    assert not np.allclose(members[0][0], members[1][0])


def test_an_ensemble_is_fine_tuned_member_by_member_even_without_their_folders(dataset, tmp_path):
    first = train(tmp_path / "a", [dataset], "lm_best", "train.ensemble=2")
    shutil.rmtree(tmp_path / "a/members")
    before = listing(tmp_path / "a/checkpoints")
    train(tmp_path / "a", [dataset], "lm_best", "train.ensemble=2")
    assert listing(tmp_path / "a/checkpoints") == before
    assert not (tmp_path / "a/members").exists()

    other = tiny.write_dataset(str(tmp_path / "other"), seed=1, sizes=(9, 4, 4))
    frozen = {"train.learning_rate": 0}
    tuned = grounded_lm.train(other, out=tmp_path / "b", init_from=first, settings=frozen)
    assert [member.config.memory_clips for member in tuned.model.members] == [9, 9]
    for ours, theirs in zip(tuned.model.members, first.model.members, strict=True):
        np.testing.assert_equal(weights(ours.lstms[0]), weights(theirs.lstms[0]))


def test_fine_tuning_that_only_harms_keeps_the_first_weights(trained, dataset, tmp_path):
    harmful = ("train.optimizer=sgd", "train.learning_rate=50", "train.average=0")
    tuned = train(tmp_path, [dataset], "lm_middle", *harmful, init_from=trained.path)
    assert (tuned.progress().best_step, tuned.progress().step) == (0, 6)
    np.testing.assert_equal(weights(tuned.model), weights(trained.model))


def test_a_run_that_has_lost_its_progress_is_not_trained_over(dataset, copy):
    (copy / "progress.json").unlink()
    before = listing(copy)
    with pytest.raises(UserError, match=r"lost its progress\.json"):
        train(copy, [dataset], "lm_middle")
    with pytest.raises(UserError, match=r"lost its progress\.json"):
        grounded_lm.load(copy).score("a cat")
    assert listing(copy) == before


def test_a_parent_is_known_by_its_weights_and_not_by_its_name(trained, dataset, runs, tmp_path):
    first = shutil.copytree(trained.path, tmp_path / "a/run")
    namesake = shutil.copytree(runs("lm_middle").path, tmp_path / "b/run")
    train(tmp_path / "tuned", [dataset], "lm_middle", init_from=str(first))
    with pytest.raises(UserError, match="started from another --init_from"):
        train(tmp_path / "tuned", [dataset], "lm_middle", init_from=str(namesake))
    moved = first.rename(tmp_path / "moved")
    assert train(tmp_path / "tuned", [dataset], "lm_middle", init_from=str(moved)).progress().step


def test_a_run_knows_the_videos_that_it_and_its_parent_trained_on(trained, dataset, tmp_path):
    seen, unseen = list(dataset.clips("train"))[:3], list(dataset.clips("test"))
    splits = {"train": unseen[:4], "validation": unseen[4:6], "test": seen + unseen[6:]}
    other = tiny.write_clips(str(tmp_path / "other"), splits, shards=1)
    tuned = Run.open(train(tmp_path / "run", [other], "lm_middle", init_from=trained.path))
    assert Run.open(trained).trained_on(other) == {clip.source_id for clip in seen}
    assert tuned.trained_on(other) == {clip.source_id for clip in seen + unseen[:4]}


def test_fine_tuning_does_not_validate_on_what_the_parent_trained_on(trained, dataset, tmp_path):
    seen, unseen = list(dataset.clips("train"))[:9], list(dataset.clips("validation"))
    splits = {"train": list(dataset.clips("test")), "validation": seen + unseen, "test": []}
    mixed = tiny.write_clips(str(tmp_path / "mixed"), splits, shards=1)
    tuned = train(tmp_path / "run", [mixed], "lm_middle", init_from=trained.path)
    before_tuning = tuned.progress().history[0]["validation_perplexity"]
    assert before_tuning == pytest.approx(trained.progress().best_perplexity, rel=1e-5)


def test_an_ensemble_that_could_not_start_leaves_its_folder_free(trained, dataset, tmp_path):
    with pytest.raises(UserError, match="another architecture"):
        train(tmp_path, [dataset], "lm_late", "train.ensemble=2", init_from=trained.path)
    assert train(tmp_path, [dataset], "lm_text", "train.max_steps=1").progress().step == 1


def test_every_dataset_gets_its_share_of_a_full_memory(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "MEMORY_CLIPS", 20)
    rng = np.random.default_rng(0)
    clips = [tiny.clip(f"second{i}", 0, rng) for i in range(6)]
    second = tiny.write_clips(str(tmp_path / "b"), {"train": clips, "validation": [], "test": []})
    run = train(tmp_path / "run", [dataset, second], "lm_best", "train.ensemble=1")
    remembered = run.model.memory.sources.numpy()
    assert len(set(remembered)) == 20
    assert set(source_hash([clip.source_id for clip in clips]).numpy()) < set(remembered)


def test_each_captioner_differs_from_s2vt_only_in_what_it_adds(dataset, tmp_path):
    (tmp_path / "glove.txt").write_text("cat 1 2 3\ndog 4 5 6\n")
    lm = train(tmp_path / "lm", [dataset], "s2vt_lm", "train.max_steps=1")
    paths = {"vectors": str(tmp_path / "glove.txt"), "lm": lm.path}
    data = training_data.TrainingData([dataset], tiny.TOKENIZER)

    def shapes(name):
        settings = tiny.config(name).model
        given = ParentPaths(**{flag: paths[flag] for flag in settings.needs()})
        model = families.build_model(
            job._resolve(settings, data, parents.load(given, settings, data, 0))
        )
        own = [w for w in model.weights if "language_model" not in w.path]
        return {w.path.removeprefix("s2vt/"): tuple(w.shape) for w in own}

    glove = {"words/table": (18, 3), "upper/kernel": (3, 48)}
    deep = {"softmax/table": (18, 24)}
    baseline = shapes("s2vt")
    assert shapes("s2vt_early_fusion") == baseline
    assert shapes("s2vt_deep_fusion") == baseline | deep
    assert shapes("s2vt_glove") == baseline | glove
    assert shapes("s2vt_glove_deep_fusion") == baseline | glove | deep
    for name in ("s2vt_early_fusion", "s2vt_deep_fusion", "s2vt_glove", "s2vt_glove_deep_fusion"):
        row = presets.get(name)
        plain = configs.update(row, "model", text_fusion="none", word_vectors="none")
        assert dataclasses.replace(plain, preset="s2vt") == presets.get("s2vt")


def test_missing_or_mismatched_inputs_are_explained(dataset, runs, tmp_path):
    splits = {name: list(dataset.clips(name)) for name in dataset.splits}
    tokenizer = WordPieces([*RESERVED, *reversed(tiny.WORDS)], "wordpiece")
    other = tiny.write_clips(str(tmp_path / "other"), splits, tokenizer=tokenizer)
    text = tiny.write_dataset(str(tmp_path / "text"), video=False)
    for datasets, name, paths, message in [
        ([dataset], "s2vt_deep_fusion", {}, "needs --lm"),
        ([dataset], "s2vt_glove", {}, "needs --vectors"),
        ([dataset], "s2vt", {"lm": runs("s2vt_lm").path}, "would not use --lm"),
        ([dataset], "s2vt_deep_fusion", {"lm": runs("lm_middle").path}, "not a single text-only"),
        ([dataset], "s2vt_early_fusion", {"lm": runs("lm_text").path}, "sizes differ"),
        ([other], "s2vt_deep_fusion", {"lm": runs("s2vt_lm").path}, "one vocabulary"),
        ([dataset, other], "lm_text", {}, "one vocabulary"),
        ([dataset], "s2vt", {"init_from": runs("mixture").path}, "is a mixture"),
        ([text], "lm_middle", {}, "no video to train on"),
    ]:
        with pytest.raises(UserError, match=message):
            train(tmp_path / "run", datasets, name, **paths)
        assert not (tmp_path / "run").exists()
