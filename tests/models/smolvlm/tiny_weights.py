"""A tiny random SmolVLM2, in the files that Transformers would save."""

import tokenizers

from tests.video import towers

WIDTH, MLP, HEADS, KEY_HEADS, HEAD_WIDTH, LAYERS = 16, 24, 4, 2, 6, 2
ROTARY_BASE, EPSILON = 100.0, 1e-5
FRAME_TOKENS = 4
CONTROL = ["<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>"]
CORPUS = [
    "User: What is happening? Answer with one short, simple sentence.\nAssistant",
    " A The a the cat dog man bird runs is playing jumps on couch plays",
]


def _tokenizer():
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = steps.Sequence([steps.Digits(True), steps.ByteLevel(False)])
    trainer = tokenizers.trainers.BpeTrainer(
        initial_alphabet=steps.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(CONTROL)
    return tokenizer


def _decoder(vocabulary_size, seed):
    tensors = towers.Tensors(seed)
    tensors.add("model.text_model.embed_tokens.weight", vocabulary_size, WIDTH, std=1.0)
    tensors.add("model.text_model.norm.weight", WIDTH, mean=2.0)
    tensors.add("lm_head.weight", vocabulary_size, WIDTH)
    shapes = {
        "self_attn.q_proj": (HEADS * HEAD_WIDTH, WIDTH),
        "self_attn.k_proj": (KEY_HEADS * HEAD_WIDTH, WIDTH),
        "self_attn.v_proj": (KEY_HEADS * HEAD_WIDTH, WIDTH),
        "self_attn.o_proj": (WIDTH, HEADS * HEAD_WIDTH),
        "mlp.gate_proj": (MLP, WIDTH),
        "mlp.up_proj": (MLP, WIDTH),
        "mlp.down_proj": (WIDTH, MLP),
    }
    for layer in range(LAYERS):
        root = f"model.text_model.layers.{layer}"
        tensors.add(f"{root}.input_layernorm.weight", WIDTH, mean=1.0)
        tensors.add(f"{root}.post_attention_layernorm.weight", WIDTH, mean=1.0)
        for name, shape in shapes.items():
            tensors.add(f"{root}.{name}.weight", *shape)
    return tensors


def write(folder, seed=0):
    """Returns the folder as a string, which serves as a model and as an encoder."""
    config, tensors, processor = towers.smolvlm_vision(WIDTH, seed)
    tokenizer = _tokenizer()
    config["text_config"] = {
        "model_type": "llama",
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": WIDTH,
        "intermediate_size": MLP,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "head_dim": HEAD_WIDTH,
        "rope_theta": ROTARY_BASE,
        "rms_norm_eps": EPSILON,
    }
    tensors |= _decoder(tokenizer.get_vocab_size(), seed)
    path = towers.write(folder, config, tensors, processor)
    tokenizer.save(str(folder / "tokenizer.json"))
    return path
