"""The decoder against a plain NumPy Llama that reads the same files."""

import dataclasses
import json
import random
import types

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
import tokenizers

from grounded_lm import presets
from grounded_lm.data import sentences
from grounded_lm.decoding import scoring
from grounded_lm.errors import UserError
from grounded_lm.models import families
from grounded_lm.models.contract import Context, Parents
from grounded_lm.models.smolvlm import SmolVLM, published
from grounded_lm.video import catalog
from tests.models.smolvlm import tiny_weights as tiny

QUESTION = "Is <global-img> a cat?"
NUM_FRAMES = [1, 0, 3, 0]
FRAMES = np.random.default_rng(0).normal(size=(4, 3, tiny.FRAME_TOKENS * tiny.WIDTH)).astype("f4")


def llama(weights, embeddings):
    """Log-probabilities [T, V] after each of the embeddings [T, H]."""
    length, half = len(embeddings), tiny.HEAD_WIDTH // 2
    angles = np.arange(length)[:, None, None] * tiny.ROTARY_BASE ** (-np.arange(half) / half)

    def norm(inputs, scale):
        return scale * inputs / np.sqrt(np.mean(inputs**2, -1, keepdims=True) + tiny.EPSILON)

    def heads(values):
        split = values.reshape(length, -1, tiny.HEAD_WIDTH)
        return np.repeat(split, tiny.HEADS // split.shape[1], axis=1)

    def rotate(values):
        turned = (values[..., :half] + 1j * values[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)

    hidden = embeddings.astype(np.float64)
    for layer in range(tiny.LAYERS):
        root = f"model.text_model.layers.{layer}."
        own = {name.split(".")[-2]: w.T for name, w in weights.items() if name.startswith(root)}
        inputs = norm(hidden, own["input_layernorm"])
        query, key, value = (heads(inputs @ own[f"{part}_proj"]) for part in "qkv")
        scores = np.einsum("qhw,khw->hqk", rotate(query), rotate(key)) / tiny.HEAD_WIDTH**0.5
        shares = np.exp(scores) * np.tri(length)
        mixed = np.einsum("hqk,khw->qhw", shares / shares.sum(-1, keepdims=True), value)
        hidden = hidden + mixed.reshape(length, -1) @ own["o_proj"]
        inputs = norm(hidden, own["post_attention_layernorm"])
        gate = inputs @ own["gate_proj"]
        hidden = hidden + gate / (1 + np.exp(-gate)) * (inputs @ own["up_proj"]) @ own["down_proj"]
    logits = norm(hidden, weights["model.text_model.norm.weight"]) @ weights["lm_head.weight"].T
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="module")
def settings(folder):
    return SmolVLM().open_pretrained(folder, QUESTION)[0].model


@pytest.fixture(scope="module")
def reference(folder):
    weights = safetensors.numpy.load_file(f"{folder}/model.safetensors")
    table = weights["model.text_model.embed_tokens.weight"]
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.encode_special_tokens = True
    start, end, around, whole = (table[[tokenizer.token_to_id(name)]] for name in tiny.CONTROL)

    def embed(text):
        return table[tokenizer.encode(text).ids]

    def token_log_probs(text, clip):
        parts = [start, embed("User:")]
        for frame in FRAMES[clip, : NUM_FRAMES[clip]]:
            parts += [around, whole, frame.reshape(-1, tiny.WIDTH), around]
        parts += [embed(QUESTION if NUM_FRAMES[clip] else f" {QUESTION}"), end]
        answer = tokenizer.encode(f" {text.capitalize()}.").ids
        parts += [embed("\nAssistant:"), table[answer[:-1]]]
        return llama(weights, np.concatenate(parts))[-len(answer) :][range(len(answer)), answer]

    return token_log_probs


def laid_out(folder, texts, clips):
    tokenizer = published.tokenizer_in(folder)
    pieces = tokenizer.encode(tf.constant(texts)).pieces
    context = Context(tf.constant(FRAMES), tf.constant(NUM_FRAMES))
    return context, sentences.from_pieces(tokenizer, pieces, tf.constant(clips), NUM_FRAMES, 0)


@pytest.fixture(scope="module")
def forest():
    """Texts that share many prefixes, in trees of several blocks, and their clips."""
    rng = random.Random(0)
    texts = [" ".join(rng.choices(["a", "cat", "runs"], k=rng.randint(1, 7))) for _ in range(120)]
    texts.append("the dog. " * 30 + "plays")
    return texts, rng.choices(range(4), k=len(texts))


@pytest.mark.parametrize(
    "score",
    [scoring.score_tree, scoring.score_grid, tf.function(scoring.score_grid, jit_compile=True)],
    ids=["tree", "grid", "xla"],
)
def test_equals_a_plain_llama(folder, settings, reference, forest, score):
    model = families.build_model(settings)
    model.tokens_at_once = 500
    found = score(model, *laid_out(folder, *forest)).numpy()
    for row, text, clip in zip(found, *forest, strict=True):
        wanted = reference(text, clip)
        np.testing.assert_allclose(row[: len(wanted)], wanted, atol=2e-4)


def test_the_text_only_model_reads_the_prompt_without_video(folder, settings, reference):
    model = families.build_model(dataclasses.replace(settings, max_frames=0, feature_width=0))
    found = scoring.score_tree(model, *laid_out(folder, ["a cat runs"], [0]))[0]
    np.testing.assert_allclose(found, reference("a cat runs", 1), atol=2e-4)


def test_single_steps_equal_a_plain_llama_when_rows_are_reordered(folder, settings, reference):
    texts, clips = ["a cat runs", "the dog plays", "a man jumps", "the cat plays"], [2, 1, 0, 2]
    context, laid = laid_out(folder, texts, clips)
    wanted = np.array([reference(text, clip) for text, clip in zip(texts, clips, strict=True)])
    model, order = families.build_model(settings), np.arange(4)
    state = model.start(context).take(clips)
    for step in range(4):
        order, state = order[[1, 2, 3, 0]], state.take([1, 2, 3, 0])
        log_probs, state = model.advance(tf.gather(laid.inputs, order)[:, step : step + 1], state)
        found = log_probs.numpy()[range(4), 0, laid.targets.numpy()[order, step]]
        np.testing.assert_allclose(found, wanted[order, step], atol=2e-4)


@pytest.fixture(scope="module")
def adapted(settings):
    model, rng = (
        families.build_model(dataclasses.replace(settings, rank=2)),
        np.random.default_rng(0),
    )
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.2, weight.shape))
    return model


