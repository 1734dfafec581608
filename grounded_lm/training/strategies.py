"""Where training runs: the devices of one machine, several machines, or a TPU."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from grounded_lm.config import STRATEGIES
from grounded_lm.errors import UserError


@dataclasses.dataclass(frozen=True)
class Cluster:
    strategy: tf.distribute.Strategy
    worker: int = 0  # This process's number. Worker 0 is the chief, and only it writes.
    workers: int = 1
    is_tpu: bool = False

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    @property
    def local_replicas(self) -> int:
        return self.replicas // self.workers

    @property
    def on_gpu(self) -> bool:
        return any("GPU" in device for device in self.strategy.extended.worker_devices)

    @property
    def hosts(self) -> list[str]:
        """The CPU beside each local replica."""
        specs = map(tf.DeviceSpec.from_string, self.strategy.extended.worker_devices)
        return [spec.replace(device_type="CPU", device_index=0).to_string() for spec in specs]

    def run(self, function: Callable[..., Any], each: Sequence[Any], *shared: Any) -> Sequence[Any]:
        """Calls `function(each[n], *shared)` on local replica n, and returns their results."""
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda context: each[context.replica_id_in_sync_group % len(each)]
        )
        results = self.strategy.run(function, args=(spread, *shared))
        return list(self.strategy.experimental_local_results(results))

    def total(self, values: list[float]) -> list[float]:
        """Sums each value over the workers, all of which must call this."""
        if self.workers == 1:
            return values
        share = tf.constant(values, tf.float64) / self.local_replicas
        shares = self.strategy.experimental_distribute_values_from_function(lambda _: share)
        return list(self.strategy.reduce("SUM", shares, axis=None).numpy().tolist())


def _multi_worker() -> Cluster:
    try:
        settings = json.loads(os.environ["TF_CONFIG"])
        jobs, task = settings["cluster"], settings["task"]
        hosts = [*jobs.get("chief", []), *jobs.get("worker", [])]
        worker = hosts.index(jobs[task["type"]][task["index"]])
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            "--strategy=multi_worker needs the variable TF_CONFIG, such as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from error
    return Cluster(tf.distribute.MultiWorkerMirroredStrategy(), worker, len(hosts))


def _tpu(address: str) -> Cluster:
    if not address:  # Without one, the resolver would go looking on the network.
        raise UserError("--strategy=tpu needs --tpu: a TPU's name or address, or `local`.")
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address)
    tf.config.experimental_connect_to_cluster(resolver)
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return Cluster(tf.distribute.TPUStrategy(resolver), is_tpu=True)


def connect(name: str = "mirrored", tpu: str = "") -> Cluster:
    """For several workers or a TPU, call this before any other TensorFlow op runs."""
    if name not in STRATEGIES:
        raise UserError(f"there is no strategy {name!r}. Choose from {', '.join(STRATEGIES)}.")
    if tpu and name != "tpu":
        raise UserError("--tpu needs --strategy=tpu.")
    return _connect(name, tpu)


@functools.cache  # Two strategies in one process would reuse each other's collective keys.
def _connect(name: str, tpu: str) -> Cluster:
    gpus = tf.config.list_physical_devices("GPU")
    if gpus:
        tf.config.experimental.enable_op_determinism()
    if name == "multi_worker":
        return _multi_worker()
    if name == "tpu":
        return _tpu(tpu)
    return Cluster(tf.distribute.MirroredStrategy(None if gpus else ["CPU:0"]))
