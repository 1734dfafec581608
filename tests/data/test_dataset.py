import os
import pathlib
import tarfile

import numpy as np
import pytest
import tensorflow as tf

from grounded_lm.data import records, sources
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError


@pytest.fixture
def v1(tmp_path):
    with tarfile.open(pathlib.Path(__file__).parents[1] / "stored/v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "v1/dataset"


@pytest.mark.parametrize("damage", ["absent", "empty", "cut", "one record"])
def test_a_short_shard_of_version_1_is_refused_on_opening(damage, v1):
    shard = v1 / "train-00001-of-00003.tfrecord"
    first = next(iter(tf.data.TFRecordDataset(str(shard)))).numpy()
    if damage == "absent":
        shard.unlink()
    else:
        os.truncate(shard, {"empty": 0, "cut": 100, "one record": len(first) + 16}[damage])
    with pytest.raises(UserError, match="hold 6 records" if damage == "one record" else shard.name):
        Dataset.open(v1)


def test_version_1_has_the_sources_of_its_records(v1):
    dataset = Dataset.open(v1)
    train = {clip.source_id for clip in dataset.clips("train")}
    assert dataset.sources("train") == train
    assert dataset.among([], [dataset.hash]) == dataset.among(dataset.fingerprints()) == train
    assert dataset.among([], ["another hash"]) == dataset.shared_sources("test") == set()


def test_word_frames_of_version_1_are_converted_alike_for_python_and_tf_data():
    clip = records.Clip(
        "a", "a", np.ones((9, 2)), ["well-known cat", "a"], [[4], [5]], [[0], [0]], [[], []]
    )
    example = tf.train.Example.FromString(records.serialize(clip))
    feature = example.features.feature
    del feature["written_word_frames"], feature["written_word_frames_lengths"]
    feature["word_frames"].int64_list.value.extend([3, 3, 8])
    feature["word_frames_lengths"].int64_list.value.extend([3, 0])
    record = example.SerializeToString()
    assert records.deserialize(record, 2).word_frames == [[3, 8], []]
    [parsed] = tf.data.Dataset.from_tensors(record).map(lambda each: records.parse(each, 2))
    assert parsed.word_frames.numpy().tolist() == [3, 8]
    assert parsed.word_frames_lengths.numpy().tolist() == [2, 0]


def test_a_huge_file_is_known_from_a_sample(tmp_path):
    def key(name, last):
        with open(tmp_path / name, "wb") as stream:
            stream.seek(1 << 36)  # A sparse file, which would take minutes to read.
            stream.write(last)
        found = sources.file_key(str(tmp_path / name))
        os.remove(tmp_path / name)
        return found

    assert key("a", b"x") == key("b", b"x") != key("c", b"y")
