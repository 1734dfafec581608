import os

import h5py
import numpy as np
import pytest
from PIL import Image

from beam_pipelines import pipeline
from beam_pipelines.prepare import stages, write
from grounded_lm.data.dataset import SPLITS, Dataset
from grounded_lm.errors import UserError
from grounded_lm.video.features import VideoReader
from tests.beam_pipelines import jobs


def test_records_hold_each_segment_s_frames_pieces_and_alignment(tmp_path):
    dataset = jobs.prepare(jobs.write_corpus(tmp_path, 6), tmp_path / "out").dataset
    clips = jobs.clips(tmp_path / "out")
    assert len(clips) == 12
    assert jobs.levels(clips["3.mp4@0.000-2.000"]) == [30, 200]
    clip = clips["3.mp4@1.000-"]
    assert jobs.levels(clip) == [200, 100]
    assert [dataset.tokenizer.vocabulary[i] for i in clip.pieces[0]] == clip.texts[0].split()
    assert clip.piece_frames == [[0, 0, 1, 1]]
    np.testing.assert_array_equal(
        VideoReader(dataset.features).features(clip.video, 1), clip.frames
    )
    sources = [{clip.source_id for clip in dataset.clips(split)} for split in SPLITS]
    assert [len(names) for names in sources] == [4, 1, 1]
    assert sum(split.frames for split in dataset.splits.values()) == 24


def test_a_fault_costs_only_its_own_rows(tmp_path):
    jobs.write_video(tmp_path / "good.mp4", [50, 60])
    (tmp_path / "empty.mp4").touch()
    rows = [{"id": name, "video": f"{name}.mp4"} for name in ("good", "empty", "absent")]
    rows += [{"id": "late", "video": "good.mp4", "start": 9}, {"id": "plain"}]
    rows = [row | {"text": "a cat", "split": "train"} for row in rows]
    rows += [
        {"id": "silent", "video": "good.mp4", "text": " "},
        {"id": "long", "text": "q " * 3000},
    ]
    manifest = jobs.write_rows(tmp_path / "m.jsonl", rows)
    assert jobs.prepare(manifest, tmp_path / "a").dataset.problems == 5
    assert set(jobs.clips(tmp_path / "a")) == {"good", "plain"}
    expected = {
        "empty": "is empty",
        "absent": "does not exist",
        "late": "before the segment",
        "silent": "no text",
        "long": "3,000 pieces",
    }
    assert all(cause in jobs.problems(tmp_path / "a")[name] for name, cause in expected.items())
    jobs.prepare(manifest, tmp_path / "b", keep_text_only=True)
    frames = {name: len(clip.frames) for name, clip in jobs.clips(tmp_path / "b").items()}
    assert frames == {"good": 2, "plain": 0, "empty": 0, "absent": 0, "late": 0}


@pytest.mark.parametrize("name", ["absent.mp4", "empty.mp4"])
def test_no_readable_video_is_an_error(tmp_path, name):
    (tmp_path / "empty.mp4").touch()
    manifest = jobs.write_rows(tmp_path / "m.jsonl", [{"video": name, "text": "a cat"}])
    with pytest.raises(UserError, match=f"no video .*{name}.*--keep_text_only"):
        jobs.prepare(manifest, tmp_path / "out")
    assert not (tmp_path / "out/dataset.json").exists()


def test_the_one_readable_video_trains_though_its_hash_would_hold_it_out(tmp_path):
    manifest = jobs.write_corpus(tmp_path, 3)
    jobs.prepare(manifest, tmp_path / "all")
    held_out = next(Dataset.open(tmp_path / "all").clips("test")).video
    for video in tmp_path.glob("*.mp4"):
        if str(video) != held_out:
            video.write_bytes(b"broken")
    assert jobs.prepare(manifest, tmp_path / "out").dataset.splits["train"].clips == 2


