"""The time and memory of the demo and of large simulations: python benchmarks/large_runs.py"""

import tempfile
from pathlib import Path

import numpy as np
from measuring import Measured, measure


def report(name: str, measured: Measured) -> None:
    print(f"| {name} | {measured.wall_s:.0f} | {measured.peak_gb:.2f} |", flush=True)


def main(scratch: Path) -> None:
    print("| Run | Wall time, s | Peak memory, GB |\n|---|---|---|")
    report("`ring_k8`, simulated", measure("sim", "ring_k8", scratch / "run"))
    report("`ring_k8`, 8 ranks (memory of the largest)", measure("real", "ring_k8", scratch / "run", ranks=8))
    many = "topology.nodes=10000", "steps=20"
    report("`consensus`, ring of 10,000, 20 steps", measure("sim", "consensus", scratch / "run", *many))

    pixels = np.random.default_rng(0).integers(256, size=(800, 32, 32, 3), dtype=np.uint8)
    np.savez(scratch / "images.npz", x=pixels, y=np.arange(800) % 5 == 0)
    resnet = "model.name=resnet18", f"data.path={scratch}/images.npz", "algorithm.lr=0.1", "steps=6", "eval_every=2"

    def on_networks(count: int) -> Measured:
        latencies = [f"{number + 1} ms" for number in range(count)]
        return measure("sweep", "default", scratch / "sweep", *resnet, f"sweep.network.latency={latencies}")

    report("ResNet-18, ring of 8, 6 steps at 32 x 32, with a tape", on_networks(2))
    report("The same on 100 more networks, by replay", on_networks(102))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
