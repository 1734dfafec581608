"""Published data sets in their native layouts."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import (
    columns,
    cues,
    delimited,
    json_rows,
    rows,
    split_names,
    times,
    transcripts,
)
from grounded_lm.formats.rows import Row, Source
from grounded_lm.formats.tables import Table
from grounded_lm.storage import files

MSVD_SENTENCES = {
    "train": "sents_train_lc_nopunc.txt",
    "validation": "sents_val_lc_nopunc.txt",
    "test": "sents_test_lc_nopunc.txt",
}
MSVD_MAPPINGS = ("youtube_mapping.txt", "youtube_video_to_id_mapping.txt")
_MSVD_FIELDS = {
    "video": ["video_id"],
    "start": ["start"],
    "end": ["end"],
    "language": ["language"],
    "text": ["description"],
}
MSVD_TABLE = columns.Schema(_MSVD_FIELDS, required=[[field] for field in _MSVD_FIELDS])

_LSMDC_TIME = re.compile(r"\d+\.\d\d\.\d\d\.\d+")
_LSMDC_CLIP = re.compile(rf"\S+_{_LSMDC_TIME.pattern}-{_LSMDC_TIME.pattern}")
# A clip's name such as FILM_DVS12, a line of times, and the lines of text down to a blank one.
MVAD_CUE = re.compile(r"^ *(\S+_DVS\d+\S*) *\n.*-->.*\n((?:.*\S.*(?:\n|\Z))*)", re.MULTILINE)


def _segment(where: str, video: str, start: Any, end: Any, text: str, split: str = "") -> Row:
    start, end = times.seconds(start, where), times.seconds(end, where)
    return Row(where, rows.segment_id(video, start, end), [text], video, start, end, split, video)


def _pairs(source: Source, expected: str) -> Iterator[tuple[str, str, str]]:
    """The place, the first word and the rest of each line."""
    layout = delimited.Layout(delimited.SPACES, ["first", "rest"])
    for number, (first, *rest) in delimited.cells(source, layout):
        where = f"{source.path}, line {number}"
        if not rest and not re.fullmatch(r"vid\d+", first):
            raise UserError(f"{where}: expected {expected}.")
        yield where, first, "".join(rest)


def _msvd_clips(source: Source) -> dict[str, str]:
    """Each clip's name by its `vidN`, if the map is in the source's folder."""
    for name in MSVD_MAPPINGS:
        path = f"{source.folder}/{name}"
        if files.is_file(path):
            pairs = _pairs(source.at(path), "a clip's name and its vidN")
            return {number: clip.removesuffix(".avi") for _, clip, number in pairs}
    return {}


def _msvd_row(where: str, clip: str, text: str, split: str) -> Row:
    return Row(where, clip, [text], clip, split=split, source_id=clip.rsplit("_", 2)[0])


def _msvd_split(name: str) -> str:
    """The standard split is the first 1,200 clips, the next 100, and the rest."""
    number = int(name.removeprefix("vid"))
    if number <= 1200:
        return "train"
    return "validation" if number <= 1300 else "test"


def _read_msvd_table(source: Source) -> Iterator[Row]:
    splits = {clip: _msvd_split(name) for name, clip in _msvd_clips(source).items()}
    language = "english" if source.language in ("", "en") else source.language.lower()
    for record in Table(source, MSVD_TABLE):
        if record.string("language").lower() == language:
            start = round(times.seconds(record.value("start"), record.where))
            end = round(times.seconds(record.value("end"), record.where))
            clip = f"{record.string('video')}_{start}_{end}"
            yield _msvd_row(record.where, clip, record.string("text"), splits.get(clip, ""))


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
    content = json_rows.document(source)
    videos = {video["video_id"]: video for video in content["videos"]}
    for number, sentence in enumerate(content["sentences"], 1):
        where, name = f"{source.path}, sentence {number}", sentence["video_id"]
        if name not in videos:
            raise UserError(f"{where}: {name} is not among the file's videos.")
        split = split_names.in_cell(videos[name].get("split", ""), where)
        youtube_id = videos[name].get("url", "").partition("v=")[2]
        yield Row(
            where, name, [sentence["caption"]], name, split=split, source_id=youtube_id or name
        )


def read_youcook2(source: Source) -> Iterator[Row]:
    for video, entry in json_rows.document(source)["database"].items():
        where = f"{source.path}, video {video}"
        split = split_names.in_cell(entry.get("subset", ""), where)
        for step in entry["annotations"]:
            start, end = step["segment"]
            row = _segment(where, video, start, end, step.get("sentence", ""), split)
            yield row._replace(id=f"{video}_{step['id']}")


def read_activitynet(source: Source) -> Iterator[Row]:
    for video, entry in json_rows.document(source).items():
        for (start, end), text in zip(entry["timestamps"], entry["sentences"], strict=True):
            yield _segment(f"{source.path}, video {video}", video, start, end, text)


def read_something_something(source: Source) -> Iterator[Row]:
    for number, entry in enumerate(json_rows.document(source), 1):
        name = str(entry["id"])
        yield Row(f"{source.path}, entry {number}", name, [entry["label"]], name, source_id=name)


def read_howto100m(source: Source) -> Iterator[Row]:
    """A table of start, end and text named after its video, or one JSON file for all videos."""
    if source.suffix != ".json":
        for start, end, text in transcripts.timed_text(source):
            yield cues.Cue(start, end, cues.STAMP.sub("", text)).as_row(
                source.path, source.stem, source.stem
            )
        return
    for video, entry in json_rows.document(source).items():
        for start, end, text in zip(entry["start"], entry["end"], entry["text"], strict=True):
            # The release has NaN where a line was all stop words.
            text = text if isinstance(text, str) else ""
            yield _segment(f"{source.path}, video {video}", video, start, end, text)


def lsmdc_separator(source: Source) -> str:
    """The mark that lies between four of LSMDC's times in a file's first lines, if any does."""
    for _, line in source.head[:5]:
        for separator in "\t;,":
            cells = [cell.strip(' "') for cell in line.split(separator)]
            if len(list(filter(_LSMDC_TIME.fullmatch, cells))) >= 4:
                return separator
    return ""


def _lsmdc_cells(cells: Sequence[str], where: str) -> tuple[str, str]:
    """The clip and the sentence. Copies differ in the order of columns, so content decides."""
    others = [cell for cell in cells if cell and not _LSMDC_TIME.fullmatch(cell)]
    clips = [cell for cell in others if _LSMDC_CLIP.fullmatch(cell.removesuffix(".avi"))]
    clips = clips or [cell for cell in others if " " not in cell][:1]
    texts = [cell for cell in others if cell not in clips]
    if len(texts) > 1:
        texts = [cell for cell in texts if " " in cell] or texts  # The rest are ids or names.
    if len(clips) != 1 or len(texts) > 1 or len(cells) < 2:
        raise UserError(
            f"{where}: expected a clip, its times and one sentence, between tabs. For another "
            "layout, give --format=manifest and numbers, as in --columns=video=1,text=6."
        )
    return clips[0].removesuffix(".avi"), "".join(texts)


def read_lsmdc(source: Source) -> Iterator[Row]:
    """MPII-MD and LSMDC. Each clip is a file of its own, and the film is its source."""
    layout = delimited.Layout(lsmdc_separator(source) or "\t", ["clip", "sentence"])
    started = False
    for number, cells in delimited.cells(source, layout):
        where = f"{source.path}, line {number}"
        if not started and (len(cells) == 1 or not re.search(r"\d\d", " ".join(cells))):
            continue  # A title or a header.
        started = True
        clip, text = _lsmdc_cells(cells, where)
        yield Row(where, clip, [text], clip, source_id=clip.rsplit("_", 1)[0])


def read_mvad(source: Source) -> Iterator[Row]:
    """One SRT file for each film, in which a cue's id is the name of its clip."""
    content = "\n".join(source.lines())
    found = MVAD_CUE.findall(content)
    if len(found) != content.count("-->"):
        raise UserError(f"{source.path} has cues that are not named as in M-VAD, like FILM_DVS12.")
    for name, text in found:
        clip = os.path.basename(name).removesuffix(".avi")
        film = clip.rsplit("_DVS", 1)[0]
        text = re.sub(r"(?<=SOMEONE)<[^<>]*>", "", text)  # One edition adds the person's name.
        yield Row(f"{source.path}, cue {name}", clip, [text], clip, source_id=film)
