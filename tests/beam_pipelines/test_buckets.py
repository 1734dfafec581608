import collections
import pathlib
import re
import shutil
import sys

import pytest

from beam_pipelines.prepare import plan
from beam_pipelines.settings import Settings
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.storage import faults, files
from tests.beam_pipelines import jobs
from tests.beam_pipelines.bucket import Bucket

SOURCE, OUT = "bucket://b/in [1]*/manifest.jsonl", "bucket://b/out [2]?"


@pytest.fixture(autouse=True)
def bucket(tmp_path, monkeypatch):
    monkeypatch.setattr(Bucket, "root", tmp_path / "bucket")
    monkeypatch.setattr(Bucket, "calls", collections.Counter())
    monkeypatch.setattr(Bucket, "faults", {})
    monkeypatch.setattr(faults, "RETRY_PAUSES", (0, 0, 0))
    monkeypatch.chdir(tmp_path)
    Bucket.local("b").mkdir(parents=True)
    jobs.write_corpus(Bucket.local(SOURCE).parent, 4)


def test_all_input_and_output_may_be_in_a_bucket(tmp_path):
    first = jobs.prepare(SOURCE, OUT)
    assert first.videos_encoded == 4
    Bucket.calls.clear()
    jobs.write_corpus(Bucket.local(SOURCE).parent, 5)
    assert jobs.prepare(SOURCE, OUT).videos_reused == 4
    opened = [path for (call, path) in Bucket.calls if call == "open" and path.endswith(".mp4")]
    assert opened == ["bucket://b/in [1]*/4.mp4"]
    assert len(list(first.dataset.clips("train"))) == 4  # The last version stays for its readers.

    copy = jobs.prepare(OUT, tmp_path / "copy", tokenizer_from=OUT).dataset
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bucket", "copy"]
    assert files.walk(f"{OUT}/unfinished") == []
    assert copy.hash == Dataset.open(OUT).hash
    assert copy.among(first.dataset.fingerprints()) == first.dataset.sources("train")
    assert jobs.levels(jobs.clips(copy.path)["3.mp4@0.000-2.000"]) == [30, 200]


def test_passing_faults_and_stalls_cost_nothing():
    expected = jobs.prepare(SOURCE, "bucket://b/calm").dataset
    Bucket.faults = {
        ("open", "0.mp4"): [503, 503],
        ("read", "1.mp4"): [0.2, 500, 0.0, 429],  # In the middle of the file.
        ("metadata", "2.mp4"): [503],
        ("list", "out"): [503],
        ("create", ".tfrecord"): [503, 0.2],
        ("delete", "unfinished"): [503],
    }
    dataset = jobs.prepare(SOURCE, OUT).dataset
    assert not any(Bucket.faults.values())
    assert (dataset.problems, dataset.hash) == (0, expected.hash)


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (("read", "1.mp4"), 503, r"1\.mp4 cannot be read: status 503"),
        (("exists", "/cache/"), 403, "cache/.* cannot be looked up: Permission denied"),
        (("create", "/cache/"), 503, "cache/.* cannot be written"),
    ],
)
def test_a_fault_that_is_not_the_video_s_stops_the_job(fault, status, message):
    Bucket.faults = {fault: [status] * 4}
    with pytest.raises(UserError, match=message):
        jobs.prepare(SOURCE, OUT, keep_text_only=True)
    assert not files.exists(f"{OUT}/dataset.json")


def test_a_worker_s_full_disk_stops_the_job(monkeypatch):
    def copy(source, target, *size, copy=shutil.copyfileobj):
        if str(getattr(target, "name", "")).endswith("1.mp4"):
            raise OSError(28, "No space left on device")
        copy(source, target, *size)

    monkeypatch.setattr(shutil, "copyfileobj", copy)
    with pytest.raises(UserError, match=r"No space left on device\. Free some space"):
        jobs.prepare(SOURCE, OUT)


def test_a_forbidden_or_vanished_video_costs_only_its_own_rows():
    Bucket.faults = {("open", "0.mp4"): [403], ("metadata", "1.mp4"): [404]}
    assert jobs.prepare(SOURCE, OUT).dataset.problems == 4
    problems = jobs.problems(Bucket.local(OUT))
    assert "Permission denied" in problems["0.mp4@1.000-"]
    assert "does not exist" in problems["1.mp4@1.000-"]


@pytest.mark.parametrize("layout", ["{}.mp4", "{}/clip.mp4", "bucket://c/{}.mp4"])
def test_the_launcher_s_calls_do_not_grow_with_the_videos(layout):
    rows = [{"video": layout.format(i), "text": "a"} for i in range(200)]
    for row in rows:
        video = Bucket.local(row["video"] if "://" in layout else f"b/many/{row['video']}")
        video.parent.mkdir(parents=True, exist_ok=True)
        video.touch()
    Bucket.local("b/many").mkdir(exist_ok=True)
    Bucket.local("b/many/notes").touch()
    jobs.write_rows(Bucket.local("b/m.jsonl"), rows)
    with plan.read(Settings("bucket://b/m.jsonl", videos="bucket://b/many"), print) as found:
        assert sum(bool(row.media) for row in found[plan.MAIN]) == 200
    lookups = [count for (call, _), count in Bucket.calls.items() if call not in ("open", "read")]
    assert sum(lookups) < 25


def test_a_missing_client_is_named_before_anything_is_tried(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.storage", None)
    monkeypatch.setattr(files, "require_own_folder", None)  # The first step that would reach out.
    with pytest.raises(UserError, match=r"Install grounded-lm\[dataflow\]"):
        jobs.prepare(SOURCE, "gs://bucket/out")


def test_the_worker_image_pins_what_the_launcher_has():
    root = pathlib.Path(__file__).parents[2]
    recipe = (root / "Dockerfile.worker").read_text()
    [(python, version)] = re.findall(r"beam_python([\d.]+)_sdk:(\S+)", recipe)
    assert python == (root / ".python-version").read_text().strip()
    assert f"apache-beam=={version}" in (root / "constraints.txt").read_text().replace("_", "-")
    assert re.search(r"COPY .*constraints.txt", recipe)
    assert "--constraint /source/constraints.txt" in recipe
