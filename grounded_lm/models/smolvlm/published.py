"""Finds a SmolVLM2's files, as Transformers saves them, and reads what they say of the decoder."""

import dataclasses
import functools
import os
from typing import TYPE_CHECKING, Any

from grounded_lm.errors import UserError
from grounded_lm.models.smolvlm.settings import SmolVLMSettings
from grounded_lm.storage import files, pretrained
from grounded_lm.storage.pretrained import SMOLVLM2, SMOLVLM2_NAME
from grounded_lm.video import architecture, catalog

if TYPE_CHECKING:
    from grounded_lm.models.smolvlm.answers import Answers


def config_in(folder: str) -> Any:
    return files.read_json(os.path.join(folder, "config.json"))


def is_model(name: str) -> bool:
    """Whether this is the model's name, or a folder with the same architecture."""
    if name == SMOLVLM2_NAME:
        return True
    if not os.path.isfile(os.path.join(name, "config.json")):
        return False
    config = config_in(name)
    return isinstance(config, dict) and config.get("model_type") == architecture.SMOLVLM


def _sizes(folder: str) -> dict[str, Any]:
    """Transformers leaves a value out of config.json where it is Llama's default."""
    try:
        text = config_in(folder)["text_config"]
        rotary = text.get("rope_parameters") or text.get("rope_scaling") or {}
        heads = text.get("num_attention_heads", 32)
        sizes = {
            "vocabulary_size": text["vocab_size"],
            "depth": text.get("num_hidden_layers", 32),
            "width": text["hidden_size"],
            "mlp_width": text["intermediate_size"],
            "heads": heads,
            "key_heads": text.get("num_key_value_heads") or heads,
            "head_width": text.get("head_dim") or text["hidden_size"] // heads,
            "rotary_base": float(rotary.get("rope_theta", text.get("rope_theta", 10_000))),
            "norm_epsilon": text.get("rms_norm_eps", 1e-6),
        }
        if min(sizes.values()) <= 0:
            raise ValueError("a size is not positive")
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise UserError(
            f"{folder}/config.json does not give the decoder's sizes ({error}). Restore the file."
        ) from error
    is_plain = (
        text.get("model_type", "llama") == "llama"
        and text.get("hidden_act", "silu") == "silu"
        and rotary.get("rope_type", rotary.get("type", "default")) == "default"
        and not (text.get("attention_bias") or text.get("mlp_bias"))
    )
    if not is_plain:
        raise UserError(
            f"the decoder in {folder} is not SmolVLM2's: a Llama with SiLU, no biases and "
            "unscaled positions. Give a folder with that architecture."
        )
    return sizes


def tokenizer_in(folder: str) -> "Answers":
    path = os.path.join(folder, "tokenizer.json")
    try:
        return _parse_tokenizer(files.read_bytes(path))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is not SmolVLM2's tokenizer ({error}). Restore it.") from error


@functools.lru_cache(maxsize=2)
def _parse_tokenizer(content: bytes) -> "Answers":
    from grounded_lm.models.smolvlm.answers import Answers
    from grounded_lm.text.byte_pairs import BytePairs

    return Answers(BytePairs(content))


def folder_of(name: str, flag: str) -> str:
    """The files of a name or folder. `flag` is how the user gave it."""
    if not is_model(name):
        raise UserError(
            f"{flag}={name} is not a SmolVLM2. Give {SMOLVLM2_NAME}, or a folder with "
            f"{', '.join(SMOLVLM2.files)}."
        )
    return SMOLVLM2.folder(flag) if name == SMOLVLM2_NAME else os.path.abspath(name)


def describe(settings: SmolVLMSettings, name: str, flag: str) -> SmolVLMSettings:
    """Fills in which weights `name` holds, and their sizes."""
    folder = folder_of(name, flag)
    sizes, tokenizer = _sizes(folder), tokenizer_in(folder)
    if len(tokenizer) != sizes["vocabulary_size"]:
        raise UserError(
            f"{folder} has a tokenizer of {len(tokenizer):,} entries, but its config.json says "
            f"{sizes['vocabulary_size']:,}. Restore the folder."
        )
    is_named = name == SMOLVLM2_NAME
    return dataclasses.replace(
        settings,
        weights=name if is_named else folder,
        repository=SMOLVLM2.repository if is_named else "",
        revision=SMOLVLM2.revision if is_named else "",
        weights_hash=pretrained.weights_hash(folder),
        tokenizer_hash=tokenizer.hash,
        **sizes,
    )


def find(settings: SmolVLMSettings) -> str:
    """The folder with the very weights that these settings name. Any others are refused."""

    def holds_them(folder: str) -> bool:
        return (
            is_model(folder)
            and pretrained.weights_hash(folder) == settings.weights_hash
            and tokenizer_in(folder).hash == settings.tokenizer_hash
        )

    moved = os.environ.get(catalog.FOLDER_VARIABLE)
    if moved and holds_them(moved):
        return moved
    folder = settings.weights
    if settings.repository:
        published = dataclasses.replace(
            SMOLVLM2, repository=settings.repository, revision=settings.revision
        )
        folder = published.folder(catalog.FOLDER_VARIABLE)
    if not holds_them(folder):
        raise UserError(
            f"the model is built on the weights of {settings.weights} "
            f"({settings.weights_hash[:8]}), which are gone or have changed. "
            f"Set {catalog.FOLDER_VARIABLE}=FOLDER to say where they are."
        )
    return folder
