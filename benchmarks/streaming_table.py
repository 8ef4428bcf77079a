"""The bandwidth that a share of time spent computing needs, beside Table 4 of Streaming DiLoCo (arXiv 2501.18512).

It runs the bundled sweep into results/streaming-table, or goes on with the one that is there.
"""

import csv
import math
import sys
from pathlib import Path

from netsim.units import BANDWIDTH
from runners import sweep

FOLDER = Path(__file__).resolve().parents[1] / "results/streaming-table"
SHARES = 0.5, 0.8, 0.9, 0.95, 0.99
GRID_RATIO, TARGET = 10 ** (4 / 49), 27
# In Gbit/s.
PUBLISHED = {
    "1B data-parallel": (86.8, 152.6, 184.2, 222.3, 569.0),
    "1B DiLoCo": (1.4, 6.2, 13.3, 23.3, 86.8),
    "10B data-parallel": (104.8, 222.3, 222.3, 268.3, 471.5),
    "10B DiLoCo": (1.7, 7.5, 16.0, 33.9, 104.8),
    "100B data-parallel": (184.2, 323.8, 390.7, 390.7, 471.5),
    "100B DiLoCo": (3.0, 11.0, 23.3, 49.4, 184.2),
    "1B streaming": (1.4, 5.2, 9.1, 16.0, 28.1),
    "1B streaming, overlapped": (1.4, 4.3, 6.2, 9.1, 11.0),
    "1B streaming, overlapped, 4 bits": (0.4, 0.9, 1.7, 2.0, 3.0),
}


def main() -> None:
    if sweep.main(["sweeps/streaming_table", "--out", str(FOLDER), "--resume", *sys.argv[1:]]):
        sys.exit("the sweep failed")
    with (FOLDER / "sweep.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    print(f"\n| Case | {' | '.join(f'{share:.0%}' for share in SHARES)} |\n|{'---|' * (len(SHARES) + 1)}")
    near = {"data-parallel and DiLoCo": [], "streaming": []}
    for case, published in PUBLISHED.items():
        computing = {
            BANDWIDTH.parse(row["network.bandwidth"]) * 8e-9: float(row["share_computing"])
            for row in rows
            if row["case"] == case
        }
        ours = [min(rate for rate, reached in computing.items() if reached >= share) for share in SHARES]
        pairs = list(zip(ours, published, strict=True))
        apart = [abs(round(math.log(mine / theirs, GRID_RATIO))) for mine, theirs in pairs]
        near["streaming" if "streaming" in case else "data-parallel and DiLoCo"] += apart
        print(f"| {case} | {' | '.join(f'{mine:.1f} ({theirs:.1f})' for mine, theirs in pairs)} |")
    for kind, apart in near.items():
        within = sum(places <= 1 for places in apart)
        print(
            f"{kind}: {within} of {len(apart)} cells within one place of the grid, {apart.count(0)} on the same place"
        )
    print(f"The target for the first is {TARGET}.")


if __name__ == "__main__":
    main()