def test_features_are_cut_at_their_rate_and_nan_costs_its_own_rows(tmp_path):
    values = np.arange(24.0).reshape(8, 3)
    values[7] = np.nan
    with h5py.File(tmp_path / "all.h5", "w") as stored:
        stored["a"] = values
    rows = [{"id": str(s), "video": "a.mp4", "start": s, "end": s + 1, "text": "a"} for s in (1, 3)]
    manifest = jobs.write_rows(tmp_path / "m.jsonl", rows)
    result = jobs.prepare(manifest, tmp_path / "out", features=tmp_path / "all.h5", frame_rate=2)
    assert str(result.dataset.features) == "precomputed features (3 wide, 2 frames/s)"
    np.testing.assert_array_equal(jobs.clips(tmp_path / "out")["1"].frames, values[2:4])
    assert "NaN" in jobs.problems(tmp_path / "out")["3"]


def test_features_of_two_widths_are_refused(tmp_path):
    for width in (3, 4):
        np.save(tmp_path / f"{width}.npy", np.ones((2, width)))
    manifest = jobs.write_rows(tmp_path / "m.jsonl", [{"id": w, "text": "a"} for w in (3, 4)])
    with pytest.raises(UserError, match=r"3\.npy is 3 wide but .*4\.npy is 4 wide"):
        jobs.prepare(manifest, tmp_path / "out", features=tmp_path)


def test_only_new_and_changed_videos_are_encoded_again(tmp_path):
    out = tmp_path / "out"
    assert jobs.prepare(jobs.write_corpus(tmp_path, 4), out).videos_encoded == 4
    manifest = jobs.write_corpus(tmp_path, 6)
    jobs.write_video(tmp_path / "0.mp4", [70, 80, 90])
    result = jobs.prepare(manifest, out)
    assert (result.videos_encoded, result.videos_reused) == (3, 3)
    assert jobs.levels(jobs.clips(out)["0.mp4@1.000-"]) == [80, 90]
    before = jobs.contents(out)
    for entry in (out / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:200])
    assert jobs.prepare(manifest, out).videos_encoded == 6
    assert jobs.contents(out) == before


def test_other_work_and_finished_datasets_are_left_alone(tmp_path, monkeypatch):
    (text := tmp_path / "a.txt").write_text("a cat\n")
    (out := tmp_path / "out").mkdir()
    (out / "thesis.txt").write_text("years of work")
    with pytest.raises(UserError, match="holds other work"):
        jobs.prepare(text, out)
    assert os.listdir(out) == ["thesis.txt"]
    (out / "thesis.txt").rename(out / "prepare.json").write_text('{"mine": 1}')
    with pytest.raises(UserError, match="grounded-lm did not write it"):
        jobs.prepare(text, out, overwrite=True)
    (out / "prepare.json").unlink()
    jobs.prepare(text, out)
    before = jobs.contents(out)
    with pytest.raises(UserError, match="--tokenizer=wordpiece, not word"):
        jobs.prepare(text, out, tokenizer="word")
    with pytest.raises(UserError, match="holds the input"):
        jobs.prepare(out, out, overwrite=True)

    def full_disk(path):
        raise UserError("no space left")

    with monkeypatch.context() as patch:
        patch.setattr(write.tf.io, "TFRecordWriter", full_disk)
        with pytest.raises(UserError, match=r"^no space left$"):
            jobs.prepare(text, out, tokenizer="word", overwrite=True)
    assert jobs.contents(out) == before
    assert (
        jobs.prepare(text, out, tokenizer="word", overwrite=True).dataset.tokenizer.mode == "word"
    )


def test_corpora_share_a_vocabulary_from_their_training_words_alone(tmp_path):
    rows = [{"text": "cat cat cat", "split": "train"}, {"text": "dog dog dog", "split": "test"}]
    manifest = jobs.write_rows(tmp_path / "m.jsonl", rows)
    (tmp_path / "wiki.txt").write_text("".join(f"lobster {i}\n" for i in range(30)))
    result = jobs.prepare(
        manifest, tmp_path / "out", tokenizer="word", text=[tmp_path / "wiki.txt"]
    )
    assert result.tokenizer.vocabulary[4:] == ("lobster", "cat")
    wiki = Dataset.open(str(tmp_path / "out/text/wiki"))
    assert wiki.tokenizer.hash == result.dataset.tokenizer.hash
    assert wiki.features is None
    assert wiki.splits["validation"].texts
    assert sum(split.texts for split in wiki.splits.values()) == 30

    held_out = jobs.write_rows(tmp_path / "test.jsonl", rows[1:])
    with pytest.raises(UserError, match="--tokenizer_from"):
        jobs.prepare(held_out, tmp_path / "test")
    reused = jobs.prepare(held_out, tmp_path / "test", tokenizer_from=tmp_path / "out")
    assert reused.dataset.tokenizer.hash == result.tokenizer.hash


