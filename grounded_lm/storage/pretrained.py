"""Where pretrained weights are: on Hugging Face at a pinned revision, or in a user's folder."""

import contextlib
import dataclasses
import glob
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from grounded_lm.errors import UserError
from grounded_lm.storage import files

if TYPE_CHECKING:
    import numpy as np


@dataclasses.dataclass(frozen=True)
class HubModel:
    """Some files of a Hugging Face repository, as they are at one revision."""

    repository: str
    revision: str
    files: tuple[str, ...]

    def folder(self, flag: str) -> str:
        """Downloads the files once. `flag` is how a user gives a folder instead, as "--model"."""
        return self._cached_folder() or self._download(flag)

    def _cached_folder(self) -> str | None:
        """Looks on disk only, so that a model which is there never waits for the network."""
        import huggingface_hub

        for name in self.files:
            path = huggingface_hub.try_to_load_from_cache(
                self.repository, name, revision=self.revision
            )
            if not isinstance(path, str):
                return None
        return os.path.dirname(str(path))

    def _download(self, flag: str) -> str:
        import huggingface_hub

        try:
            for name in self.files:  # Each shows a progress bar, in bytes.
                path = huggingface_hub.hf_hub_download(
                    self.repository, name, revision=self.revision
                )
        except Exception as error:  # The client raises those of its own HTTP library too.
            raise UserError(
                f"{self.repository} cannot be downloaded from Hugging Face "
                f"({type(error).__name__}). Check the connection and the free disk space. Or put "
                f"{', '.join(self.files)} from https://huggingface.co/{self.repository}/tree/"
                f"{self.revision} in a folder, and give {flag}=FOLDER."
            ) from error
        return os.path.dirname(str(path))


# The vision tower is an encoder and the decoder is a model, so two packages need this one.
SMOLVLM2_NAME = "smolvlm2-256m"
SMOLVLM2 = HubModel(
    "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    "9cda5c165b28c68a52e9bb542d2b89f0f6963709",
    ("config.json", "preprocessor_config.json", "tokenizer.json", "model.safetensors"),
)


def cache_path(kind: str, identity: Any) -> str:
    """A file in the user's cache folder, named by a hash of the JSON value `identity`."""
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    return os.path.join(root, "grounded-lm", kind, key)


def weight_files(folder: str) -> list[str]:
    names = glob.glob("*.safetensors", root_dir=folder) + glob.glob("*.weights.h5", root_dir=folder)
    if not names:
        raise UserError(
            f"{folder} has no model.safetensors or model.weights.h5. Pickled weights are not read."
        )
    return [os.path.join(folder, name) for name in sorted(names)]


@contextlib.contextmanager
def tensors(folder: str, prefix: str = "") -> Iterator[Callable[[str], "np.ndarray"]]:
    """Gives a function from a name, which the files may put `prefix` before, to a float32 tensor.

    A ValueError inside the block counts as weights that do not fit the model.
    """
    import ml_dtypes  # noqa: F401  Lets NumPy read bfloat16.
    import safetensors

    holders: dict[str, Any] = {}  # The open file of each tensor.

    def read(name: str) -> "np.ndarray":
        stored = name if name in holders else prefix + name
        if stored not in holders:
            raise UserError(f"the weights in {folder} lack {name}. Restore the folder.")
        return holders[stored].get_tensor(stored).astype("float32", copy=False)

    try:
        with contextlib.ExitStack() as stack:
            for path in weight_files(folder):
                holder = stack.enter_context(safetensors.safe_open(path, "np"))
                holders.update(dict.fromkeys(holder.keys(), holder))
            yield read
    except (safetensors.SafetensorError, ValueError) as error:
        cause = str(error).strip().split("\n")[0]
        raise UserError(
            f"the weights in {folder} are damaged or do not fit its config.json ({cause}). "
            "Restore the folder."
        ) from error


def weights_hash(folder: str) -> str:
    """The SHA-256 of a folder's weight file or, if there are several, that of their hashes."""
    digests = [_file_hash(path) for path in weight_files(folder)]
    if len(digests) == 1:
        return digests[0]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def _file_hash(path: str) -> str:
    """Reads a file once, and remembers its hash for as long as the file stays untouched."""
    with files.open_bytes(path) as stream:
        status = os.fstat(stream.fileno())
        # Unlike the time of modification, the time of change cannot be set back.
        identity = [os.path.realpath(path), status.st_ino, status.st_size, status.st_ctime_ns]
        note = cache_path("hashes", identity)
        with contextlib.suppress(UserError):
            return str(files.read_json(note))
        digest = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    with contextlib.suppress(UserError):  # Without a cache, the next start is only slower.
        files.write_lines(note, [json.dumps(digest)])
    return str(digest)
