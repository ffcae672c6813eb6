"""Times `trainer new` and `trainer train` on class folders, beside PyTorch with timm at each of three rates."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from program import trainer, trainer_json

RATES = (3e-4, 1e-3, 3e-3)


def ours(data: Path, seed: int, threads: int) -> tuple[float, float, list[str]]:
    """The final top-1, the seconds, and the peer's flags for the same job."""
    flags = ["--seed", seed, "--threads", threads]
    with tempfile.TemporaryDirectory() as name:
        start = time.monotonic()
        project = json.loads(trainer("new", "net.cfg", "--data", data, *flags, "--json", cwd=Path(name)).stdout)
        run = trainer_json("train", "net.cfg", *flags, cwd=Path(name))[0]
        job = [f"--size={project['width']}", f"--batch={project['batch']}", f"--epochs={round(project['epochs'])}"]
        return run["top1"], time.monotonic() - start, job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to timm_peer.py.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--threads", type=int, default=2)
    options, peer_flags = parser.parse_known_args()
    our_runs, peer_runs = [], []
    for seed, rate in enumerate(RATES, 1):
        top1, seconds, job = ours(options.data.resolve(), seed, options.threads)
        our_runs.append((top1, seconds))
        print(f"trainer, seed {seed}: top-1 {top1:.4f} in {seconds:.0f} s", flush=True)
        peer = [options.peer_python, Path(__file__).with_name("timm_peer.py"), options.data, *job, *peer_flags]
        start = time.monotonic()
        result = json.loads(subprocess.check_output([*peer, f"--rate={rate}", f"--threads={options.threads}"]))
        peer_runs.append((result["top1"], time.monotonic() - start))
        print(
            f"PyTorch {result['torch']}, rate {rate}: top-1 {result['top1']:.4f} in {peer_runs[-1][1]:.0f} s",
            flush=True,
        )
    lead = statistics.median(run[0] for run in our_runs) - max(run[0] for run in peer_runs)
    share = statistics.median(our[1] / peer[1] for our, peer in zip(our_runs, peer_runs))
    print(f"trainer's median top-1 minus PyTorch's best: {100 * lead:+.2f} points, in {share:.2f} of its time")


if __name__ == "__main__":
    main()
