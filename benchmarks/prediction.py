"""Predicted against measured time, on shaped TCP links without delay between four ranks.

    sudo .venv/bin/python benchmarks/prediction.py [slow] [fast] [bloated] [report]

Each of the first three parts calibrates one kind of link and then makes its real runs, on a machine that should be
otherwise idle. `report` simulates the runs that are new, and prints the table.
Without a part, all are done.
"""

import json
import shutil
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from namespaces import links_of, testbed
from prediction_cases import LINKS, PROFILE, RANKS, TRANSMITTED, Case, cases_on, quietly

from runners import sim
from runners.calibration.comparison import Comparison
from runners.storage.results import SUMMARY, read_weights

HERE = Path(__file__).resolve().parent
RESULTS = HERE.parent / "results/prediction"
MEDIAN_TARGET, WORST_TARGET = 0.05, 0.15
# Packets' headers add 4.6%, and their acknowledgements up to 4.6% more. Ours, and packets sent again, come on top.
MOST_FRAMING = 1.15


class Outcome(NamedTuple):
    """Of all the turns of a case."""

    case: Case
    turns: list[Comparison]
    on_the_wire: int

    @property
    def predicted_s(self) -> float:
        return statistics.fmean(turn.simulated.seconds()["total"] for turn in self.turns)

    def measured_s(self, part: str = "total") -> float:
        return statistics.fmean(turn.real.seconds()[part] for turn in self.turns)

    @property
    def error(self) -> float:
        return self.predicted_s / self.measured_s() - 1

    @property
    def communicating(self) -> float:
        return self.measured_s("communication") / self.measured_s()

    @property
    def framing(self) -> float:
        """The interfaces' bytes over `bytes_sent`."""
        return self.on_the_wire / sum(turn.real.summary["bytes_sent"] for turn in self.turns)


def measure(link: str) -> None:
    shutil.rmtree(RESULTS / link, ignore_errors=True)
    with testbed(links_of(RANKS, LINKS[link].rate, LINKS[link].queue)) as links:
        if links.mpirun([sys.executable, HERE / "prediction_cases.py", link, RESULTS]):
            sys.exit(f"the runs on the {link} links failed")


def predict(case: Case) -> Outcome:
    turns, on_the_wire = [], 0
    for folder in case.folders(RESULTS):
        if not (folder / "sim" / SUMMARY).exists():
            quietly(sim.main, case.command(folder / "sim", f"profile={folder / PROFILE}"))
        turns.append(Comparison.read(folder / "sim", folder / "real"))
        if not (turns[-1].agrees_on("model_sha256") and turns[-1].agrees_on("bytes_sent")):
            sys.exit(f"{folder}: the models or the bytes differ")
        on_the_wire += sum(json.loads((folder / TRANSMITTED).read_text()))
        if case.method != "PPDSparse":
            # Two evaluations gather the other ranks' models, which `bytes_sent` leaves out.
            on_the_wire -= 2 * (RANKS - 1) * sum(array.nbytes for array in read_weights(folder / "real").values())
    return Outcome(case, turns, on_the_wire)


def _spread(predictions: list[Outcome] | list[Comparison]) -> str:
    errors = [abs(prediction.error) for prediction in predictions]
    return f"median {statistics.median(errors):.1%}, worst {max(errors):.1%}"


def report() -> None:
    links = [link for link in LINKS if (cases_on(link)[-1].folders(RESULTS)[-1] / TRANSMITTED).exists()]
    if not links:
        sys.exit("nothing has been measured yet")
    outcomes = []
    print("| Links | Size | Run | Predicted, s | Measured, s | Error | Communicating | Interface bytes over payload |")
    print("|---|---|---|---|---|---|---|---|")
    for outcome in (predict(case) for link in links for case in cases_on(link)):
        times = f"{outcome.predicted_s:.2f}", f"{outcome.measured_s():.2f}"
        shares = f"{outcome.error:+.1%}", f"{outcome.communicating:.0%}", f"{outcome.framing:.3f}"
        print(f"| {' | '.join([*outcome.case, *times, *shares])} |", flush=True)
        outcomes.append(outcome)
    print(f"\nThe targets are a median error of {MEDIAN_TARGET:.0%}, and {WORST_TARGET:.0%} at worst.")
    for name, group in ({link: [link] for link in links} | {"all": links}).items():
        own = [outcome for outcome in outcomes if outcome.case.link in group]
        of_cases, of_turns = _spread(own), _spread([turn for outcome in own for turn in outcome.turns])
        print(f"{name}: {of_cases}; taking each turn singly, {of_turns}")
    if not all(1 <= outcome.framing <= MOST_FRAMING for outcome in outcomes):
        sys.exit(f"the interfaces did not count between 1 and {MOST_FRAMING} times bytes_sent")


if __name__ == "__main__":
    parts = [*LINKS, "report"]
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    for part in sys.argv[1:] or parts:
        measure(part) if part in LINKS else report()
