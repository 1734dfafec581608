"""Runs an export's own Compose file for a moment, to check the real server against the run."""

import contextlib
import os
import subprocess
import time
import uuid
from collections.abc import Iterator
from typing import Any

from export import layout, probes, serving_files, writer
from export.client import RestBackend
from grounded_lm.errors import UserError
from grounded_lm.runs import Run
from grounded_lm.serving import backends
from grounded_lm.storage import files


def _docker(*arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["docker", *arguments], capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise UserError(f"docker cannot be run ({error.strerror}). Install Docker.") from error


def _log(container: str) -> str:
    done = _docker("logs", "--tail=20", container)
    return f"The server's log ends:\n{(done.stdout + done.stderr).strip()}"


@contextlib.contextmanager
def _container(folder: str) -> Iterator[str]:
    """Its name and port are its own, so a server that is already running is left alone."""
    compose_file = os.path.abspath(os.path.join(folder, serving_files.COMPOSE_FILE))
    name = f"grounded-lm-check-{uuid.uuid4().hex[:12]}"
    compose = ("compose", "--file", compose_file, "--project-name", name)
    try:
        options = ("--detach", "--name", name, "--publish", "127.0.0.1::8501")
        started = _docker(*compose, "run", *options, "serving")
        if started.returncode:
            raise UserError(f"docker compose did not start the server: {started.stderr.strip()}")
        yield name
    finally:
        with contextlib.suppress(UserError):
            _docker("rm", "--force", name)
            _docker(*compose, "down")


def _wait_for(container: str, path: str, timeout: float) -> RestBackend:
    """Returns a client once the model at `path` has loaded."""
    deadline = time.monotonic() + timeout
    while True:
        address = _docker("port", container, "8501/tcp").stdout.strip()
        if not address:
            raise UserError(f"the server has stopped. {_log(container)}")
        server = RestBackend(f"http://{address}{path}", timeout)
        try:
            server.describe()
            return server
        except UserError as error:
            if time.monotonic() > deadline:
                raise UserError(f"{error} {_log(container)}") from error
        time.sleep(0.5)


def check(
    model: Run | str,
    folder: str,
    *,
    beam_width: int | None = None,
    length_penalty: float | None = None,
    prompt: str | None = None,
    timeout: float = 300.0,
) -> dict[str, Any]:
    """Sends the same requests to every signature of the latest version and of the run."""
    if not files.is_file(os.path.join(folder, serving_files.COMPOSE_FILE)):
        raise UserError(f"{folder} has no compose.yaml. Give the --out folder of an export.")
    version = os.path.basename(layout.resolve(folder))
    path = f"/v1/models/{serving_files.model_name(folder, None)}/versions/{version}"
    run = writer.open_run(model, prompt)
    search = backends.search_of(run, beam_width, length_penalty)

    with _container(folder) as container:
        server = _wait_for(container, path, timeout)
        description = server.describe()
        run = writer.open_run(run, precision=description.precision)
        live = backends.RunBackend(run, search)
        if "encode" in description.signatures:
            live.functions["encode"] = writer.encode_signature(run)
        requests = probes.requests(live.functions, run.tokenizer, live.describe())
        try:
            difference = probes.compare(server, live, requests)
        except probes.Disagreement as error:
            raise UserError(
                f"the server disagrees: {error}. Was version {version} exported from that run, "
                "with the same flags?"
            ) from error
    return {"version": int(version), "signatures": list(requests), "largest_difference": difference}
