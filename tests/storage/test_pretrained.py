import hashlib
import os

import huggingface_hub.constants
import pytest

from grounded_lm.errors import UserError
from grounded_lm.storage import pretrained

MODEL = pretrained.HubModel("owner/model", "a" * 40, ("config.json", "model.safetensors"))


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """An empty cache and no network. Holds the revision of each attempt to download."""
    attempts = []

    def refuse(repository, name, revision):
        attempts.append(revision)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    return attempts


def test_without_a_network_the_error_says_how_to_supply_a_folder(downloads):
    with pytest.raises(UserError, match=r"put config\.json, model\.safetensors .* --model=FOLDER"):
        MODEL.folder("--model")
    assert downloads == [MODEL.revision]


def test_only_a_whole_cached_model_does_without_the_network(downloads, tmp_path):
    folder = tmp_path / "models--owner--model/snapshots" / MODEL.revision
    folder.mkdir(parents=True)
    (folder / "config.json").touch()
    with pytest.raises(UserError):
        MODEL.folder("--model")
    (folder / "model.safetensors").touch()
    assert MODEL.folder("--model") == str(folder)
    assert len(downloads) == 1


def test_a_hash_is_remembered_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(b"first")
    assert pretrained.weights_hash(str(tmp_path)) == hashlib.sha256(b"first").hexdigest()
    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", None)
        assert pretrained.weights_hash(str(tmp_path)) == hashlib.sha256(b"first").hexdigest()
    before = weights.stat()
    weights.write_bytes(b"other")
    while weights.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock is coarse.
        weights.touch()
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert pretrained.weights_hash(str(tmp_path)) == hashlib.sha256(b"other").hexdigest()
