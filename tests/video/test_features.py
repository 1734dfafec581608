import pathlib
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tensorflow as tf

from grounded_lm.errors import UserError
from grounded_lm.video import encoders
from grounded_lm.video.features import VideoReader
from grounded_lm.video.spec import PRECOMPUTED, FeatureSpec
from tests.video.footage import needs_ffmpeg, player_frames, render

VALUES = np.random.default_rng(0).normal(size=(10, 6))
READER = VideoReader(FeatureSpec(PRECOMPUTED, 6, frame_rate=2))


def test_every_container_gives_the_same_rounded_segment(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    np.save(tmp_path / "pooled.npy", VALUES[:, :, None, None])
    np.savez(tmp_path / "a.npz", features=VALUES, times=np.arange(10))
    np.savez_compressed(tmp_path / "all.npz", a=VALUES, b=-VALUES)
    with h5py.File(tmp_path / "all.h5", "w") as stored:
        stored["a"], stored["b/c3d_features"] = VALUES, VALUES
    for name in ("a.npy", "pooled.npy", "a.npz", "all.npz#a", "all.h5#a", "all.h5#b"):
        found = READER.features(f"{tmp_path}/{name}", 1.0, 2.5)
        assert found.dtype == np.float32
        np.testing.assert_array_equal(found, VALUES[2:5].astype(np.float16))


@pytest.mark.parametrize("rate", [0.3, 1, 3, 29.97])
def test_a_whole_file_comes_back_row_for_row_at_any_rate(tmp_path, rate):
    np.save(tmp_path / "a.npy", VALUES)
    found = VideoReader(FeatureSpec(PRECOMPUTED, 6, rate)).features(f"{tmp_path}/a.npy")
    np.testing.assert_array_equal(found, VALUES.astype(np.float16))


def test_youtube8m_records_are_dequantised(tmp_path):
    path = str(tmp_path / "train00.tfrecord")
    with tf.io.TFRecordWriter(path) as writer:
        for name, levels in {"abcd": [7], "wxyz": [0, 255]}.items():
            example = tf.train.SequenceExample()
            example.context.feature["id"].bytes_list.value.append(name.encode())
            for level in levels:
                rgb = example.feature_lists.feature_list["rgb"].feature.add()
                rgb.bytes_list.value.append(bytes([level]) * 1024)
            writer.write(example.SerializeToString())
    found = VideoReader(FeatureSpec(PRECOMPUTED, 1024)).features(f"{path}#wxyz")
    assert found.shape == (2, 1024)
    assert found[:, 0].tolist() == [-1.9921875, 2.0078125]
    content = pathlib.Path(path).read_bytes()
    pathlib.Path(path).write_bytes(content.replace(b"\xff" * 1024, b"\xfe" * 1024))
    with pytest.raises(UserError, match="the record of wxyz is corrupt"):
        VideoReader(FeatureSpec(PRECOMPUTED, 1024)).features(f"{path}#wxyz")


def test_two_arrays_that_may_be_the_features_are_not_guessed_between(tmp_path):
    np.savez(tmp_path / "a.npz", features=VALUES, feats=-VALUES)
    with pytest.raises(UserError, match="such as 'features', 'feats'"):
        READER.features(f"{tmp_path}/a.npz")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full((3, 6), np.nan), "holds NaN"),
        (np.full((3, 6), 1e6), "past 65,504"),
        (np.zeros((3, 5)), "is 5 wide"),
        (np.zeros((0, 6)), "not a readable|holds no numbers"),
        (np.zeros((3, 2, 6)), r"has shape \(3, 2, 6\)"),
        (np.array([{"a": 1}]), "not a readable feature file"),
    ],
)
def test_bad_features_say_why(tmp_path, values, message):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(UserError, match=message):
        READER.features(f"{tmp_path}/a.npy")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".tfrecord"])
@pytest.mark.parametrize("content", [b"", b"neither this nor that, at some length"])
def test_a_file_of_another_kind_is_refused(tmp_path, suffix, content):
    (tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(UserError, match=f"a{suffix} "):
        READER.features(f"{tmp_path}/a{suffix}")


def test_feature_files_and_decoding_need_no_tensorflow(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    script = (
        "import sys; from grounded_lm.video import decode, features, spec;"
        "features.VideoReader(spec.FeatureSpec('precomputed', 6)).features(sys.argv[1]);"
        "sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.npy"], check=True)


def test_precomputed_features_have_no_encoder_for_video():
    with pytest.raises(UserError, match="has no encoder"):
        READER.features("clip.mp4")


@needs_ffmpeg
def test_segments_come_in_the_order_given(tmp_path):
    path = render(tmp_path / "clip.mp4")
    square = player_frames(path, 48, 32)[:, :, 8:40]
    expected = square.reshape(4, 8, 4, 8, 4, 3).mean(axis=(2, 4)).reshape(4, 192) / 127.5 - 1
    reader = VideoReader(encoders.load("pixels").spec(1.0))
    late, whole, early = reader.segments(path, [(2.0, 4.0), (0.0, None), (0.0, 1.0)])
    np.testing.assert_allclose(whole, expected, atol=0.03)
    np.testing.assert_array_equal(late, whole[2:])
    np.testing.assert_array_equal(early, whole[:1])
