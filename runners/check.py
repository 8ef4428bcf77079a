"""Try whether an algorithm keeps the contract: the same numbers twice, on any network, under MPI and after resuming."""

import sys
import tempfile
from pathlib import Path

from netsim.errors import DeadlockError
from runners.cli.command import FAILURE, SUCCESS, add_set_option, command, new_parser
from runners.scenario.files import BUNDLED
from runners.scenario.loading import load_scenario
from runners.training.launch import RunRequest

STEPS = 12
# On a path the nodes differ in their neighbours, which a ring would hide.
SMALL_RUN = f"steps={STEPS}", "eval_every=3", "topology.kind=path", "topology.nodes=3"


@command
def main(argv: list[str] | None) -> int:
    parser = new_parser("check", __doc__)
    parser.add_argument("algorithm", help='as in a scenario: "./mine.py:MyMethod", "package.module:MyMethod" or a name')
    add_set_option(parser)
    args = parser.parse_args(argv)

    request = RunRequest(BUNDLED / "default.toml", [*SMALL_RUN, f"algorithm.name={args.algorithm}", *args.overrides])
    scenario = load_scenario(request.scenario, request.overrides)
    # Two rounds and a half, so that a checkpoint can fall inside one; unless the user says how many steps.
    steps = max(STEPS, 5 * scenario.algorithm.get_period() // 2)
    request = request._replace(overrides=[*SMALL_RUN, f"steps={steps}", *request.overrides[len(SMALL_RUN) :]])
    # Imported only now, so that bad input is answered at once.
    from runners.contract.checks import Contract, Skip

    print(f"{args.algorithm} on the {scenario.task} task, with {scenario.topology.nodes} nodes", flush=True)
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for claim, check in Contract(request, Path(folder)).checks().items():
            try:
                verdict, detail = ("FAILED", problem) if (problem := check()) else ("ok", "")
            except DeadlockError as error:
                print(f"FAILED   {claim}: {error}")
                return FAILURE
            except Skip as reason:
                verdict, detail = "skipped", str(reason)
            failed |= verdict == "FAILED"
            print(f"{verdict:<9}{claim}{': ' * bool(detail)}{detail}", flush=True)
    return FAILURE if failed else SUCCESS


if __name__ == "__main__":
    sys.exit(main())
