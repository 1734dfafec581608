import contextlib
import shutil
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from grounded_lm import api
from grounded_lm.errors import UserError
from tests import tiny
from tests.export import double, exports

CLIPS = [np.random.default_rng(n).normal(size=[n % 5, tiny.WIDTH]) for n in range(40)]


@pytest.fixture(scope="module")
def url(runs):
    with double.serve(exports.of(runs("mixture"))) as address:
        yield address


def assert_agree(served, live):
    texts = ["The dog plays.", "", "猫"]
    for found, expected in zip(
        served.score(texts, CLIPS[3]), live.score(texts, CLIPS[3]), strict=True
    ):
        assert (found.tokens, found.num_words) == (expected.tokens, expected.num_words)
        assert found.token_log_probs == pytest.approx(expected.token_log_probs, abs=1e-4)
    for found, expected in zip(served.caption(CLIPS), live.caption(CLIPS), strict=True):
        assert [c.caption for c in found] == [c.caption for c in expected]
    assert served.features == tiny.FEATURES


def test_a_server_agrees_with_the_run(url, runs):
    assert_agree(api.load(f"{url}/v1/models/grounded_lm"), api.load(runs("mixture").path))


def test_bad_rows_come_back_as_messages(url):
    with pytest.raises(UserError, match="not valid UTF-8"):
        api.load(url).score(["fine", "\ud800"])
    with pytest.raises(UserError, match="NaN"):
        api.load(url).caption([CLIPS[1] * np.nan])


def test_scoring_through_a_server_imports_no_tensorflow(url, tmp_path):
    np.save(tmp_path / "clip.npy", CLIPS[2])
    code = (
        "import sys; from grounded_lm import api;"
        "print(api.load(sys.argv[1]).score('a cat', sys.argv[2])[0].log_prob);"
        "assert 'tensorflow' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", code, url, tmp_path / "clip.npy"])
    assert float(output) == pytest.approx(
        api.load(url).score("a cat", CLIPS[2])[0].log_prob, abs=0.01
    )


def test_the_servers_error_is_passed_on_without_the_password(url):
    with pytest.raises(UserError, match="404: Servable not found") as caught:
        api.load(url.replace("//", "//me:secret@") + "/v1/models/other")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("reply", "message"),
    [((502, b"Bad\ngateway"), "502: Bad gateway"), ((200, b"<html>"), "does not answer as")],
)
def test_other_servers(reply, message):
    with double.listen(lambda *_: reply) as url, pytest.raises(UserError, match=message):
        api.load(url)


def test_a_silent_server_and_a_stopped_one():
    release = threading.Event()
    with double.listen(lambda *_: (release.wait(), (200, b""))[1]) as url:
        with pytest.raises(UserError, match="did not answer within"):
            api.load(url, timeout=0.2)
        release.set()
    with pytest.raises(UserError, match="cannot be reached"):
        api.load(url)


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="TF Serving is not on PATH")
def test_the_real_server(runs):
    folder = exports.of(runs("mixture"))
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        grpc, rest = one.getsockname()[1], two.getsockname()[1]
    flags = [f"--port={grpc}", f"--rest_api_port={rest}", "--model_name=grounded_lm"]
    flags += [f"--model_base_path={folder}", "--enable_batching"]
    flags += [f"--batching_parameters_file={folder}/batching.config"]
    with subprocess.Popen(["tensorflow_model_server", *flags]) as server:
        try:
            for _ in range(120):
                with contextlib.suppress(UserError):
                    api.load(f"http://127.0.0.1:{rest}")
                    break
                time.sleep(0.5)
            assert_agree(api.load(f"http://127.0.0.1:{rest}"), api.load(runs("mixture").path))
        finally:
            server.kill()
