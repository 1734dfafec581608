"""Every runner and file system gives the same bytes, and a killed job can be run again."""

import io
import json
import shutil
import signal
import subprocess
import sys

import apache_beam as beam
import pytest
from apache_beam.io import filesystem

from beam_pipelines.runners import Runner
from grounded_lm.errors import UserError
from tests.beam_pipelines import jobs


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A manifest, and the files that the local engine makes of it."""
    folder = tmp_path_factory.mktemp("local")
    manifest = jobs.write_corpus(folder / "videos", 8)
    (folder / "videos/7.mp4").write_bytes(b"broken")
    jobs.prepare(manifest, folder / "out")
    return manifest, jobs.contents(folder / "out")


def command(manifest, out, *flags, start=("-m", "grounded_lm")):
    flags = [f"--source={manifest}", f"--out={out}", "--encoder=pixels", "--json", *flags]
    return subprocess.run(
        [sys.executable, *start, "prepare", *flags], capture_output=True, text=True
    )


def test_two_worker_processes(local, tmp_path):
    done = command(local[0], tmp_path, "--workers=2")
    assert done.returncode == 0, done.stderr
    assert all(line.startswith(("Reading", "Writing")) for line in done.stderr.splitlines() if line)
    summary = json.loads(done.stdout)
    assert (summary["problems"], summary["splits"]["train"]["clips"]) == (2, 10)
    assert jobs.contents(tmp_path) == local[1]


def test_a_dask_cluster_of_two_workers(local, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        address = f"--dask_client_address={cluster.scheduler_address}"
        jobs.prepare(local[0], tmp_path, "--runner=DaskRunner", address)
        with distributed.Client(cluster) as client:
            worked = client.run(lambda: "beam_pipelines.gathering" in sys.modules)
    assert list(worked.values()) == [True, True]
    assert jobs.contents(tmp_path) == local[1]


KILLED_AFTER_THREE_VIDEOS = """
import os, signal
from beam_pipelines.feature_cache import FeatureCache
from grounded_lm.commands import dispatch

def save(entry, request, save=FeatureCache.save):
    save(entry, request)
    if len(os.listdir(os.path.dirname(entry))) == 3:
        os.kill(os.getpid(), signal.SIGKILL)

FeatureCache.save = staticmethod(save)
dispatch.main()
"""


def test_a_killed_job_looks_unfinished_and_resumes(local, tmp_path):
    killed = command(local[0], tmp_path, start=("-c", KILLED_AFTER_THREE_VIDEOS))
    assert killed.returncode == -signal.SIGKILL
    assert not list(tmp_path.rglob("dataset.json"))
    result = jobs.prepare(local[0], tmp_path)
    assert (result.videos_reused, result.videos_encoded) == (3, 4)
    assert jobs.contents(tmp_path) == local[1]


class Bucket(filesystem.FileSystem):
    """Objects in a dictionary, with no folders, as in a cloud bucket."""

    objects = {}  # noqa: RUF012

    @classmethod
    def scheme(cls):
        return "bucket"

    def has_dirs(self):
        return False

    def _url_dirname(self, url):
        return url.rpartition("/")[0]

    def _list(self, prefix):
        return [self.metadata(path) for path in list(self.objects) if path.startswith(prefix)]

    def metadata(self, path):
        return filesystem.FileMetadata(path, len(self.objects[path]), 1.0)

    def exists(self, path):
        return path in self.objects

    def open(self, path, **_):
        return io.BytesIO(self.objects[path])

    def create(self, path, **_):
        class Upload(io.BytesIO):
            def __exit__(self, *_):
                Bucket.objects[path] = self.getvalue()

        return Upload()

    def rename(self, sources, targets):
        self.objects.update(zip(targets, map(self.objects.pop, sources), strict=True))

    def delete(self, paths):
        for path in paths:
            del self.objects[path]

    join = split = mkdirs = copy = size = last_updated = checksum = None


def test_all_input_and_output_may_be_in_a_bucket(local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    videos = shutil.copytree(local[0].parent, tmp_path / "videos")
    Bucket.objects = {f"bucket://in/{path.name}": path.read_bytes() for path in videos.iterdir()}
    source = "bucket://in/manifest.jsonl"
    assert jobs.prepare(source, "bucket://out/a").videos_encoded == 7
    assert jobs.prepare(source, "bucket://out/a").videos_reused == 7
    jobs.prepare("bucket://out/a", tmp_path / "copy", tokenizer_from="bucket://out/a")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "videos"]
    assert not [path for path in Bucket.objects if "unfinished" in path]
    assert jobs.contents(tmp_path / "copy")["vocabulary.txt"] == local[1]["vocabulary.txt"]
    clips = jobs.clips(tmp_path / "copy")
    assert len(clips) == 14
    assert jobs.levels(clips["3.mp4@0.000-2.000"]) == [30, 200]


def test_both_stages_run_from_their_serialised_form_with_the_flags_passed_on(
    local, tmp_path, monkeypatch
):
    """A managed service gets just this: the pipeline as a protocol buffer, and its options."""
    seen, run = [], beam.Pipeline.run

    def submit(pipeline):
        content = pipeline.to_runner_api(use_fake_coders=False).SerializeToString()
        options = pipeline.options.get_all_options()
        seen.append((options["job_name"], options["num_workers"]))
        proto = beam.portability.api.beam_runner_api_pb2.Pipeline.FromString(content)
        return run(beam.Pipeline.from_runner_api(proto, pipeline.runner, pipeline.options))

    monkeypatch.setattr(beam.Pipeline, "run", submit)
    jobs.prepare(local[0], tmp_path, "--job_name=cooking", "--num_workers=40")
    assert set(seen) == {("cooking-gather", 40), ("cooking-write", 40)}
    assert jobs.contents(tmp_path) == local[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runner=Sprinter"], "cannot be used"),
        (["--runner=DaskRunner"], "needs --dask_client_address"),
        (["--direct_num_wrkers=2"], "is not a flag of Beam's"),
        (["--direct_num_workers=two"], "invalid int value"),
    ],
)
def test_bad_beam_flags(flags, message):
    with pytest.raises(UserError, match=message):
        Runner(flags)
