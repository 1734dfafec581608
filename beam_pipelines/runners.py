"""Running a transform on the Beam runner that the flags choose."""

import argparse
import re
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options import pipeline_options

from grounded_lm.errors import UserError

# DirectRunner would first try to download Prism. This is its engine, with nothing to start.
_LOCAL = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
_LOCAL_NAMES = ("", "direct", "fnapi", "switchingdirect")


class Runner:
    """Beam's flags pass through. `workers` is the number of processes on the local engine."""

    def __init__(self, flags: Sequence[str] = (), workers: int = 1) -> None:
        self._flags = list(flags)
        name = self._value("runner")
        kind = name.lower().rsplit(".", 1)[-1].removesuffix("runner")
        self.is_local = kind in _LOCAL_NAMES
        self._name = _LOCAL if self.is_local else name
        if not self.is_local and workers > 1:
            raise UserError(f"--workers is for the local engine. {name} has flags of its own.")
        if workers > 1:
            self._flags += [
                f"--direct_num_workers={workers}",
                "--direct_running_mode=multi_processing",
            ]
        self.is_parallel = not self.is_local or self._value("direct_num_workers") not in ("", "1")
        if kind == "dask":
            self._configure_dask()
        try:
            self._runner = type(beam.runners.create_runner(self._name))
        except (ValueError, ImportError) as error:
            raise UserError(f"--runner={name} cannot be used: {error}") from error
        if self._flags:
            self._require_known_flags()

    def _value(self, flag: str) -> str:
        values = re.findall(rf"(?:^|\0)--{flag}[=\0]([^\0]*)", "\0".join(self._flags))
        return str(values[-1]) if values else ""

    def _configure_dask(self) -> None:
        self._name = "apache_beam.runners.dask.dask_runner.DaskRunner"
        if not self._value("dask_client_address") and not self._value("dask_scheduler_file"):
            raise UserError(
                "DaskRunner needs --dask_client_address=HOST:PORT of a running scheduler. "
                "For several processes on this machine, give --workers instead."
            )
        # By default Dask would hand 128 parts at a time to one worker.
        if not self._value("dask_npartitions") and not self._value("dask_partition_size"):
            self._flags.append("--dask_partition_size=1")

    def _require_known_flags(self) -> None:
        """Beam only warns of a flag that it does not know, and then runs without it."""
        parser = pipeline_options._BeamArgumentParser(allow_abbrev=False, exit_on_error=False)
        groups = {str(group): group for group in pipeline_options.PipelineOptions.__subclasses__()}
        for group in groups.values():
            group._add_argparse_args(parser)
        try:
            _, unknown = parser.parse_known_args(self._flags)
        except argparse.ArgumentError as error:
            raise UserError(f"among Beam's flags, {error}.") from error
        if unknown:
            raise UserError(f"{unknown[0]!r} is not a flag of Beam's. Ours go before the --.")

    def pipeline(self, stage: str) -> beam.Pipeline:
        flags = list(self._flags)
        if job := self._value("job_name"):
            flags.append(f"--job_name={job}-{stage}")
        try:
            return beam.Pipeline(self._runner(), pipeline_options.PipelineOptions(flags))
        except ValueError as error:
            raise UserError(" ".join(str(error).split())) from error

    def run(self, stage: str, transform: beam.PTransform) -> None:
        """Runs to the end. A worker's `UserError` comes back as one, from whatever process."""
        pipeline = self.pipeline(stage)
        _ = pipeline | stage >> transform
        result = None
        try:
            result = pipeline.run()
            result.wait_until_finish()
        except Exception as error:
            report = f"{type(error).__name__}: {error}"
            if found := re.findall(r"UserError: (.*?)(?: \[while running .*)?$", report, re.M):
                raise UserError(found[-1]) from error
            raise
        finally:
            if client := getattr(result, "client", None):  # Dask's, which Beam leaves open.
                client.close()
