"""The time and memory of a run on a table with categories, as it grows: python benchmarks/growth_tables.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import GO_BETWEEN, measure, show_ratio

ROWS, RANKS = 1_000_000, 2
LEVELS = 100, 100, 100, 50, 30, 12
IMPORTS = "import torch, pandas, runners.sim"


def write_table(path: Path, rows: int) -> Path:
    stream = np.random.default_rng(0)
    table = pd.DataFrame({"x": stream.normal(size=rows).round(5), "price": stream.gamma(2, 50, rows).round(2)})
    table["age"] = stream.integers(18, 90, rows)
    for letter, levels in zip("abcdef", LEVELS, strict=True):
        names = [f"{letter}{level}" for level in range(levels)]
        table[letter] = pd.Categorical.from_codes(stream.integers(levels, size=rows), names)
    table.assign(y=(table["x"] + stream.normal(size=rows) > 2) * 1).to_csv(path, index=False)
    return path


def main(scratch: Path) -> None:
    usage = subprocess.check_output([sys.executable, "-c", GO_BETWEEN, sys.executable, "-c", IMPORTS], text=True)
    imports_mb = float(usage.split()[2]) * 1024 / 1e6
    print(f"`{IMPORTS}` takes {imports_mb:.0f} MB")
    print("| Rows | File, MB | Run | CPU time, s | Memory beyond the imports, MB |\n|---|---|---|---|---|")
    beyond = {}
    for rows, ranks in (1000, 0), (ROWS, 0), (ROWS, RANKS), (10 * ROWS, 0):
        path = write_table(scratch / "table.csv", rows)
        command, run = ("real", f"{ranks} ranks") if ranks else ("sim", "8 simulated nodes")
        measured = measure(command, "default", scratch / "run", f"data.path={path}", "steps=20", ranks=ranks)
        beyond[rows, ranks] = megabytes = 1000 * measured.peak_gb - imports_mb
        size = path.stat().st_size / 1e6
        print(f"| {rows:,} | {size:.0f} | {run} | {measured.cpu_s:.0f} | {megabytes:,.0f} |", flush=True)
    show_ratio("MB beyond the imports", max(beyond[ROWS, 0], beyond[ROWS, RANKS]), f"{ROWS:,} rows", at_most=500)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
