"""Every runner gives the same bytes, and a killed job can be run again."""

import contextlib
import json
import signal
import subprocess
import sys
import time

import apache_beam as beam
import psutil
import pytest

from beam_pipelines import runners
from beam_pipelines.prepare import stages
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
    line = [sys.executable, *start, "prepare", *flags]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def listening_addresses(process):
    found = set()
    with contextlib.suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            found |= {c.laddr.ip for c in each.net_connections() if c.status == psutil.CONN_LISTEN}
    return found


def test_two_worker_processes_listen_only_on_loopback(local, tmp_path):
    running, addresses = command(local[0], tmp_path, "--workers=2"), set()
    process = psutil.Process(running.pid)
    while running.poll() is None:
        addresses |= listening_addresses(process)
        time.sleep(0.5)
    output, errors = running.communicate()
    assert running.returncode == 0, errors
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert all(line.startswith(("Reading", "Writing")) for line in errors.splitlines() if line)
    summary = json.loads(output)
    assert (summary["problems"], summary["splits"]["train"]["clips"]) == (2, 10)
    assert jobs.contents(tmp_path) == local[1]


def test_a_dask_cluster_of_two_workers(local, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        address = f"--dask_client_address={cluster.scheduler_address}"
        jobs.prepare(local[0], tmp_path, "--runner=DaskRunner", address)
        with distributed.Client(cluster) as client:
            worked = client.run(lambda: "beam_pipelines.prepare.gather" in sys.modules)
    assert list(worked.values()) == [True, True]
    assert jobs.contents(tmp_path) == local[1]


KILLED_AFTER_THREE_VIDEOS = """
import os, signal
from grounded_lm.video.feature_cache import FeatureCache
from grounded_lm.commands import dispatch

def save(entry, request, key, save=FeatureCache.save):
    save(entry, request, key)
    if len(os.listdir(os.path.dirname(entry))) == 3:
        os.kill(os.getpid(), signal.SIGKILL)

FeatureCache.save = staticmethod(save)
dispatch.main()
"""


def test_a_killed_job_looks_unfinished_and_resumes(local, tmp_path):
    killed = command(local[0], tmp_path, start=("-c", KILLED_AFTER_THREE_VIDEOS))
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    assert not list(tmp_path.rglob("dataset.json"))
    result = jobs.prepare(local[0], tmp_path)
    assert (result.videos_reused, result.videos_encoded) == (3, 4)
    assert jobs.contents(tmp_path) == local[1]


def test_all_stages_run_from_their_serialised_form_with_the_flags_passed_on(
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
    monkeypatch.setattr(stages, "_SMALL_JOB_TEXTS", 0)
    jobs.prepare(local[0], tmp_path, "--job_name=cooking", "--num_workers=40")
    assert list(dict.fromkeys(seen)) == [
        ("cooking-gather", 40),
        ("cooking-count", 40),
        ("cooking-write", 40),
    ]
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


class InterruptedJob(beam.runners.runner.PipelineResult):
    """As on Dataflow, Ctrl-C ends only the waiting, and cancelling takes a while."""

    def __init__(self, out, refuses):
        self.out, self.refuses, self.states, self.had_files = out, refuses, ["RUNNING"], []

    def wait_until_finish(self):
        raise KeyboardInterrupt

    def cancel(self):
        if self.refuses:
            raise OSError("no connection")
        self.states = ["CANCELLING", "CANCELLING", "CANCELLED"]

    @property
    def state(self):
        self.had_files.append(bool(list(self.out.glob("unfinished/*/rows"))))
        return self.states.pop(0)


@pytest.mark.parametrize("refuses", [False, True])
def test_ctrl_c_cancels_a_cluster_s_job_before_anything_is_deleted(
    refuses, local, tmp_path, monkeypatch
):
    job = InterruptedJob(tmp_path, refuses)
    monkeypatch.setattr(runners, "_CANCEL_POLL_SECONDS", 0)
    monkeypatch.setattr(beam.Pipeline, "run", lambda pipeline: job)
    with pytest.raises(UserError if refuses else KeyboardInterrupt):
        jobs.prepare(local[0], tmp_path, "--runner=BundleBasedDirectRunner")
    assert job.states == []
    assert all(job.had_files)
    assert (tmp_path / "unfinished").exists() == refuses
