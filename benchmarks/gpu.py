"""On a GPU: a ResNet-18 step beside a plain PyTorch loop's, in both precisions, and batched nodes against the loop.

    python benchmarks/gpu.py [--cpu]

Ours is DSGD on one node, through the whole runner. The plain loop is handed its batches, ready on the device.
With --cpu all of it runs small on the CPU, which tests this script and measures nothing of use.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from batched_nodes import MODELS, both_ways, compare
from measuring import show_ratio
from stepping import check_same, median_stretch, prepare, simulation_of, step_through
from torch import nn

from runners.training.experiment import Experiment
from runners.training.node import Node

SIDE, LR = 32, 1e-3


class Size(NamedTuple):
    batch: int
    steps: int
    stretch: int
    """The steps between two readings of the clock."""


SIZES = {"cuda": Size(64, 140, 20), "cpu": Size(4, 3, 1)}


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def resnet(folder: Path, device: str, precision: str, size: Size) -> Experiment:
    images = np.random.default_rng(0).integers(256, size=(1024, SIDE, SIDE, 3), dtype=np.uint8)
    np.savez(path := folder / "images.npz", x=images, y=np.arange(len(images)) % 2)
    return prepare(
        f"data={{path='{path}'}}",
        f"model={{name='resnet18', precision='{precision}'}}",
        f"algorithm={{name='dsgd', batch_size={size.batch}, lr={LR}, lr_drops=[]}}",
        *("topology.nodes=1", "checkpoint_every=0", f"steps={size.steps}", f"eval_every={size.stretch}"),
        device=device,
    )


def plain_loop(experiment: Experiment, size: Size) -> tuple[float, torch.Tensor]:
    """From our first weights, on our batches. Returns the time of a step and the last weights."""
    task: Any = experiment.task.share(0)
    options, start = experiment.scenario.model, task.initial_model()[0]
    assert options is not None
    model = options.build((3, SIDE, SIDE), 1).to(start.device)
    nn.utils.vector_to_parameters(start.clone(), model.parameters())
    optimizer = torch.optim.SGD(model.parameters(), lr=LR)
    batches = [task.sample(t, 0, size.batch) for t in range(size.steps)]
    times = [clock()]
    for step, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        with torch.autocast(start.device.type, torch.bfloat16, enabled=options.precision == "bfloat16"):
            scores = model(batch.inputs)[:, 0]
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(scores.float(), batch.labels))
        optimizer.step()
        if step % size.stretch == 0:
            times.append(clock())
    return median_stretch(times) / size.stretch, nn.utils.parameters_to_vector(model.parameters()).detach()


def check_no_waiting(what: str, experiment: Experiment) -> None:
    """Torch raises an error at any call that makes the host wait for the GPU."""
    nodes = [Node(experiment, rank) for rank in range(experiment.scenario.topology.nodes)]
    if on_gpu := experiment.task.device != "cpu":
        torch.cuda.set_sync_debug_mode("error")
    try:
        simulation_of(experiment).run(lambda comm: nodes[comm.rank].step(comm))
    finally:
        if on_gpu:
            torch.cuda.set_sync_debug_mode("default")
    print(f"{what}: " + ("no host synchronisation in a step" if on_gpu else "synchronisation not checked, on a CPU"))


def compare_resnet(folder: Path, device: str, precision: str) -> float:
    """Returns the time of our step."""
    what, size = f"ResNet-18 in {precision}", SIZES[device]
    # One step only, since training makes rounding errors grow.
    one_step = size._replace(steps=1, stretch=1)
    short = resnet(folder, device, precision, one_step)
    start = Node(short, 0).state.x
    check_same(what, step_through(short).models[0], plain_loop(short, one_step)[1], start, 0.02)
    experiment = resnet(folder, device, precision, size)
    check_no_waiting(what, experiment)
    ours, plain = step_through(experiment, clock).seconds, plain_loop(experiment, size)[0]
    detail = f"{ours * 1e3:.1f} ms against {plain * 1e3:.1f} ms"
    show_ratio(f"{what}, our step over a plain loop's", ours / plain, detail, at_most=1.1)
    return ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cpu", action="store_true", help="try the script on the CPU")
    device = "cpu" if parser.parse_args().cpu else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        print("GPU: skipped, as torch finds none")
        return
    print("On the CPU, so the targets do not apply" if device == "cpu" else torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as folder:
        full, mixed = (compare_resnet(Path(folder), device, precision) for precision in ("float32", "bfloat16"))
        print(f"ResNet-18, our step in float32 over that in bfloat16: {full / mixed:.3g}")
        for name, model in MODELS.items():
            ways = both_ways(Path(folder), model, device=device)
            check_no_waiting(f"{name}, batched", ways[1])
            compare(f"{name}, whole step", ways, lambda experiment: step_through(experiment, clock).seconds)


if __name__ == "__main__":
    main()