def test_new_adapters_change_nothing_and_only_they_learn(folder, settings, reference):
    model = families.build_model(dataclasses.replace(settings, rank=2))
    found = scoring.score_tree(model, *laid_out(folder, ["a cat runs"], [0]))[0]
    np.testing.assert_allclose(found, reference("a cat runs", 0), atol=2e-4)
    assert list(map(id, model.trainable_weights)) == list(map(id, model.transferable_weights()))
    assert all(2 in weight.shape[1:] for weight in model.transferable_weights())


def test_merging_keeps_the_scores(folder, settings, adapted, forest):
    inputs, merged = laid_out(folder, *forest), adapted.for_inference()
    wanted = scoring.score_tree(adapted, *inputs)
    assert not merged.trainable_weights
    np.testing.assert_allclose(scoring.score_tree(merged, *inputs), wanted, atol=5e-4)
    assert np.abs(scoring.score_tree(families.build_model(settings), *inputs) - wanted).max() > 1


def test_the_gradient_through_a_tree_matches_finite_differences(folder, adapted):
    inputs = laid_out(folder, ["a cat runs", "a cat plays", "the dog"], [0, 0, 1])
    weights = [weight.value for weight in adapted.trainable_weights]

    def total_and_gradients():
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(scoring.score_tree(adapted, *inputs))
        return total, tape.gradient(total, weights)

    for weight, gradient in zip(weights, total_and_gradients()[1], strict=True):
        before, length, totals = weight.numpy(), np.linalg.norm(gradient), []
        for step in (2e-3, -2e-3):
            weight.assign(before + step * gradient / length)
            totals.append(float(total_and_gradients()[0]))
        weight.assign(before)
        assert (totals[0] - totals[1]) / 4e-3 == pytest.approx(length, rel=0.02)


