"""A sweep over the six methods of PPDSparse's poster, on one scenario's data and hardware."""

from collections.abc import Sequence
from pathlib import Path

from netsim.errors import InputError
from runners.scenario.files import Override, parse_overrides
from runners.scenario.loading import load_scenario
from runners.sweeps.definition import Point, Sweep, blaming
from runners.tasks.multilabel.poster import METHODS

AXIS = "algorithm.name"


def load_methods(path: Path, typed: Sequence[str]) -> Sweep:
    """`METHOD.KEY=VALUE` sets one method's option. The scenario's [algorithm] goes to the method that it names."""
    overrides = parse_overrides(typed)
    for key, *_ in overrides:
        if key[0] == "algorithm" or (key[0] in METHODS and key[1:] in [(), ("name",)]):
            raise InputError(
                f"--set {'.'.join(key)}: name one method and one of its options, as in --set fastxml.trees=20; "
                f"the methods are {', '.join(METHODS)}"
            )
    # A method that went on from a checkpoint would be timed only from there.
    shared = [
        *(override for override in overrides if override.key[0] not in METHODS),
        Override(("checkpoint_every",), 0),
    ]
    if (named := load_scenario(path, shared).algorithm.name) not in METHODS:
        raise InputError(f"{path} runs {named}, which does not rank many labels; start from ppdsparse_k4")
    points = []
    for name in METHODS:
        own = [Override(("algorithm",), {"name": name})] * (name != named)
        own += [Override(("algorithm", *key[1:]), value) for key, value, _ in overrides if key[0] == name]
        with blaming({AXIS: name}):
            points.append(Point({AXIS: name}, name, load_scenario(path, [*shared, *own])))
    return Sweep({AXIS: list(METHODS)}, points, target=None, tuning=None)
