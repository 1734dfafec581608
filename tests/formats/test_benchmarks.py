import json

import pytest

from grounded_lm.errors import UserError
from tests.formats.reading import read_rows

MSVD_TABLE = (
    "VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description\n"
    'a_b,2,4,1,clean,9,English,"A cat, asleep."\na_b,2,4,2,clean,9,German,Eine Katze.\n'
)
# Each file, and the id, texts, start, end, split and source of its one row.
NATIVE = {
    "youcook.json": (
        {"database": {"v": {"subset": "training", "annotations": [
            {"segment": [9, 12], "id": 0, "sentence": "chop it"}]}}},
        ("v_0", ["chop it"], 9, 12, "train", "v"),
    ),
    "msrvtt.json": (
        {"videos": [{"video_id": "video0", "url": "?v=yt", "start time": 7, "split": "validate"}],
         "sentences": [{"video_id": "video0", "caption": text} for text in ("one", "two")]},
        ("video0", ["one", "two"], 0, None, "validation", "yt"),
    ),
    "activitynet.json": (
        {"v_x": {"duration": 9, "timestamps": [[0.5, 8]], "sentences": ["  He lifts."]}},
        ("v_x@0.500-8.000", ["He lifts."], 0.5, 8, "", "v_x"),
    ),
    "something.json": (
        [{"id": "74", "label": "spinning cube", "template": "Spinning [something]"}],
        ("74", ["spinning cube"], 0, None, "", "74"),
    ),
    "caption.json": (
        {"yt": {"start": [1.0], "end": [2.0], "text": ["glue it"]}},
        ("yt@1.000-2.000", ["glue it"], 1, 2, "", "yt"),
    ),
    "yt.csv": ("start,end,text\n1,2.0,glue it\n", ("yt@1.000-2.000", ["glue it"], 1, 2, "", "yt")),
    "corpus.csv": (MSVD_TABLE, ("a_b_2_4", ["A cat, asleep."], 0, None, "", "a_b")),
    "lsmdc.csv": (
        "01_Film_00.00.51.926-00.00.54.129\t00.00.51.926\t00.00.54.129\t00.00.51.000\t"
        '00.00.55.000\t"Go," SOMEONE says.\n',
        ("01_Film_00.00.51.926-00.00.54.129", ['"Go," SOMEONE says.'], 0, None, "", "01_Film"),
    ),
    "film.srt": (
        "MY_FILM_DVS7\n00:01:02,50 --> 00:01:04,25\nShe turns\naway.\n\n",
        ("MY_FILM_DVS7", ["She turns away."], 0, None, "", "MY_FILM"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", NATIVE)
def test_native_files_are_recognised_and_read(tmp_path, name):
    content, expected = NATIVE[name]
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    [row] = read_rows(tmp_path / name)
    assert (row.id, row.texts, row.start, row.end, row.split, row.source_id) == expected


def test_msvd_has_the_standard_split_from_either_file(tmp_path):
    (tmp_path / "youtube_mapping.txt").write_text("c_0_1 vid1200\nd_0_1 vid1201\na_b_2_4 vid1301\n")
    for split, number in {"train": 1200, "val": 1201, "test": 1301}.items():
        (tmp_path / f"sents_{split}_lc_nopunc.txt").write_text(f"vid{number}\ta cat\n" * 2)
    (tmp_path / "corpus.csv").write_text(MSVD_TABLE)
    found = [(row.id, row.split, len(row.texts)) for row in read_rows(tmp_path)]
    assert found == [("a_b_2_4", "test", 2), ("c_0_1", "train", 2), ("d_0_1", "validation", 2)]
    assert read_rows(tmp_path / "corpus.csv")[0].split == "test"


def test_in_a_folder_each_file_name_gives_its_split(tmp_path):
    for name in ("train", "val_1"):
        entry = {"timestamps": [[0, 1]], "sentences": ["a"]}
        (tmp_path / f"{name}.json").write_text(json.dumps({f"v_{name}": entry}))
    (tmp_path / "train_ids.json").write_text('["v_train"]')
    assert [row.split for row in read_rows(tmp_path)] == ["train", "validation"]


def test_a_file_in_another_layout_is_refused(tmp_path):
    (path := tmp_path / "a.json").write_text('{"videos": []}')
    with pytest.raises(UserError, match="The columns are 'videos'"):
        read_rows(path)
    with pytest.raises(UserError, match="as youcook2 files are: 'database' is missing"):
        read_rows(path, format="youcook2")
