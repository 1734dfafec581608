"""Finding the video or the features that a row names."""

import collections
import functools
import os
import unicodedata
from collections.abc import Collection, Sequence

from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import feature_files
from grounded_lm.formats.suffixes import IMAGE_SUFFIXES, SOUND_SUFFIXES, VIDEO_SUFFIXES
from grounded_lm.storage import files


def bare_name(media: str) -> str:
    """A path or name without its media suffix. Other dots are part of the name."""
    base, suffix = os.path.splitext(media)
    return base if suffix.lower() in (*VIDEO_SUFFIXES, *feature_files.SUFFIXES) else media


def _parts(path: str) -> list[str]:
    """A path's folders and bare name. macOS and other systems spell accents in different ways."""
    path = unicodedata.normalize("NFC", bare_name(path)).replace("\\", "/")
    return [part for part in path.split("/") if part not in ("", ".", "..")] or [""]


def _shared_ending(first: Sequence[str], second: Sequence[str]) -> int:
    count = 0
    while count < min(len(first), len(second)) and first[-1 - count] == second[-1 - count]:
        count += 1
    return count


def closest(path: str, others: Sequence[str]) -> list[str]:
    """Those of `others` whose last folders agree best with a path's."""
    shared = {other: _shared_ending(_parts(path), _parts(other)) for other in others}
    most = max(shared.values())
    return [other for other in others if shared[other] == most]


def short_names(*groups: Collection[str]) -> dict[str, str]:
    """Names each media file by its stem, with folders where one group has that stem twice."""
    parts = {}
    depths: dict[str, int] = collections.defaultdict(lambda: 1)
    for group in groups:
        by_stem = collections.defaultdict(set)
        for path in group:
            base, suffix = os.path.splitext(path)
            parts[path] = _parts(base if suffix.lower() in SOUND_SUFFIXES else path)
            by_stem[parts[path][-1]].add(tuple(parts[path]))
        for stem, namesakes in by_stem.items():
            while len({namesake[-depths[stem] :] for namesake in namesakes}) < len(namesakes):
                depths[stem] += 1
    names = {}
    for path, own in parts.items():
        depth = depths[own[-1]]
        names[path] = "/".join(own[-depth:])
    return names


