"""No video is on two sides unnoticed, and none changes sides."""

import dataclasses
import json
import os
import shutil

import av
import h5py
import numpy as np
import pytest

from grounded_lm.data import split_notes
from grounded_lm.data.dataset import SPLITS, Dataset
from tests import tiny
from tests.beam_pipelines import jobs


def write_talk(folder, number, cues=2):
    """A video with subtitles whose texts say which video they belong to."""
    folder.mkdir(exist_ok=True)
    jobs.write_video(folder / f"{number}.mp4", [10 * number + 10] + [200] * cues)
    times = [f"00:00:{i:02},000 --> 00:00:{i + 1:02},000" for i in range(cues)]
    blocks = [f"{i + 1}\n{time}\ntalk {number} part {i}\n\n" for i, time in enumerate(times)]
    (folder / f"{number}.srt").write_text("".join(blocks))


def split_of_texts(dataset):
    return {clip.texts[0]: split for split in SPLITS for clip in dataset.clips(split)}


def remux(path, target):
    with av.open(str(path)) as source, av.open(str(target), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                copy.mux(packet)


def test_splits_stay_when_videos_are_added_and_moved(tmp_path):
    for number in range(4):
        write_talk(tmp_path / "a", number)
    first = jobs.prepare(tmp_path / "a", tmp_path / "out").dataset
    before, trained = split_of_texts(first), first.fingerprints()
    (tmp_path / "a").rename(tmp_path / "b")
    for number in range(4, 12):
        write_talk(tmp_path / "b", number)
    second = jobs.prepare(tmp_path / "b", tmp_path / "out", overwrite=True).dataset
    assert split_of_texts(second).items() > before.items()
    assert second.among(trained) == first.sources("train")

    elsewhere = jobs.prepare(tmp_path / "b", tmp_path / "other").dataset
    seen = elsewhere.among(trained)
    for clip in jobs.clips(tmp_path / "other").values():
        assert (clip.source_id in seen) == (before.get(clip.texts[0]) == "train")


def test_copies_and_other_spellings_are_one_source(tmp_path):
    jobs.write_corpus(tmp_path, 3)
    shutil.copy(tmp_path / "0.mp4", tmp_path / "copy.mp4")
    remux(tmp_path / "0.mp4", tmp_path / "remuxed.mkv")
    os.symlink(tmp_path, tmp_path / "link")
    same = ["0.mp4", "copy.mp4", "remuxed.mkv", "link/0.mp4", f"../{tmp_path.name}/0.mp4"]
    rows = [{"id": i, "video": name, "text": "a"} for i, name in enumerate([*same, "1.mp4"])]
    jobs.prepare(jobs.write_rows(tmp_path / "m.jsonl", rows), tmp_path / "out")
    ids = [jobs.clips(tmp_path / "out")[str(i)].source_id for i in range(6)]
    assert len(set(ids[:5])) == 1
    assert ids[5] != ids[0]


def test_videos_that_a_user_s_own_splits_share_are_kept_and_reported(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 6, 3))
    np.save(tmp_path / "a.npy", values[0])
    with h5py.File(tmp_path / "more.h5", "w") as stored:
        stored["copy"], stored["b"] = values.astype("f4")
    rows = [
        {"features": "a.npy", "end": 2, "split": "train"},
        {"features": "more.h5#copy", "start": 3, "split": "test"},
        {"features": "more.h5#b", "split": "test"},
    ]
    manifest = jobs.write_rows(tmp_path / "m.jsonl", [row | {"text": "a"} for row in rows])
    dataset = jobs.prepare(manifest, tmp_path / "out").dataset
    assert dataset.splits["test"].clips == 2
    assert dataset.shared_sources("test") == dataset.sources("train")
    assert "shares 1 of its 2 source videos with the train" in split_notes.for_people(dataset)[0]


def test_one_long_video_is_divided_by_time_and_stays_so(tmp_path):
    write_talk(tmp_path / "a", 0, cues=20)
    dataset = jobs.prepare(tmp_path / "a", tmp_path / "out").dataset
    before = split_of_texts(dataset)
    in_order = [before[f"talk 0 part {i}"] for i in range(20)]
    assert in_order == ["train"] * 16 + ["validation"] * 2 + ["test"] * 2
    assert dataset.shared_sources("test") == dataset.sources("test")
    assert "Divided by time" in split_notes.for_people(dataset)[0]
    for number in (1, 2):
        write_talk(tmp_path / "a", number, cues=20)
    dataset = jobs.prepare(tmp_path / "a", tmp_path / "out").dataset
    assert split_of_texts(dataset).items() > before.items()
    assert len(dataset.sources("test") - dataset.sources("train")) == 1


def test_a_few_lines_of_text_keep_their_splits(tmp_path):
    def prepare(count):
        (tmp_path / "a.txt").write_text("".join(f"line {i}\n" for i in reversed(range(count))))
        return split_of_texts(jobs.prepare(tmp_path / "a.txt", tmp_path / "out").dataset)

    before = prepare(3)
    assert sorted(before.values()) == sorted(SPLITS)
    assert prepare(300).items() > before.items()


def as_version_1(made, out, folder="/a/", rounding=0.0):
    """Version 1 knew a source by its path, and these splits are not the ones of today's hashes."""
    stored = {split: [] for split in SPLITS}
    for split, old_split in zip(SPLITS, ("validation", "train", "train"), strict=True):
        for clip in made.clips(split):
            video = clip.video.replace("/a/", folder)
            as_then = {"source_id": video[:-4], "video": video, "frames": clip.frames + rounding}
            stored[old_split].append(dataclasses.replace(clip, **as_then))
    return tiny.write_clips(str(out), stored, made.features, made.tokenizer)


def test_a_version_1_run_knows_videos_that_have_moved_and_been_encoded_again(tmp_path):
    for number in range(4):
        write_talk(tmp_path / "a", number)
    made = jobs.prepare(tmp_path / "a", tmp_path / "made").dataset
    old = as_version_1(made, tmp_path / "old", "/gone/", rounding=0.01)
    assert made.among(old.fingerprints()) == made.sources("validation") | made.sources("test")


@pytest.mark.parametrize("moved", [False, True])
def test_an_update_of_version_1_keeps_its_splits_and_knows_its_runs(moved, tmp_path):
    for number in range(4):
        write_talk(tmp_path / "a", number)
    made = jobs.prepare(tmp_path / "a", tmp_path / "made").dataset
    out = tmp_path / "out"
    old = as_version_1(made, out)
    recipe = json.loads((tmp_path / "made/prepare.json").read_text())
    del recipe["columns"], recipe["max_frames"], recipe["precision"]
    (out / "prepare.json").write_text(json.dumps(recipe | {"format_version": 1}))
    before, fingerprints = split_of_texts(old), old.fingerprints()

    folder = (tmp_path / "a").rename(tmp_path / "b") if moved else tmp_path / "a"
    if moved:
        for path in sorted(folder.iterdir()):
            path.rename(folder / f"renamed {path.name}")
    for number in (4, 5):
        write_talk(folder, number)
        jobs.prepare(folder, out, overwrite=moved)
    new = Dataset.open(out)
    after = split_of_texts(new)
    assert after.items() > before.items()
    assert after["talk 4 part 0"] == "test"
    trained = {c.source_id for c in new.clips("train") if before.get(c.texts[0]) == "train"}
    assert len(trained) == 2
    assert new.among([], [old.hash]) == new.among(fingerprints) == trained
    assert split_of_texts(old) == before
