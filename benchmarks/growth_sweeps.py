"""How a sweep's time and memory grow with its points, of which all but the first are replayed.

Also the memory of a script that makes as many runs itself, where no pool of workers collects the figures' garbage.
"""

import contextlib
import io
import resource
import tempfile
from pathlib import Path

from measuring import Measured, measure, show_ratio

import gossiplab

FEW, MANY = 20, 200


def replay(points: int, scratch: Path) -> Measured:
    latencies = [f"{number + 1} ms" for number in range(points)]
    taken = measure("sweep", "consensus", scratch / str(points), "steps=20", f"sweep.network.latency={latencies}")
    print(f"{points} points: {taken.wall_s:.1f} s, {taken.cpu_s:.1f} CPU s, {taken.peak_gb * 1e3:.0f} MB", flush=True)
    return taken


def peak_mb_after(runs: int, scratch: Path) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        for _ in range(runs):
            gossiplab.run("consensus", steps=20, out=scratch / "run", overwrite=True)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        few, many = (replay(points, Path(temporary)) for points in (FEW, MANY))
        early, late = (peak_mb_after(runs, Path(temporary)) for runs in (FEW, MANY - FEW))
    sizes = f"{MANY} points against {FEW}"
    show_ratio("CPU time", many.cpu_s / few.cpu_s, sizes, at_most=MANY / FEW)
    show_ratio("memory of the largest process", many.peak_gb / few.peak_gb, sizes, at_most=1.2)
    show_ratio("memory of a script's own runs", late / early, f"{late:.0f} against {early:.0f} MB", at_most=1.2)
