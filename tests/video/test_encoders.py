import dataclasses
import io
import json

import keras_nlp
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from grounded_lm.errors import UserError
from grounded_lm.storage import pretrained
from grounded_lm.video import encoders, preprocessing
from grounded_lm.video.encoders import backbones, loading
from grounded_lm.video.encoders import served_images as jpeg
from grounded_lm.video.features import VideoReader
from tests.video.footage import cosines, ffmpeg, needs_ffmpeg, set_display_matrix

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)
SCALE, OFFSET = [0.017, 0.018, 0.016], [-2.1, -2.0, -1.8]


def write_preset(folder, seed):
    """A small EfficientNet with random weights and batch statistics, saved as a Keras preset."""
    backbone = keras_nlp.models.EfficientNetBackbone(
        stackwise_kernel_sizes=[3, 5],
        stackwise_num_repeats=[1, 2],
        stackwise_input_filters=[8, 8],
        stackwise_output_filters=[8, 16],
        stackwise_expansion_ratios=[1, 2],
        stackwise_squeeze_and_excite_ratios=[0.25, 0.25],
        stackwise_strides=[1, 2],
        stackwise_block_types=["v1", "v1"],
        stackwise_width_coefficients=[1.0, 1.0],
        stackwise_depth_coefficients=[1.0, 1.0],
    )
    random = np.random.default_rng(seed)
    for weight in backbone.weights:
        values = random.normal(0, 0.3, weight.shape)
        weight.assign(
            0.5 + np.abs(values) if weight.name in ("moving_variance", "gamma") else values
        )
    backbone.save_to_preset(str(folder))
    converter = {
        "image_size": [32, 32],
        "scale": SCALE,
        "offset": OFFSET,
        "interpolation": "bilinear",
    }
    (folder / "image_converter.json").write_text(json.dumps({"config": converter}))
    return backbone


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preset")
    return str(folder), write_preset(folder, seed=0)


@pytest.fixture
def preset(saved, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", f"{saved[0]}/cache")
    return saved


def test_the_frozen_graph_equals_the_keras_model(preset):
    folder, backbone = preset
    expected = np.mean(backbone(np.float32(IMAGES * SCALE + OFFSET)), axis=(1, 2))
    np.testing.assert_allclose(encoders.load(folder).encode(IMAGES), expected, atol=2e-4)


def test_features_do_not_depend_on_the_other_frames_in_a_batch(preset):
    encoder = encoders.load(preset[0])
    alone = np.concatenate([encoder.encode(image[None]) for image in IMAGES])
    np.testing.assert_array_equal(encoder.encode(IMAGES), alone)


def test_a_second_process_would_start_from_the_cached_graph(preset, monkeypatch):
    expected = encoders.load(preset[0]).encode(IMAGES)
    loading._build.cache_clear()
    monkeypatch.setattr(backbones, "_network", None)
    np.testing.assert_array_equal(encoders.load(preset[0]).encode(IMAGES), expected)


def test_changed_weights_are_noticed(preset, tmp_path):
    spec = dataclasses.replace(encoders.load(preset[0]).spec(1.0), encoder=str(tmp_path))
    write_preset(tmp_path, seed=1)
    with pytest.raises(UserError, match="has other weights"):
        VideoReader(spec).features("clip.mp4")


def test_unknown_encoders_and_pickled_weights_are_refused(tmp_path):
    with pytest.raises(UserError, match="Choose from dinov2-small"):
        encoders.load("dino")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(UserError, match="Pickled weights are not read"):
        pretrained.weights_hash(str(tmp_path))


def test_preprocessing_is_read_from_timm_and_transformers_files(tmp_path):
    statistics = (0.4, 0.5, 0.6), (0.1, 0.2, 0.3)
    timm = {"input_size": [3, 224, 224], "crop_pct": 0.95, "interpolation": "bicubic"}
    timm |= dict(zip(("mean", "std"), statistics, strict=True))
    found = preprocessing.read(str(tmp_path), {"pretrained_cfg": timm})
    assert found == preprocessing.Preprocessing(224, 235, "bicubic", *statistics, True)
    assert [found.corner(side) for side in (233, 235, 236)] == [round(4.5), round(5.5), 6]
    processor = {"size": {"shortest_edge": 256}, "crop_size": {"height": 224}, "resample": 2}
    processor |= {"do_center_crop": True, "image_mean": statistics[0], "image_std": statistics[1]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    found = preprocessing.read(str(tmp_path), {"model_type": "dinov2"})
    assert found == preprocessing.Preprocessing(224, 256, "bilinear", *statistics)


def as_jpeg(image, **options):
    stream = io.BytesIO()
    image.save(stream, "JPEG", **options)
    return stream.getvalue()


def test_a_bad_jpeg_costs_only_its_own_row():
    image = Image.fromarray(IMAGES[0])
    good = [as_jpeg(image), as_jpeg(image, progressive=True), as_jpeg(image.convert("L"))]
    bad = [b"", b"text", good[0][:30], good[0][:-200], b"\xff\xd8\xff\xd9"]
    table = good[0].index(b"\xff\xc4") + 5  # The code counts of the first Huffman table.
    bad += [
        good[0][:table] + b"\xff" * 16 + good[0][table + 16 :],
        good[0].replace(b"\xff\xc4", b"\xff\xc3"),
    ]
    from_jpeg = encoders.load("pixels").from_jpeg
    result = from_jpeg(tf.constant([*good, *bad, as_jpeg(image.resize((400, 8)))]))
    assert list(result["status"]) == [jpeg.OK] * 3 + [jpeg.NOT_JPEG] * 7 + [jpeg.TOO_LARGE]
    np.testing.assert_array_equal(result["features"][:3], from_jpeg(tf.constant(good))["features"])
    assert not result["features"][3:].numpy().any()
    assert not from_jpeg.get_concrete_function().captured_inputs


@needs_ffmpeg
def test_a_pretrained_encoder_sees_the_same_in_a_rotated_copy_and_in_a_jpeg(tmp_path):
    try:
        encoder = encoders.load("efficientnet-b0")
    except UserError as error:
        pytest.skip(str(error))
    upright, sideways = str(tmp_path / "upright.mp4"), str(tmp_path / "sideways.mp4")
    ffmpeg("-f", "lavfi", "-i", "mandelbrot=s=320x240:r=2", "-t", 1, "-crf", 4, upright)
    ffmpeg("-i", upright, "-vf", "transpose=clock", "-crf", 4, sideways)
    reader = VideoReader(encoder.spec(1.0))
    expected = reader.features(upright)
    assert cosines(reader.features(sideways), expected) < 0.95
    set_display_matrix(sideways, 0, -1, 1, 0)
    assert cosines(reader.features(sideways), expected) > 0.98
    still = ffmpeg("-i", upright, "-frames:v", 1, "-q:v", 1, "-f", "mjpeg", "-")
    assert cosines(encoder.from_jpeg(tf.constant([still]))["features"].numpy(), expected) > 0.97
