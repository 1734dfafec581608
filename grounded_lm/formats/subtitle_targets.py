"""Which videos a command was given, and where the subtitles of each one go."""

import os
from collections.abc import Mapping, Sequence

from grounded_lm.errors import UserError
from grounded_lm.formats import subtitle_output
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.storage import files


def find_videos(arguments: Sequence[str]) -> dict[str, str]:
    """Maps each video to its name inside the folder that was given. Folders are searched."""
    found: dict[str, tuple[str, str]] = {}  # By absolute path, so that none comes twice.
    for argument in arguments:
        if not files.is_folder(argument):
            files.open_bytes(argument).close()
            found.setdefault(files.absolute(argument), (argument, os.path.basename(argument)))
            continue
        videos = [path for path in files.walk(argument) if path.lower().endswith(VIDEO_SUFFIXES)]
        if not videos:
            raise UserError(f"{argument} holds no videos. Check the path, or name the files.")
        for path in videos:
            found.setdefault(files.absolute(path), (path, os.path.relpath(path, argument)))
    if not found:
        raise UserError("no video was given. Give video files or a folder.")
    return dict(found.values())


def targets(videos: Mapping[str, str], out: str | None, format: str, flag: str) -> dict[str, str]:
    """Maps each video to its subtitle file: `out` itself, one in that folder, or one beside it."""
    is_one_file = bool(out and subtitle_output.format_of(out))
    if out and not is_one_file and files.is_file(out):
        raise UserError(
            f"{out} is a file. Give {flag} a folder, or a new .srt, .vtt or .json file."
        )
    owners: dict[str, str] = {}
    for path, name in videos.items():
        if out and is_one_file:
            target = out
        else:
            place = os.path.join(out, name) if out else path
            target = f"{os.path.splitext(place)[0]}.{format}"
        if owners.setdefault(target, path) != path:
            advice = f"Give {flag} a folder" if is_one_file else "Do them separately"
            raise UserError(f"{owners[target]} and {path} would both write {target}. {advice}.")
    return {path: target for target, path in owners.items()}
