"""Times grounded-lm against the PyTorch programs in benchmarks/peers, turn and turn about.

python benchmarks/speed.py --peer_python=PATH --data=DIR [--jobs=NAME,...] [--json]
"""

import dataclasses
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from absl import flags

from grounded_lm import cli
from grounded_lm.errors import UserError

HERE = pathlib.Path(__file__).parent


@dataclasses.dataclass(frozen=True)
class Job:
    peer: tuple[str, ...]  # The script in peers/ and its arguments.
    unit: str
    operations: float  # Matrix-product FLOPs per item, by the plain definition.


def _lm_products(vocabulary: int, embedding: int, cell: int, projection: int) -> int:
    lstms = 4 * cell * (2 * embedding + 3 * projection) + 2 * cell * projection
    return lstms + projection * vocabulary + 1500 * embedding * 10 // 18


_SMALL, _PAPER = _lm_products(4_000, 256, 512, 256), _lm_products(66_000, 512, 2048, 512)
_S2VT_STEP = 4000 * (500 + 1000 + 1501 + 1000)
_S2VT_FRAMES, _S2VT_WORD = 28 * (_S2VT_STEP + 4096 * 500), _S2VT_STEP + 1000 * 12_000
_TOKENS_PER_HYPOTHESIS = 8.5
JOBS = {
    "lm score paper": Job(
        ("lm.py", "score", "paper"), "hypotheses/s", 2 * _PAPER * _TOKENS_PER_HYPOTHESIS
    ),
    "lm score small": Job(
        ("lm.py", "score", "small"), "hypotheses/s", 2 * _SMALL * _TOKENS_PER_HYPOTHESIS
    ),
    "s2vt train": Job(("s2vt.py", "train"), "captions/s", 6 * (_S2VT_FRAMES + 9 * _S2VT_WORD)),
    "s2vt search": Job(("s2vt.py", "search"), "clips/s", 2 * (_S2VT_FRAMES + 41 * _S2VT_WORD)),
    "lm train paper": Job(("lm.py", "train", "paper"), "tokens/s", 6 * _PAPER),
    "lm train small": Job(("lm.py", "train", "small"), "tokens/s", 6 * _SMALL),
    "lm train paper sampled": Job(("lm.py", "train", "paper"), "tokens/s", 6 * _PAPER),
    "extract efficientnet-b0": Job(
        ("extract.py", "timm/efficientnet_b0.ra_in1k"), "frames/s", 0.78e9
    ),
    "extract resnet-50": Job(("extract.py", "timm/resnet50.a1_in1k"), "frames/s", 8.2e9),
}
NOTES = {"lm train paper sampled": "our sampled softmax against the peer's full softmax"}

PEER_PYTHON = flags.DEFINE_string(
    "peer_python", None, "A Python with torch, timm, torchvision, av."
)
DATA = flags.DEFINE_string("data", None, "Holds msvd/nbest/test.jsonl and msvd/originals/.")
CHOSEN = flags.DEFINE_list("jobs", list(JOBS), "The jobs to time.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Runs of each side.", lower_bound=1)


def _run(*command: Any) -> tuple[float, float]:
    """The rate that a command prints, if it prints one, and its peak memory in MB."""
    environment = {**os.environ, "BENCHMARK_DATA": str(DATA.value)}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        errors.seek(0)
        if status:
            raise UserError(f"{' '.join(map(str, command[:4]))} failed:\n{errors.read()[-2000:]}")
        printed = json.loads((output.read().splitlines() or ["{}"])[-1])
    return next(
        (v for k, v in printed.items() if k.endswith("_per_s")), 0.0
    ), usage.ru_maxrss / 1024


def matrix_product_peak() -> float:
    """The best float32 rate, in FLOP/s, of TensorFlow on a large square product."""
    cli.load_tensorflow()
    import tensorflow as tf

    square, times = tf.random.normal([3072, 3072]), []
    for _ in range(8):
        start = time.perf_counter()
        tf.matmul(square, square).numpy()
        times.append(time.perf_counter() - start)
    return 2 * 3072**3 / min(times)


def _compare(name: str) -> dict[str, Any]:
    job, ours, peer = JOBS[name], [], []
    videos = sorted(pathlib.Path(str(DATA.value), "msvd/originals").glob("*"))
    with tempfile.TemporaryDirectory() as folder:
        if not name.startswith("extract"):
            _run(sys.executable, HERE / "jobs.py", name, folder, "--set-up")
        for repeat in range(REPEATS.value):
            own, theirs = (
                [HERE / "jobs.py", name, folder],
                [HERE / "peers" / job.peer[0], *job.peer[1:]],
            )
            if name.startswith("extract"):
                own = [HERE / "extract.py", name.split()[1], f"{folder}/ours{repeat}", *videos]
                theirs += [f"{folder}/peer{repeat}", *videos]
            ours.append(_run(sys.executable, *own))
            peer.append(_run(PEER_PYTHON.value, *theirs))
    ratios = [a[0] / b[0] for a, b in zip(ours, peer, strict=True)]
    return {
        "job": name,
        "unit": job.unit,
        "ours": statistics.median(rate for rate, _ in ours),
        "peer": statistics.median(rate for rate, _ in peer),
        "ratio": statistics.median(ratios),
        "ratios": ratios,
        "ours_peak_mb": max(memory for _, memory in ours),
        "peer_peak_mb": max(memory for _, memory in peer),
        "note": NOTES.get(name, ""),
    }


def main(arguments: list[str]) -> None:
    if arguments == [
        "peak"
    ]:  # In a process of its own, since a child starts with its parent's memory.
        print(json.dumps({"flop_per_s": matrix_product_peak()}))
        return
    cli.required(PEER_PYTHON, DATA)
    if unknown := set(CHOSEN.value) - set(JOBS):
        raise UserError(f"there is no job {unknown.pop()!r}. Choose from {', '.join(JOBS)}.")
    peak = _run(sys.executable, __file__, "peak")[0]
    for name in CHOSEN.value:
        row = _compare(name) | {"peak_gflops": peak / 1e9}
        # Work that is shared or skipped still counts, so our share can pass 100%.
        row |= {
            f"{s}_share_of_peak": row[s] * JOBS[name].operations / peak for s in ("ours", "peer")
        }
        line = (
            "{job:24} {ratio:4.2f}x  {ours:,.0f} against {peer:,.0f} {unit}; {ours_peak_mb:,.0f} "
            "against {peer_peak_mb:,.0f} MB; {ours_share_of_peak:.0%} against "
            "{peer_share_of_peak:.0%} of {peak_gflops:.0f} GFLOP/s  {note}"
        )
        cli.show(row, line.format(**row))
        sys.stdout.flush()


if __name__ == "__main__":
    cli.run(main)
