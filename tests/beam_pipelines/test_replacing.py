"""Whatever happens to `prepare` while it replaces a dataset, a whole one is there."""

import os
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf

from grounded_lm.data.dataset import SPLITS, Dataset
from grounded_lm.errors import UserError
from grounded_lm.storage import files
from tests.beam_pipelines import jobs

KILLS = int(os.environ.get("GROUNDED_LM_KILLS", 2))


def write_text(path, word):
    path.write_text("".join(f"the {word} number {i}\n" for i in range(400)))
    return path


def word_in(dataset):
    """Reads a dataset whole, through its own tokenizer, and gives the one word that it is about."""
    if not isinstance(dataset, Dataset):
        dataset = Dataset.open(dataset)
    clips = [clip for split in SPLITS for clip in dataset.clips(split)]
    assert len(clips) == 400
    [word] = {dataset.tokenizer.vocabulary[clip.pieces[0][1]] for clip in clips}
    assert {clip.texts[0].split()[1] for clip in clips} == {word}
    return word


@pytest.fixture(scope="module")
def cats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cats")
    return jobs.prepare(write_text(folder / "a.txt", "cat"), folder / "out").path


@pytest.fixture
def out(cats, tmp_path):
    return shutil.copytree(cats, tmp_path / "out")


def replace(out, word):
    jobs.prepare(write_text(out.parent / "a.txt", word), out, overwrite=True)


def test_a_reader_keeps_its_version_and_it_goes_once_nobody_reads_it(out):
    reader = Dataset.open(out)
    old_shards = reader.shards("train")
    replace(out, "dog")
    replace(out, "bird")
    assert (word_in(reader), word_in(out)) == ("cat", "bird")
    assert sum(1 for _ in tf.data.TFRecordDataset(old_shards)) == reader.splits["train"].clips
    del reader
    replace(out, "bird")
    current = Dataset.open(out)
    shards = [path for split in SPLITS for path in current.shards(split)]
    assert sorted(map(str, out.glob("*.tfrecord"))) == sorted(shards)
    assert [path.name for path in out.glob("details-*")] == [current.details]


def test_without_locks_a_reader_fails_with_a_message(out, monkeypatch):
    monkeypatch.setattr(files, "is_held", lambda path: False)
    reader = Dataset.open(out)
    replace(out, "dog")
    with pytest.raises(UserError, match="was prepared again"):
        word_in(reader)


@pytest.mark.parametrize("size", [0, 100])
def test_a_short_shard_is_refused_on_opening_and_prepare_mends_it(size, out):
    [shard] = out.glob("validation-*")
    os.truncate(shard, size)
    with pytest.raises(UserError, match=f"{shard.name} is corrupt"):
        Dataset.open(out)
    replace(out, "cat")
    assert word_in(out) == "cat"


def test_what_a_killed_job_left_is_deleted(out):
    for folder in (out, out / "tokenizer", *out.glob("details-*")):
        (folder / f"a.{'0' * 32}.partial").touch()
    (out / f"train-00000-of-00001-{'0' * 16}.tfrecord").touch()
    (out / "notes.txt").touch()
    replace(out, "cat")
    assert not [*out.rglob("*.partial"), *out.glob("*0000000.tfrecord")]
    assert (out / "notes.txt").exists()


def test_a_second_prepare_is_turned_away(out):
    with files.locked(str(out)), pytest.raises(UserError, match="another command"):
        replace(out, "dog")
    assert word_in(out) == "cat"


def test_a_whole_dataset_is_there_after_every_step(out, monkeypatch):
    seen = []

    def checked(change):
        def call(*arguments, **options):
            change(*arguments, **options)
            if "unfinished" not in str(arguments):
                seen.append(word_in(out))

        return call

    for name in ("replace", "remove", "unlink", "link"):
        monkeypatch.setattr(os, name, checked(getattr(os, name)))
    replace(out, "dog")
    assert seen == sorted(seen)
    assert min(seen.count("cat"), seen.count("dog")) > 5


@pytest.mark.parametrize(("at", "expected"), [("dataset.json", "cat"), ("prepare.json", "dog")])
def test_ctrl_c_leaves_one_version_and_nothing_else(at, expected, out, monkeypatch):
    def interrupted(source, target, replace=os.replace):
        if target == str(out / at):
            raise KeyboardInterrupt
        replace(source, target)

    names = len(os.listdir(out))
    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replace(out, "dog")
    assert word_in(out) == expected
    assert len(os.listdir(out)) == names


# Forks a job for each line of input, and kills it a random time after its first shard appears.
KILLER = """
import glob, os, random, signal, sys, time
from beam_pipelines import pipeline
from beam_pipelines.prepare import stages

source, out = sys.argv[1:]
random.seed(0)
duration = None
for _ in sys.stdin:
    shards = set(glob.glob(f"{out}/*.tfrecord"))
    child = os.fork()
    if not child:
        pipeline.prepare_dataset(source, out, overwrite=True)
        os._exit(0)
    while set(glob.glob(f"{out}/*.tfrecord")) <= shards:
        if os.waitpid(child, os.WNOHANG)[0]:
            sys.exit("the job failed")
        time.sleep(0.005)
    started = time.monotonic()
    if duration:
        time.sleep(random.uniform(0, duration))
        os.kill(child, signal.SIGKILL)
    _, status = os.waitpid(child, 0)
    duration = duration or time.monotonic() - started
    print(status, flush=True)
"""


def test_a_kill_at_any_moment_leaves_the_old_or_the_new(out):
    source = out.parent / "a.txt"
    command = [sys.executable, "-c", KILLER, source, out]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as killer:
        old, kills = "cat", 0
        for number in range(5 * KILLS + 10):
            new = f"dog{'s' * number}"
            write_text(source, new)
            print(file=killer.stdin, flush=True)
            kills += int(killer.stdout.readline()) != 0
            assert word_in(out) in (old, new)
            old = word_in(out)
            if kills == KILLS:
                break
    assert kills == KILLS
    replace(out, "bird")
    assert word_in(out) == "bird"
    assert not [*out.rglob("*.partial"), *out.glob("unfinished")]
