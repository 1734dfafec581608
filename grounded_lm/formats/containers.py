"""Opens video and sound files with FFmpeg."""

import contextlib
import os
import warnings
from collections.abc import Iterator

import av

from grounded_lm.errors import MediaError
from grounded_lm.storage import files

_OPTIONS = {
    "protocol_whitelist": "file",  # A playlist under a video's name must not reach the network.
    "merge_pmt_versions": "1",  # Joined broadcast streams may number their tracks differently.
    "pattern_type": "none",  # A % in an image's name is only a character.
}
# Most formats have no use for some of them.
warnings.filterwarnings("ignore", "The demuxer did not use", module=__name__)


@contextlib.contextmanager
def opened(path: str) -> Iterator[av.container.InputContainer]:
    """Opens a media file, and turns FFmpeg's errors, then or later, into a `MediaError`."""
    if not files.exists(path):
        raise MediaError(path, "does not exist")
    if os.path.isfile(path) and not os.path.getsize(path):
        raise MediaError(path, "is empty")
    try:
        with contextlib.ExitStack() as stack:
            remote = files.is_remote(path)
            source = (
                stack.enter_context(files.open_bytes(path)) if remote else os.path.abspath(path)
            )
            yield stack.enter_context(av.open(source, "r", container_options=_OPTIONS))
    except av.FFmpegError as error:
        raise MediaError(path, f"is not a readable video ({error.strerror})") from error
