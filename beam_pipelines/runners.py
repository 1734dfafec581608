"""Running a transform on the Beam runner that the flags choose."""

import argparse
import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineState

from grounded_lm.errors import UserError

# DirectRunner would first try to download Prism. This is its engine, with nothing to start.
_LOCAL = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
_LOCAL_NAMES = ("", "direct", "fnapi", "switchingdirect")
_DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
_CANCEL_POLL_SECONDS = 2
# An error from another process is text: its class, its message, and then the step that Beam adds.
_USER_ERROR = re.compile(r"(?:User|File|Media)Error: (.*?)(?: \[while running .*)?$", re.MULTILINE)


def _parse(flags: Sequence[str], strict: bool) -> dict[str, Any]:
    """The values of Beam's options. Beam itself only warns of a flag that it does not know."""

    def check(parser: argparse.ArgumentParser) -> None:
        parser.exit_on_error = False
        _, unknown = parser.parse_known_args(flags)
        if unknown and strict:
            raise UserError(f"{unknown[0]!r} is not a flag of Beam's. Ours go before the --.")

    try:
        options = PipelineOptions(list(flags))
        return dict(options.get_all_options(add_extra_args_fn=check, retain_unknown_options=True))
    except argparse.ArgumentError as error:
        raise UserError(f"among Beam's flags, {error}.") from error


@contextlib.contextmanager
def _listening_on_loopback() -> Iterator[None]:
    """The local engine binds its servers to every interface, and has no option against it."""
    make_server = grpc.server

    def make_loopback_server(*arguments: Any, **options: Any) -> Any:
        server = make_server(*arguments, **options)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda address: add_port(address.replace("[::]", "localhost"))
        return server

    grpc.server = make_loopback_server
    try:
        yield
    finally:
        grpc.server = make_server


def _cancel(result: Any) -> None:
    """Stops a job on a cluster, which would otherwise run on, and waits until it has."""
    try:
        result.cancel()
        while not PipelineState.is_terminal(result.state):
            time.sleep(_CANCEL_POLL_SECONDS)
    except Exception as error:
        if not PipelineState.is_terminal(result.state):
            raise UserError(
                f"the job could not be cancelled ({error}). Cancel it in your runner's console."
            ) from error


class Runner:
    """Beam's flags pass through. `workers` is the number of processes on the local engine."""

    def __init__(self, flags: Sequence[str] = (), workers: int = 1) -> None:
        self._flags = list(flags)
        name = _parse(flags, strict=False)["runner"] or ""
        kind = name.lower().rpartition(".")[2].removesuffix("runner")
        self.is_local = kind in _LOCAL_NAMES
        self.is_idle = True  # No job of ours may be running on a cluster.
        if workers > 1 and not self.is_local:
            raise UserError(f"--workers is for the local engine. {name} has flags of its own.")
        self._workers = workers
        class_name = _LOCAL if self.is_local else name
        try:
            self._runner = type(beam.runners.create_runner(_DASK if kind == "dask" else class_name))
        except (ValueError, ImportError, AttributeError) as error:
            raise UserError(f"--runner={name} cannot be used: {error}") from error
        self._options = _parse(self._flags, strict=True)  # Now with the runner's own options.
        has_workers = workers > 1 or self._options["direct_num_workers"] != 1
        self.is_parallel = has_workers or not self.is_local
        if kind == "dask":
            self._configure_dask()

    def _configure_dask(self) -> None:
        if not self._options["address"] and not self._options["scheduler_file"]:
            raise UserError(
                "DaskRunner needs --dask_client_address=HOST:PORT of a running scheduler. "
                "For several processes on this machine, give --workers instead."
            )
        # By default Dask would hand 128 parts at a time to one worker.
        if not self._options["npartitions"] and not self._options["partition_size"]:
            self._flags.append("--dask_partition_size=1")

    def pipeline(self, stage: str, is_small: bool = False) -> beam.Pipeline:
        flags = list(self._flags)
        if self._workers > 1 and not is_small:
            flags.append(f"--direct_num_workers={self._workers}")
            flags.append("--direct_running_mode=multi_processing")
        if self._options["job_name"]:
            flags.append(f"--job_name={self._options['job_name']}-{stage}")
        try:
            return beam.Pipeline(self._runner(), PipelineOptions(flags))
        except ValueError as error:
            raise UserError(" ".join(str(error).split())) from error

    def _run_on_cluster(self, pipeline: beam.Pipeline) -> None:
        self.is_idle = False
        result = pipeline.run()
        try:
            result.wait_until_finish()
            self.is_idle = True
        except BaseException:  # Ctrl-C and a lost connection end only the waiting.
            _cancel(result)
            self.is_idle = True
            raise
        finally:
            if hasattr(result, "client"):  # Dask's, which Beam leaves open.
                result.client.close()

    def run(self, stage: str, transform: beam.PTransform, is_small: bool = False) -> None:
        """Runs to the end. A worker's `UserError` comes back as one, from whatever process.

        A stage that `is_small` takes less time than local worker processes take to start.
        """
        pipeline = self.pipeline(stage, is_small)
        _ = pipeline | stage >> transform
        try:
            if self.is_local:
                with _listening_on_loopback():
                    pipeline.run().wait_until_finish()
            else:
                self._run_on_cluster(pipeline)
        except Exception as error:
            messages = _USER_ERROR.findall(f"{type(error).__name__}: {error}")
            if messages:
                raise UserError(messages[-1]) from error
            raise
