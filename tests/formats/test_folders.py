import pytest

from grounded_lm.errors import UserError
from grounded_lm.formats import media
from grounded_lm.storage import files
from tests.formats.reading import read_rows, write_files

CUE = "{}_DVS1\n00:01:02,50 --> 00:01:04,25\n{} waves.\n"


@pytest.mark.parametrize(
    "splits",
    [
        {"night_train.csv": "", "test_kitchen.csv": ""},
        {"train.csv": "train", "val_1.csv": "validation", "night_train.csv": ""},
        {"cooking_train.csv": "train", "cooking_test.csv": "test"},
        {"train/metadata.csv": "train", "test/metadata.csv": "test"},
        {"train/a.csv": "", "bus/a.csv": ""},
    ],
)
def test_which_names_announce_a_split(tmp_path, splits):
    write_files(tmp_path, {name: f"text\n{name}\n" for name in splits})
    assert {row.texts[0]: row.split for row in read_rows(tmp_path)} == splits


def test_a_manifest_in_a_split_s_folder_names_that_folder_s_videos(tmp_path):
    table = "file_name,text\n1.mp4,{0} one\n2.mp4,{0} two\n"
    write_files(tmp_path, {f"{s}/metadata.csv": table.format(s) for s in ("train", "test")})
    write_files(tmp_path, dict.fromkeys(["train/1.mp4", "train/2.mp4", "test/1.mp4"], ""))
    found = {row.texts[0]: row.media for row in read_rows(tmp_path, videos=tmp_path)}
    assert (found["test one"], found["test two"]) == (str(tmp_path / "test/1.mp4"), "")


def test_mvad_has_its_published_split_and_counts_nothing_twice(tmp_path):
    write_files(
        tmp_path, {f"srt/{s}_srt/{s}.srt": CUE.format(s, "SOMEONE") for s in ("train", "valid")}
    )
    assert [row.split for row in read_rows(tmp_path)] == ["train", "validation"]
    write_files(tmp_path, {"ids/train_ID_srt/train_ID.srt": CUE.format("train", "SOMEONE<Ann>")})
    with pytest.raises(UserError, match="repeats the rows of"):
        read_rows(tmp_path)


@pytest.mark.parametrize("order", ["{c}\t{s}\t{t}", "{s}\t{t}\t{c}", "{c}\t{t}\t17\t{s}"])
def test_lsmdc_in_any_order_of_columns(tmp_path, order):
    clip, times = "01_Film_00.00.01.000-00.00.02.000", "\t".join(["00.00.01.000"] * 4)
    write_files(tmp_path, {"a.csv": order.format(c=clip, s="She waves.", t=times)})
    [row] = read_rows(tmp_path / "a.csv")
    assert (row.id, row.texts) == (clip, ["She waves."])


def test_no_file_is_skipped_without_a_word(tmp_path):
    write_files(tmp_path, {"a.csv": "text\none\n", "b.txt": "two", "c.json": '{"lr": 1}'})
    notes = []
    read_rows(tmp_path, note=notes.append)
    assert notes == [f"{tmp_path}: skipping what is not in the manifest format: b.txt, c.json."]
    write_files(tmp_path, {"d.csv": "said\nthree\n"})
    with pytest.raises(UserError, match=r"d\.csv has no header"):
        read_rows(tmp_path)


def test_subtitles_beside_a_manifest_need_a_choice(tmp_path):
    cue = "1\n00:00:01,000 --> 00:00:02,000\nhi\n"
    write_files(tmp_path, {"a.mp4": "", "a.srt": cue, "m.csv": "video,text\na.mp4,a cat\n"})
    with pytest.raises(UserError, match="several formats"):
        read_rows(tmp_path)


def test_a_missing_video_does_not_get_its_namesake(tmp_path):
    write_files(tmp_path, dict.fromkeys(["soup/intro.mp4", "moved.mp4", "a.mp4", "a.mov"], ""))
    finder = media.Finder("/nowhere", videos=str(tmp_path))
    assert finder.find("bread/intro.mp4") == ("", f"{tmp_path} has no video named bread/intro")
    assert finder.find("/old/soup/intro.avi")[0] == str(tmp_path / "soup/intro.mp4")
    assert finder.find("soup/moved.mp4")[0] == ""
    assert finder.find("bread/moved.mp4")[0] == str(tmp_path / "moved.mp4")
    with pytest.raises(UserError, match=r"both bread/moved\.mp4 and cake/moved\.mp4"):
        finder.find("cake/moved.mp4")
    assert "could be" in finder.find("a")[1]


def test_a_folder_of_frames_is_a_video(tmp_path):
    write_files(tmp_path, dict.fromkeys(["x/a/1.jpg", "b/1.png", "b.mp4"], ""))
    finder = media.Finder(str(tmp_path))
    found = [finder.find(name)[0] for name in ("a", "x/a", "b", "x")]
    assert found == [str(tmp_path / "x/a")] * 2 + [str(tmp_path / "b.mp4"), ""]


def test_a_bucket_is_listed_once(monkeypatch):
    paths = [f"fake://b/{n}.mp4" for n in range(20)]
    listed = []
    monkeypatch.setattr(files, "walk", lambda folder: listed.append(folder) or paths)
    monkeypatch.setattr(files, "is_file", lambda path: pytest.fail(f"asked about {path}"))
    finder = media.Finder("fake://b")
    assert [finder.find(f"{n}.mp4")[0] for n in range(21)] == [*paths, ""]
    assert listed == ["fake://b"]
