"""Published data sets in their native layouts."""

import os
import re
from collections.abc import Iterator
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import manifest, rows, tables
from grounded_lm.formats.rows import Row, Source
from grounded_lm.storage import files

MSVD_SENTENCES = {
    "train": "sents_train_lc_nopunc.txt",
    "validation": "sents_val_lc_nopunc.txt",
    "test": "sents_test_lc_nopunc.txt",
}
MSVD_MAPPINGS = ("youtube_mapping.txt", "youtube_video_to_id_mapping.txt")
MSVD_COLUMNS = {"videoid", "start", "end", "language", "description"}
LSMDC_LINE = re.compile(r"([^\t]+)(?:\t *\d+\.\d\d\.\d\d\.\d+ *){4}(?:\t([^\t]*).*)?")
MVAD_CUE = re.compile(r"^ *(\S+_DVS\d+\S*) *\n.*-->.*\n((?:.*\S.*(?:\n|\Z))*)", re.MULTILINE)


def _segment(where: str, video: str, start: Any, end: Any, text: str, split: str = "") -> Row:
    start, end = rows.seconds(start, where), rows.seconds(end, where)
    return Row(where, rows.segment_id(video, start, end), [text], video, start, end, split, video)


def _pairs(source: Source, expected: str) -> Iterator[tuple[str, str, str]]:
    for where, line in source.numbered():
        first, *rest = line.split(None, 1)
        if not rest and not re.fullmatch(r"vid\d+", first):
            raise UserError(f"{where}: expected {expected}.")
        yield where, first, "".join(rest).strip()


def _msvd_clips(source: Source) -> dict[str, str]:
    """Each clip's name by its `vidN`, if the map is in the source's folder."""
    for name in MSVD_MAPPINGS:
        if files.is_file(path := f"{source.folder}/{name}"):
            pairs = _pairs(source.at(path), "a clip's name and its vidN")
            return {number: clip.removesuffix(".avi") for _, clip, number in pairs}
    return {}


def _msvd_row(where: str, clip: str, text: str, split: str) -> Row:
    return Row(where, clip, [text], clip, split=split, source_id=clip.rsplit("_", 2)[0])


def _read_msvd_table(source: Source) -> Iterator[Row]:
    header = tables.find_header(source, lambda columns: set(columns) >= MSVD_COLUMNS)
    if not header:
        raise UserError(
            f"{source.path} lacks MSVD's VideoID, Start, End, Language and Description."
        )
    # The standard split is the first 1,200 clips, the next 100, and the rest.
    numbers = {clip: int(number[3:]) for number, clip in _msvd_clips(source).items()}
    language = "english" if source.language in ("", "en") else source.language.lower()
    for where, cells in tables.read(source, header):
        if cells["language"].lower() == language:
            start, end = (round(rows.seconds(cells[name], where)) for name in ("start", "end"))
            clip = f"{cells['videoid']}_{start}_{end}"
            number = numbers.get(clip)
            split = list(MSVD_SENTENCES)[(number > 1200) + (number > 1300)] if number else ""
            yield _msvd_row(where, clip, cells["description"], split)


def read_msvd(source: Source) -> Iterator[Row]:
    """The folder of sentence files that defines the standard split, or the multilingual CSV."""
    if not source.is_folder:
        yield from _read_msvd_table(source)
        return
    paths = {split: f"{source.path}/{name}" for split, name in MSVD_SENTENCES.items()}
    clips = _msvd_clips(source)
    if not clips or not files.is_file(paths["train"]):
        raise UserError(
            f"{source.path} needs {MSVD_SENTENCES['train']} and {MSVD_MAPPINGS[0]}. "
            "For MSVD's CSV, give the file itself as --source."
        )
    for split, path in paths.items():
        for where, number, text in _pairs(source.at(path), "vidN and a sentence"):
            if number not in clips:
                raise UserError(f"{where}: {number} is not in {MSVD_MAPPINGS[0]}.")
            yield _msvd_row(where, clips[number], text, split)


def read_msrvtt(source: Source) -> Iterator[Row]:
    """The videos are already cut, so their start and end times are not used."""
    videos = {video["video_id"]: video for video in source.json["videos"]}
    for number, sentence in enumerate(source.json["sentences"], 1):
        where, name = f"{source.path}, sentence {number}", sentence["video_id"]
        if name not in videos:
            raise UserError(f"{where}: {name} is not among the file's videos.")
        split = rows.split_name(videos[name].get("split", ""), where)
        youtube_id = videos[name].get("url", "").partition("v=")[2]
        yield Row(
            where, name, [sentence["caption"]], name, split=split, source_id=youtube_id or name
        )


def read_youcook2(source: Source) -> Iterator[Row]:
    for video, entry in source.json["database"].items():
        where = f"{source.path}, video {video}"
        split = rows.split_name(entry.get("subset", ""), where)
        for step in entry["annotations"]:
            start, end = step["segment"]
            row = _segment(where, video, start, end, step.get("sentence", ""), split)
            yield row._replace(id=f"{video}_{step['id']}")


def read_activitynet(source: Source) -> Iterator[Row]:
    for video, entry in source.json.items():
        for (start, end), text in zip(entry["timestamps"], entry["sentences"], strict=True):
            yield _segment(f"{source.path}, video {video}", video, start, end, text)


def read_something_something(source: Source) -> Iterator[Row]:
    for number, entry in enumerate(source.json, 1):
        name = str(entry["id"])
        yield Row(f"{source.path}, entry {number}", name, [entry["label"]], name, source_id=name)


def read_howto100m(source: Source) -> Iterator[Row]:
    """A table of start, end and text named after its video, or one JSON file for all videos."""
    if source.suffix != ".json":
        for row in manifest.read(source):
            name = rows.segment_id(source.stem, row.start, row.end)
            yield row._replace(id=name, media=source.stem, source_id=source.stem)
        return
    for video, entry in source.json.items():
        for start, end, text in zip(entry["start"], entry["end"], entry["text"], strict=True):
            # The release has NaN where a line was all stop words.
            text = text if isinstance(text, str) else ""
            yield _segment(f"{source.path}, video {video}", video, start, end, text)


def read_lsmdc(source: Source) -> Iterator[Row]:
    """MPII-MD and LSMDC. Each clip is a file of its own, and the film is its source."""
    for where, line in source.numbered():
        match = LSMDC_LINE.fullmatch(line.rstrip()) or re.fullmatch(r"([^\t]+)\t([^\t]*)", line)
        if not match:
            raise UserError(f"{where}: expected a clip, four times and a sentence, between tabs.")
        clip = match[1].strip()
        yield Row(where, clip, [match[2] or ""], clip, source_id=clip.rsplit("_", 1)[0])


def read_mvad(source: Source) -> Iterator[Row]:
    """One SRT file for each film, in which a cue's id is the name of its clip."""
    content = "\n".join(source.lines())
    cues = MVAD_CUE.findall(content)
    if len(cues) != content.count("-->"):
        raise UserError(f"{source.path} has cues that are not named as in M-VAD, like FILM_DVS12.")
    for name, text in cues:
        clip = os.path.basename(name).removesuffix(".avi")
        film = clip.rsplit("_DVS", 1)[0]
        yield Row(f"{source.path}, cue {name}", clip, [text], clip, source_id=film)
