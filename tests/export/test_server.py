"""The server's files, by the server's own messages, and the command that starts it."""

import pathlib
import sys

import pytest
import yaml
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

from export import client, docker, serving_files
from grounded_lm.errors import UserError
from tests.export import double, exports


def test_every_version_is_served_and_the_server_outwaits_the_client(tmp_path):
    assert serving_files.write(str(tmp_path), "speech", serving_files.IMAGE) == []
    config = model_server_config_pb2.ModelServerConfig()
    [model] = text_format.Parse(
        (tmp_path / "models.config").read_text(), config
    ).model_config_list.config
    assert (model.name, model.model_version_policy.WhichOneof("policy_choice")) == ("speech", "all")

    service = yaml.safe_load((tmp_path / "compose.yaml").read_text())["services"]["serving"]
    flags = dict(flag.partition("=")[::2] for flag in service["command"])
    assert int(flags["--rest_api_timeout_in_ms"]) > 1000 * client.DEFAULT_TIMEOUT
    assert service["volumes"] == [f".:{model.base_path}:ro"]


def test_edited_files_stay_and_their_owner_is_told_what_they_lack(tmp_path):
    for name in ("models.config", "compose.yaml"):
        (tmp_path / name).write_text("mine")
    advice = serving_files.write(str(tmp_path), "speech", serving_files.IMAGE_WITH_ICU_DATA)
    for needed, line in zip(("version_policy", "timeout_in_ms", "2.19.1"), advice, strict=True):
        assert needed in line
    assert (tmp_path / "compose.yaml").read_text() == (tmp_path / "models.config").read_text()


@pytest.fixture
def fake_docker(tmp_path, monkeypatch):
    """The only `docker` on PATH. It notes its calls, and tells the address in the file `port`."""
    program = tmp_path / "docker"
    program.write_text(
        f"#!{sys.executable} -S\n"
        "import os, sys\n"
        "os.chdir(os.path.dirname(sys.argv[0]))\n"
        "print(*sys.argv[1:], file=open('calls', 'a'))\n"
        "print({'port': open('port').read(), 'logs': 'no such op'}.get(sys.argv[1], ''))\n"
    )
    program.chmod(0o755)
    (tmp_path / "port").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def test_the_check_compares_a_server_with_the_run_and_removes_it(runs, fake_docker):
    run = runs("lm_middle")
    folder = exports.of(run)
    with double.serve(folder) as url:
        (fake_docker / "port").write_text(url.removeprefix("http://"))
        result = docker.check(run, folder)
        with pytest.raises(UserError, match="disagrees: its score gives another log_prob"):
            docker.check(runs("lm_linear"), folder)
    assert "score_aligned" in result["signatures"] and result["largest_difference"] < 1e-4
    calls = (fake_docker / "calls").read_text().splitlines()
    assert str(pathlib.Path(folder, "compose.yaml")) in calls[0] and "127.0.0.1::8501" in calls[0]
    assert calls[-2].startswith("rm --force grounded-lm-check-") and calls[-1].endswith(" down")


def test_a_server_that_stops_shows_its_log_and_docker_may_be_missing(runs, fake_docker):
    run = runs("lm_middle")
    with pytest.raises(UserError, match=r"(?s)has stopped.*no such op"):
        docker.check(run, exports.of(run))
    (fake_docker / "docker").unlink()
    with pytest.raises(UserError, match="Install Docker"):
        docker.check(run, exports.of(run))
