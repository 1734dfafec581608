"""Turns --recogniser into a folder that CTranslate2 loads, downloading and converting once."""

import os
import re
import tempfile

import huggingface_hub

from grounded_lm import cli
from grounded_lm.errors import UserError
from grounded_lm.speech import conversion
from grounded_lm.storage import files, pretrained

SIZES = (
    *("tiny", "base", "small", "medium", "tiny.en", "base.en", "small.en", "medium.en"),
    *("large-v2", "large-v3", "large-v3-turbo"),
)
_ALIASES = {"large": "large-v3", "turbo": "large-v3-turbo"}
# The checkpoints that have been run with this code. The others follow their main branch.
_REVISIONS = {
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
}
_SETTINGS = ("config.json", "generation_config.json", *conversion.COPIED)
# Weights in Hugging Face's layout, whole or in shards, and in CTranslate2's. Never a pickle.
_WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors", "model.bin", "vocabulary.*")
_CONVERSION_VERSION = 1  # Raise it when `conversion` would write something else.


def _download(repository: str) -> str:
    if repository in _REVISIONS:
        names = (*_SETTINGS, "model.safetensors")
        return pretrained.HubModel(repository, _REVISIONS[repository], names).folder("--recogniser")
    try:
        return str(
            huggingface_hub.snapshot_download(repository, allow_patterns=[*_SETTINGS, *_WEIGHTS])
        )
    except Exception as error:  # The client raises those of its own HTTP library too.
        raise UserError(
            f"{repository} is not a folder, and cannot be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name, the connection and the free disk space."
        ) from error


def _source(name: str) -> str:
    if os.path.isdir(name):
        return name
    size = _ALIASES.get(name, name)
    if size in SIZES:
        return _download(f"openai/whisper-{size}")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):  # OWNER/NAME
        return _download(name)
    raise UserError(
        f"--recogniser={name} is not a local folder, a Hugging Face name such as "
        f"openai/whisper-tiny, or one of the sizes {', '.join(SIZES)}."
    )


def _require(folder: str, names: tuple[str, ...]) -> None:
    for name in names:
        if not os.path.isfile(os.path.join(folder, name)):
            raise UserError(
                f"{folder} has no {name}. If it is a Whisper checkpoint, copy that file from the "
                "model that it was made from."
            )


def _converted(source: str, name: str) -> str:
    """The folder appears in the cache in one step, so a half-written one is never loaded."""
    settings = [os.path.join(source, each) for each in _SETTINGS]
    stamps = [files.stamp(path) for path in settings if os.path.exists(path)]
    identity = [_CONVERSION_VERSION, pretrained.weights_hash(source), stamps]
    target = pretrained.cache_path("whisper", identity)
    if os.path.isdir(target):
        return target
    cli.log(f"Converting {name} for CTranslate2. The result is kept in {target}.")
    with files.explained(target, "written"):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as scratch:
            partial = os.path.join(scratch, "model")
            os.mkdir(partial)
            conversion.convert(source, partial)
            try:
                os.rename(partial, target)
            except OSError:
                if not os.path.isdir(target):  # Otherwise another process was quicker.
                    raise
    return target


def locate(name: str) -> str:
    """`name` is a folder, a size or a Hugging Face name, in either library's layout."""
    source = _source(name)
    _require(source, ("config.json", "tokenizer.json"))
    if os.path.exists(os.path.join(source, "model.bin")):
        return source
    config = files.read_json(os.path.join(source, "config.json"))
    if not isinstance(config, dict) or config.get("model_type") != "whisper":
        raise UserError(f"{name} is not a Whisper model. Give one such as openai/whisper-small.")
    _require(source, conversion.COPIED)
    return _converted(source, name)
