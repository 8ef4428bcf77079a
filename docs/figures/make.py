"""Remakes the figures that the docs show: python docs/figures/make.py [STUDY ...]

Each study is simulated afresh into results/figures/, and then plotted. All of them together take over half an hour on
two cores. The Fashion-MNIST ones download that data set once, and sweeps/world needs tinyshakespeare.txt in the current
folder. The figures of ResNet-18 and of predicted times come from their scripts in benchmarks/.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from runners import plot, sim, sweep
from tests.manual import blocks, save_listings

FIGURES = Path(__file__).resolve().parent
RESULTS = FIGURES.parents[1] / "results" / "figures"

SE = "--where algorithm=se-dscgdm"
PERIODS = " ".join([SE, *(f"--where 'algorithm=ce-dscgdm period={period}'" for period in (4, 8, 16))])

COSTS = {"steps": "steps", "time": "time_s", "megabytes": "bytes"}
# The manual names the text that its figure is made from. It is not part of the project.
SETTINGS = {"sweeps/world": ["--set", "data.path=tinyshakespeare.txt"]}

COMPRESSIONS = {
    "compression none": "none",
    "compression half": "half precision",
    "compression quantisation": "4 bits",
    "compression top-k": "top 10%",
}
SLOWDOWNS = {"slowdown 0=1": "equal nodes", "slowdown 0=10": "one slow node"}
FAULTS = {
    "faults erasure=0.0": "no fault",
    "faults erasure=0.2": "20% erased",
    "faults link_failure=0.5": "links down 50%",
    "faults node_failure=0.2 failure_steps=10": "nodes down 20%",
}


def labels(texts: dict[str, str]) -> str:
    return " ".join(shlex.join(["--label", name, text]) for name, text in texts.items())


# For a single run, which of its own figures to keep.
RUNS = {
    "ring_k8": {"ring_k8.png": "convergence.png"},
    "ppdsparse_k4": {"ppdsparse_sparsity.png": "sparsity.png"},
}
# For a sweep, the options of each plot command.
SWEEPS = {
    "slides/fashion": {
        "slides_baselines.png": f"--x steps --where nodes=4 {SE} --where algorithm=soap --where algorithm=moap-v2",
        "slides_periods.png": f"--x steps --where nodes=4 {PERIODS}",
        "slides_megabytes.png": f"--x mb --where nodes=4 {PERIODS}",
        "slides_nodes.png": f"--x time {SE} --where 'algorithm=ce-dscgdm period=4'",
    },
    "slides/gradient_norm": {
        "gradient_norm_gaps.png": "--x steps --y gradient_norm --where period=1",
        "gradient_norm_periods.png": "--x steps --y gradient_norm --where kind=ring",
    },
    "sweeps/topologies": {
        "topologies.png": "",
        "topologies_time.png": "--x gap --y time_s_to_target",
        "topologies_megabytes.png": "--x gap --y bytes_to_target",
    },
    "sweeps/bound": {
        "bound_gradient.png": "--x '1/(1 - lambda)' --y 'mean(gradient_norm^2)'",
        "bound_consensus.png": "--x '1/(1 - lambda)' --y 'mean(consensus_distance^2)'",
    },
    "sweeps/world": {"world.png": ""},
    "sweeps/thousand_nodes": {
        f"thousand_{cost}.png": f"--x gap --y {number}_to_target" for cost, number in COSTS.items()
    },
    "sweeps/bias": {"bias.png": "--x steps --y gradient_norm"},
    "sweeps/compression": {"compression.png": f"--x mb --y test_loss {labels(COMPRESSIONS)}"},
    "sweeps/slow_node": {"slow_node.png": f"--x time --y test_loss {labels(SLOWDOWNS)}"},
    "sweeps/faults": {"faults.png": f"--y steps_to_target {labels(FAULTS)}"},
    "sweeps/consensus": {"consensus.png": "--x steps"},
    "sweeps/latency_bandwidth": {"latency_bandwidth.png": "--x latency --y bandwidth"},
    "sweeps/ppdsparse_speedup": {"ppdsparse_speedup.png": "--x nodes --y time"},
}
# For a tutorial, where its own commands leave each figure.
TUTORIALS = {
    "tutorials/which-graph": {"which_graph.png": "graphs.png"},
    "tutorials/own-method": {"tutorial.png": "extra.png"},
    "tutorials/own-model-and-data": {"own_model_and_data.png": "digits.png"},
}


def check(status: int) -> None:
    if status:
        sys.exit(status)


def follow(page: Path, folder: Path) -> None:
    """Does what the page tells its reader to do: saves each listing that is headed by a name, and runs the commands."""
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):
        save_listings(page)
    for code in blocks(page, "sh"):
        check(subprocess.call(["bash", "-ec", code], cwd=folder, env=environment))


def make(study: str) -> None:
    folder = RESULTS / study
    shutil.rmtree(folder, ignore_errors=True)
    if study in RUNS:
        check(sim.main([study, "--device", "cpu", "--out", str(folder)]))
        for name, own_name in RUNS[study].items():
            shutil.copyfile(folder / own_name, FIGURES / name)
    elif study in TUTORIALS:
        follow(FIGURES.parent / f"{study}.md", folder)
        for name, output in TUTORIALS[study].items():
            shutil.copyfile(folder / output, FIGURES / name)
    else:
        check(sweep.main([study, *SETTINGS.get(study, []), "--device", "cpu", "--out", str(folder)]))
        for name, options in SWEEPS[study].items():
            check(plot.main([str(folder), *shlex.split(options), "-o", str(FIGURES / name)]))


if __name__ == "__main__":
    studies = [*RUNS, *SWEEPS, *TUTORIALS]
    if unknown := set(sys.argv[1:]) - set(studies):
        sys.exit(f"no study is called {unknown.pop()}; choose from {', '.join(studies)}")
    for study in sys.argv[1:] or studies:
        make(study)