def test_shards_are_bounded_and_do_not_depend_on_the_rows_order(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "SHARD_BYTES", 10_000)
    rows = [{"id": i, "text": f"line {i}", "split": "train"} for i in range(300)]
    jobs.prepare(jobs.write_rows(tmp_path / "a.jsonl", rows), tmp_path / "a")
    monkeypatch.setattr(stages, "_SMALL_JOB_TEXTS", 0)
    jobs.prepare(jobs.write_rows(tmp_path / "b.jsonl", rows[::-1]), tmp_path / "b")
    assert jobs.contents(tmp_path / "a") == jobs.contents(tmp_path / "b")
    sizes = [path.stat().st_size for path in (tmp_path / "a").glob("*.tfrecord")]
    assert len(sizes) > 8
    assert max(sizes) < 15_000
    assert len(jobs.clips(tmp_path / "a")) == 300


def test_the_function_mirrors_the_flags(tmp_path):
    jobs.write_video(tmp_path / "a.mp4", [10, 20, 30, 40])
    (tmp_path / "m.csv").write_text("film,said,from,to\na.mp4,a cat,0,4000\n")
    flags = {"encoder": "pixels", "columns": "video=film,text=said,start=from:ms,end=to:ms"}
    result = pipeline.prepare_dataset(tmp_path / "m.csv", tmp_path / "out", max_frames=2, **flags)
    assert os.fspath(result) == result.path == str(tmp_path / "out")
    assert [jobs.levels(clip) for clip in result.dataset.clips("train")] == [[20, 40]]
    with pytest.raises(UserError, match="--max_frames=2, not None"):
        pipeline.prepare_dataset(tmp_path / "m.csv", result, **flags)
    with pytest.raises(UserError, match="no flag 'frames'"):
        pipeline.prepare_dataset(tmp_path / "m.csv", result, frames=2)


def test_times_in_another_unit_never_pick_frames(tmp_path):
    def rows(video, unit):
        jobs.write_video(tmp_path / video, [ord(video[0]), 20, 30])
        spans = [{"start": i * unit, "end": (i + 1) * unit} for i in range(3)]
        return [{"video": video, "text": "a cat"} | span for span in spans]

    wrong = jobs.write_rows(tmp_path / "wrong.jsonl", rows("a.mp4", 1000))
    with pytest.raises(UserError, match=r"a\.mp4 ends at 3 s.*3000.*milliseconds"):
        jobs.prepare(wrong, tmp_path / "out", keep_text_only=True)
    mixed = jobs.write_rows(tmp_path / "mixed.jsonl", rows("a.mp4", 1000) + rows("b.mp4", 1))
    assert jobs.prepare(mixed, tmp_path / "out").dataset.problems == 3
    assert all(name.startswith("b.mp4") for name in jobs.clips(tmp_path / "out"))


def test_a_folder_of_pictures_needs_its_rate_to_be_cut(tmp_path):
    (tmp_path / "a").mkdir()
    for i in range(4):
        Image.new("RGB", (32, 32), (10 * i,) * 3).save(tmp_path / f"a/{i}.png")
    manifest = jobs.write_rows(tmp_path / "m.jsonl", [{"video": "a", "start": 1, "text": "a"}])
    with pytest.raises(UserError, match="--frame_rate"):
        jobs.prepare(manifest, tmp_path / "out")
    for rate, expected in ((2, [20, 30]), (1, [10, 20, 30])):
        result = jobs.prepare(manifest, tmp_path / "out", frame_rate=rate, overwrite=True)
        assert jobs.levels(next(result.dataset.clips("train"))) == expected
