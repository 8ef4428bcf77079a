"""Describe and draw a graph, or rank the topologies by their predicted time to consensus on a network."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path

from netsim.errors import InputError
from netsim.hardware.network_model import PRESETS
from netsim.topologies import TOPOLOGIES
from netsim.units import SIZE
from runners.cli import console
from runners.cli.command import SUCCESS, add_output_option, add_scenario_argument, add_set_option, command, new_parser
from runners.common.file_log import guarding_inputs
from runners.scenario.files import find_scenario
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.loading import load_scenario
from runners.scenario.schema import Scenario
from runners.storage.saving import check_picture_name, with_its_folder


@command
@guarding_inputs()
def main(argv: list[str] | None) -> int:
    parser = new_parser("topology", __doc__)
    add = parser.add_argument
    add_scenario_argument(parser, "consensus")
    graph = parser.add_mutually_exclusive_group()
    graph.add_argument("--kind", help=f"the topology: {', '.join(TOPOLOGIES)}")
    graph.add_argument("--graph", metavar="FILE", help="the topology, from GraphML, GML or an edge list")
    add("--nodes", type=int, metavar="K", help="the node count")
    add("--network", metavar="NAME", help=f"a preset ({', '.join(PRESETS)}), a fabric, a graph or a table of pairs")
    add(
        "--message-size",
        metavar="SIZE",
        help="what a node sends to each peer, such as 45MB (default: the scenario's model)",
    )
    add("--ranking", action="store_true", help="compare all topologies that have this node count")
    add(
        "--tolerance", type=float, default=1e-3, help="the share of the disagreement left at consensus (default: 0.001)"
    )
    add_output_option(parser, "the figure, as PNG, PDF or SVG (default: in results/)")
    add_set_option(parser)
    args = parser.parse_args(argv)

    if not 1e-12 <= args.tolerance < 1:
        raise InputError(f"--tolerance must be at least 1e-12 and below 1, not {args.tolerance:g}")
    if args.output:
        check_picture_name(args.output)
    path = find_scenario(args.scenario)
    scenario = load_scenario(path, [*_as_overrides(args), *args.overrides])
    Fingerprints().meet(scenario)
    message_bytes = _message_bytes(args.message_size, scenario)
    subject = "ranking" if args.ranking else scenario.topology.name
    figure = args.output or Path("results", f"topology-{subject}-{scenario.topology.nodes}.png")

    # Imported only now, so that bad input is answered at once.
    from runners.forecasting.forecast import TopologyStudy, graph_rows, ranking_table
    from runners.plotting.topology import draw_graph, draw_ranking

    study = TopologyStudy(scenario, message_bytes, args.tolerance)
    if args.ranking:
        with console.Progress() as progress:
            results = study.rank(progress.show)
        console.show_rows(setting := study.setting())
        print(ranking_table(results), flush=True)
        title = f"K = {setting['nodes']}, messages of {setting['message']}\n{setting['network']}"
        draw_ranking(with_its_folder(figure), title, results)
    else:
        result = study.forecast()
        console.show_rows({"topology": result.name, **study.setting(), **graph_rows(result)})
        draw_graph(with_its_folder(figure), result, args.tolerance)
    console.show_remarks(study.notes)
    console.show_rows({"figure": str(figure)})
    return SUCCESS


def _as_overrides(args: argparse.Namespace) -> Iterator[str]:
    if args.kind:
        yield f"topology.kind={args.kind}"
    if args.graph:
        yield from ("topology.kind=file", f"topology.path={_quoted(args.graph)}", "topology.nodes=")
    if args.nodes is not None:
        yield f"topology.nodes={args.nodes}"
    if args.network in PRESETS:
        yield from ("network=", f"network.preset={args.network}")
    elif args.network:
        yield f"network.fabric={_quoted(args.network)}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _message_bytes(written: str | None, scenario: Scenario) -> int:
    if written is not None:
        try:
            return math.ceil(SIZE.parse(written))
        except ValueError as error:
            raise InputError(f"--message-size: {error}") from None
    if not (size := scenario.definition(scenario.task_settings()).model_bytes):
        raise InputError(f"{scenario.algorithm.name} gossips no model; give a size, as in --message-size 1MB")
    return size


if __name__ == "__main__":
    sys.exit(main())