def without_previews(paths: Sequence[str]) -> Sequence[str]:
    """A GIF or a folder of frames that is named like a video file was made from it."""
    real = [path for path in paths if bare_name(path) != path and not path.lower().endswith(".gif")]
    return real or paths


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
        self._listings: dict[str, set[str]] = {}
        # The name that each address was found for, and whether its folders had to be dropped.
        self._claims: dict[str, tuple[str, bool]] = {}
        self.find = functools.lru_cache(maxsize=1 << 16)(self._find)

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._listings[folder] = set(files.walk(folder))
        return self._listings[folder]

    def _is_file(self, path: str) -> bool:
        """A bucket is listed once, and not asked about each file."""
        if not files.is_remote(path):
            return os.path.isfile(path)
        for folder in (self._root, self._home):
            if path.startswith(f"{folder.rstrip('/')}/"):
                return path in self._listing(folder)
        return path in self._listing(os.path.dirname(path))

    @functools.cached_property
    def _paths(self) -> list[str]:
        """The files of the wanted kind, and for videos the folders that hold frames."""
        if self._one_file:
            return [self._root]
        found = set()
        for path in self._listing(self._root):
            if path.lower().endswith(self._suffixes):
                found.add(path)
            elif path.lower().endswith(IMAGE_SUFFIXES) and not self._wants_features:
                found.add(os.path.dirname(path))
        # A folder with videos or their thumbnails in it is not itself a video.
        holders = {os.path.dirname(path) for path in found}
        return sorted(found - holders - {self._root.rstrip("/")})

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for path in self._paths:
            found[_parts(path)[-1]].append(path)
        return found

    @functools.cached_property
    def _by_entry_name(self) -> dict[str, list[str]]:
        """The videos inside files that hold many. They are opened only if a name is not a file."""
        found = collections.defaultdict(list)
        for path in self._paths:
            if not self._wants_features or path.lower().endswith(".npy"):
                continue
            try:
                with files.local_file(path) as local:
                    names = feature_files.names(local)
            except MediaError:
                if self._one_file:
                    raise
                continue
            for name in names:
                found[_parts(name)[-1]].append(f"{path}#{name}")
        return found

    def _as_path(self, media: str) -> str:
        if self._given and feature_files.is_features(media) != self._wants_features:
            return ""
        path, _ = feature_files.split_address(media)
        spellings = [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
        for folder in dict.fromkeys([self._root, self._home]):
            for name in dict.fromkeys(spellings):
                full = name if files.is_remote(name) else files.absolute(os.path.join(folder, name))
                if self._is_file(full):
                    return full + media[len(path) :]
                if _holds_only_frames(full) and not self._has_video_twin(full):
                    return full
        return ""

    def _has_video_twin(self, folder: str) -> bool:
        return any(self._is_file(folder + suffix) for suffix in VIDEO_SUFFIXES)

    def _namesakes(self, name: str) -> list[str]:
        # ActivityNet's annotations put v_ before the YouTube id, and downloads may not.
        spellings = (name, name.removeprefix("v_"))
        for spelling in spellings:
            if spelling in self._by_file_name:
                return self._by_file_name[spelling]
        for spelling in spellings:
            if spelling in self._by_entry_name:
                return self._by_entry_name[spelling]
        return []

    def _was_moved(self, folders: Sequence[str], address: str) -> bool:
        """Whether old/place/intro.mp4 may be the place/intro.mp4 or intro.mp4 below the root."""
        inside = _parts(os.path.dirname(address)[len(self._root) :])
        inside = [part for part in inside if part]
        if _shared_ending(folders, inside) < len(inside):
            return False
        # If the root has the row's own folder, the video is missing from that.
        dropped = folders[len(folders) - len(inside) - 1]
        return dropped not in self._top_folders

    @functools.cached_property
    def _top_folders(self) -> set[str]:
        inside = [_parts(path[len(self._root) :]) for path in self._paths]
        return {parts[0] for parts in inside if len(parts) > 1}

    def _claim(self, media: str, address: str, moved: bool) -> tuple[str, str]:
        """Two videos that are named alike but for their folders cannot both be one file."""
        other, other_moved = self._claims.setdefault(address, (media, moved))
        if (moved or other_moved) and _parts(other) != _parts(media):
            raise UserError(
                f"both {other} and {media} would be {address}. Give --videos or --features the "
                "folder that these paths start from."
            )
        return address, ""

    def _find(self, media: str) -> tuple[str, str]:
        """The address of the media, or else the reason that there is none."""
        if media.startswith(("http://", "https://")):
            return "", f"{media} is a web address. Download the video first"
        path = self._as_path(media)
        if path:
            return self._claim(media, path, moved=False) if self._given else (path, "")
        if bare_name(media) != media and not self._given:
            return "", f"{os.path.join(self._home, media)} does not exist"

        *folders, name = _parts(media)
        namesakes = self._namesakes(name)
        found = []
        for address in namesakes:
            if _shared_ending(folders, _parts(address)[:-1]) == len(folders):
                found.append(address)
        moved = not found
        if moved:
            found = [address for address in namesakes if self._was_moved(folders, address)]
            found = closest(media, found) if found else []
        if not found:
            kind = "features" if self._wants_features else "video"
            return "", f"{self._root} has no {kind} named {'/'.join([*folders, name])}"
        suffix = os.path.splitext(media)[1].lower()
        same_kind = [address for address in found if suffix and address.lower().endswith(suffix)]
        if len({bare_name(address) for address in found}) == 1:
            found = same_kind or list(without_previews(found))
        if len(found) > 1:
            return "", f"{media} could be {found[0]} or {found[-1]}"
        return self._claim(media, found[0], moved)


def _holds_only_frames(path: str) -> bool:
    if not os.path.isdir(path):
        return False
    names = [name.lower() for name in files.names_in(path)]
    has_frames = any(name.endswith(IMAGE_SUFFIXES) for name in names)
    return has_frames and not any(name.endswith(VIDEO_SUFFIXES) for name in names)
