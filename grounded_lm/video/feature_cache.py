"""Features already computed, one file for each video and encoder, so that no work is redone."""

import dataclasses
import hashlib
import io
import json
import zipfile
from typing import Any

import numpy as np

from grounded_lm.precision import FLOAT32
from grounded_lm.storage import files
from grounded_lm.video.extraction import Request
from grounded_lm.video.spec import FeatureSpec

_VERSION = 1  # Raise it when decoding changes what a moment looks like.
# Such a file may be joined from short recordings, whose length a format-1 cache has wrong.
_JOINABLE = (".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob")


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    folder: str
    spec: FeatureSpec

    def entry(self, video: str, stamp: Any) -> str:
        """The file for this video as it is now. A changed video or encoder has another."""
        identity = [_VERSION, video, stamp, self.spec.weights, self.spec.preprocessing]
        if self.spec.precision != FLOAT32:
            identity.append(self.spec.precision)
        if video.lower().endswith(_JOINABLE):
            identity.append("joinable")
        return f"{self.folder}/{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}"

    @staticmethod
    def restore(entry: str, request: Request) -> str:
        """Adds what is known to a request, and gives the video's key if that was saved too.

        A damaged entry counts as absent.
        """
        if not files.is_file(entry):
            return ""
        content = io.BytesIO(files.read_bytes(entry))
        try:
            with np.lib.npyio.NpzFile(content) as stored:
                features = dict(zip(stored["moments"].tolist(), stored["features"], strict=True))
                length, cut = float(stored["length"]), bool(stored["cut"])
                key = str(stored.get("key", ""))
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
            return ""
        request.features, request.length, request.cut = features, length, cut
        return key

    @staticmethod
    def save(entry: str, request: Request, key: str) -> None:
        with files.writing(entry) as local, open(local, "wb") as stream:
            np.savez(
                stream,
                moments=list(request.features),
                features=np.stack(list(request.features.values())),
                length=request.length or 0.0,
                cut=request.cut,
                key=key,
            )
