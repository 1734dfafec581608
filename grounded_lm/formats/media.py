"""Finding the video or the features that a row names."""

import collections
import contextlib
import functools
import itertools
import os
import unicodedata

from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import feature_files
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.storage import files


def bare_name(media: str) -> str:
    """A path or name without its media suffix. Other dots are part of the name."""
    base, suffix = os.path.splitext(media)
    return base if suffix.lower() in (*VIDEO_SUFFIXES, *feature_files.SUFFIXES) else media


class Finder:
    """Looks in --videos or --features, or else in the folder that the source is in."""

    def __init__(self, home: str, videos: str = "", features: str = "") -> None:
        self._home = home
        self._given = videos or features
        self._root = self._given or home
        self._suffixes: tuple[str, ...] = feature_files.SUFFIXES if features else VIDEO_SUFFIXES
        self._wants_features = bool(features)
        self._one_file = bool(features) and files.is_file(features)
        if self._given and not self._one_file and not files.is_folder(self._given):
            raise UserError(f"{self._given} is not a folder. Check the path.")
        self.find = functools.lru_cache(maxsize=1 << 16)(self._find)

    @functools.cached_property
    def _paths(self) -> list[str]:
        paths = [self._root] if self._one_file else files.walk(self._root)
        return [path for path in paths if path.lower().endswith(self._suffixes)]

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for path in self._paths:
            found[unicodedata.normalize("NFC", os.path.basename(bare_name(path)))].append(path)
        return found

    @functools.cached_property
    def _by_entry_name(self) -> dict[str, list[str]]:
        """The videos inside files that hold many. They are opened only if a name is not a file."""
        found = collections.defaultdict(list)
        for path in self._paths if self._wants_features else ():
            if not path.lower().endswith(".npy"):
                ignored = () if self._one_file else (MediaError,)
                with contextlib.suppress(*ignored), files.local_file(path) as local:
                    for name in feature_files.names(local):
                        found[bare_name(name)].append(f"{path}#{name}")
        return found

    def _as_path(self, media: str) -> str:
        if self._given and feature_files.is_features(media) != self._wants_features:
            return ""
        path, _ = feature_files.split_address(media)
        # macOS and other systems spell an accented letter in different ways.
        spellings = [path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
        for folder, name in dict.fromkeys(itertools.product([self._root, self._home], spellings)):
            full = name if files.is_remote(name) else files.absolute(os.path.join(folder, name))
            if files.is_file(full):
                return full + media[len(path) :]
        return ""

    def _find(self, media: str) -> tuple[str, str]:
        """The address of the media, or else the reason that there is none."""
        if media.startswith(("http://", "https://")):
            return "", f"{media} is a web address. Download the video first"
        if path := self._as_path(media):
            return path, ""
        name = bare_name(media)
        if name != media and not self._given:
            return "", f"{os.path.join(self._home, media)} does not exist"
        base = unicodedata.normalize("NFC", os.path.basename(name))
        # ActivityNet's annotations put v_ before the YouTube id, and downloads may not.
        names = (base, base.removeprefix("v_"))
        found = next((self._by_file_name[n] for n in names if n in self._by_file_name), None)
        found = found or next(
            (self._by_entry_name[n] for n in names if n in self._by_entry_name), []
        )
        found = [path for path in found if bare_name(path).endswith(f"/{name}")] or found
        if len({bare_name(path) for path in found}) > 1:
            return "", f"{media} could be {found[0]} or {found[-1]}"
        kind = "features" if self._wants_features else "video"
        return (found[0], "") if found else ("", f"{self._root} has no {kind} named {base}")