def test_changed_weights_are_refused_and_moved_ones_are_found(tmp_path, folder, monkeypatch):
    settings = SmolVLM().open_pretrained(tiny.write(tmp_path), None)[0].model
    tiny.write(tmp_path, seed=1)
    with pytest.raises(UserError, match="gone or have changed"):
        families.build_model(settings)
    monkeypatch.setenv(catalog.FOLDER_VARIABLE, folder)
    assert published.find(settings) == folder


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_scaling": {"rope_type": "llama3"}}, "unscaled positions"),
        ({"attention_bias": True}, "no biases"),
        ({"hidden_size": "wide"}, "the decoder's sizes"),
        ({"vocab_size": 9}, "tokenizer of"),
        ({"intermediate_size": 9}, "do not fit"),
        ({"num_hidden_layers": 3}, "lack"),
    ],
)
def test_a_folder_of_another_architecture_is_refused(tmp_path, change, message):
    tiny.write(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["text_config"] |= change
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        families.build_model(SmolVLM().open_pretrained(str(tmp_path), None)[0].model)


def test_a_tokenizer_with_other_rules_is_refused(tmp_path):
    tiny.write(tmp_path)
    described = json.loads((tmp_path / "tokenizer.json").read_text())
    (tmp_path / "tokenizer.json").write_text(
        json.dumps(described | {"normalizer": {"type": "NFC"}})
    )
    with pytest.raises(UserError, match="other rules"):
        SmolVLM().open_pretrained(str(tmp_path), None)


def test_a_folder_wins_over_the_name(tmp_path, monkeypatch):
    tiny.write(tmp_path / "smolvlm2-256m")
    monkeypatch.chdir(tmp_path)
    config, features = SmolVLM().open_pretrained("smolvlm2-256m", None)
    assert config.model.depth == tiny.LAYERS
    assert features.width == tiny.FRAME_TOKENS * tiny.WIDTH
    assert catalog.feature_spec("smolvlm2-256m") == features


def training_data(features=None, texts=10):
    return types.SimpleNamespace(features=features, total={"clips": 10, "texts": texts}.get)


def test_adapters_move_less_with_few_texts_a_clip_unless_they_are_inherited(folder, adapted):
    preset = dataclasses.replace(presets.get("smolvlm_text").model, weights=folder)

    def scale(texts, parents):
        return SmolVLM().resolve(preset, training_data(texts=texts), parents).adapter_scale

    assert [scale(texts, Parents()) for texts in (20, 320, 999)] == [0.5, 2, 2]
    assert scale(20, Parents(init_from=adapted)) == adapted.config.adapter_scale == 2


def test_a_new_run_takes_the_decoder_of_its_encoder_wherever_that_is(tmp_path, folder, monkeypatch):
    features = dataclasses.replace(catalog.feature_spec(folder), encoder=str(tmp_path / "gone"))
    data, preset = training_data(features), presets.get("smolvlm_text").model
    with pytest.raises(UserError, match=catalog.FOLDER_VARIABLE):
        SmolVLM().resolve(preset, data, Parents())
    monkeypatch.setenv(catalog.FOLDER_VARIABLE, folder)
    assert SmolVLM().resolve(preset, data, Parents()).weights == folder


def test_adapters_are_not_carried_over_to_other_weights(tmp_path, adapted):
    data = training_data()
    parents = Parents(init_from=adapted, paths={"init_from": "runs/old"})
    other = dataclasses.replace(adapted.config, weights=tiny.write(tmp_path, seed=1))
    with pytest.raises(UserError, match="runs/old adapts other weights"):
        SmolVLM().resolve(other, data, parents)
