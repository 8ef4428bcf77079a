"""How the memory of compressed gossip grows on graphs with one partner a round: top-k on 10 and on 100 nodes."""

import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import measure

SETTINGS = "steps=300", "algorithm.size=10000", "compression.kind=top-k"

if __name__ == "__main__":
    print("| Graph | Nodes | Models | CPU time | Memory | Checkpoint |\n|---|---|---|---|---|---|")
    for kind, nodes in ("random-matching", 10), ("random-matching", 100), ("base", 10), ("base", 100):
        settings = *SETTINGS, f"topology={{kind='{kind}', nodes={nodes}}}"
        plan = [sys.executable, "-m", "runners.sim", "consensus", "--dry-run", *(f"--set={each}" for each in settings)]
        with tempfile.TemporaryDirectory() as temporary:
            planned = subprocess.run([*plan, "--out", temporary], capture_output=True, text=True)
            if planned.returncode:
                cells = planned.stderr.strip()
            else:
                taken = measure("sim", "consensus", Path(temporary), *settings)
                saved = max(path.stat().st_size for path in taken.folder.glob("checkpoints/*"))
                cells = f"{taken.cpu_s:.1f} s | {taken.peak_gb * 1e3:,.0f} MB | {saved / 1e6:,.0f} MB"
        print(f"| `{kind}` | {nodes} | {nodes * 0.04:g} MB | {cells} |", flush=True)
