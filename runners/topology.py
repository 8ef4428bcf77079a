"""Describe and draw a graph, rank the topologies by their predicted time to consensus, or search for the fastest."""

import argparse
import json
import math
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netsim.errors import InputError, suggest
from netsim.hardware.network_model import FABRIC_NAMES, PRESETS
from netsim.limits import MAX_SEARCHED_NODES
from netsim.topologies import TOPOLOGIES
from netsim.topologies.drawn import USUAL_DEGREE
from netsim.units import SIZE
from runners.cli import console
from runners.cli.command import SUCCESS, add_output_option, add_scenario_argument, add_set_option, command, new_parser
from runners.common.file_log import guarding_inputs, protect
from runners.scenario.files import find_scenario
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.loading import load_scenario
from runners.scenario.schema import Scenario
from runners.storage.run_inputs import spare_scenario
from runners.storage.saving import check_picture_name, save_text, with_its_folder

if TYPE_CHECKING:
    from runners.forecasting.forecast import TopologyStudy
    from runners.studies.forecasts import Forecast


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
        help="what a node sends to each peer, such as 45MB (default: the scenario's model, at any [full_size])",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--ranking", action="store_true", help="compare all topologies that have this node count")
    mode.add_argument("--search", action="store_true", help="find the static graph that averages soonest")
    mode.add_argument("--place", action="store_true", help="find the best site for each node of the given graph")
    add(
        "--degree",
        type=int,
        metavar="D",
        help=f"the most neighbours that --search gives a node (default: {USUAL_DEGREE})",
    )
    add(
        "--save-edges",
        type=Path,
        metavar="FILE",
        help="the edge list that --search or --place writes (default: in results/)",
    )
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
    _check_search(args, scenario)
    Fingerprints().meet(scenario)
    subject = next((mode for mode in ("ranking", "search", "place") if getattr(args, mode)), scenario.topology.name)
    stem = f"topology-{subject}-{scenario.topology.nodes}"
    figure, edges = args.output or Path("results", f"{stem}.png"), args.save_edges or Path("results", f"{stem}.csv")
    if figure.resolve() == edges.resolve():
        raise InputError(f"--save-edges {edges} is also the figure; name another file")
    message_bytes = None if args.message_size is None else _parse_size(args.message_size)
    study = _study(scenario, message_bytes, args.tolerance)
    protect([path])
    for output in figure, *[edges] * (args.search or args.place):
        spare_scenario(output, tomllib.loads(scenario.to_toml()), path.parent)

    # Imported only now, so that bad input is answered at once.
    from runners.forecasting.forecast import graph_rows, ranking_table
    from runners.plotting.topology import draw_graph, draw_ranking

    outputs: dict[str, str] = {}
    if args.ranking:
        with console.Progress() as progress:
            results = study.rank(progress.show)
        console.show_rows(setting := study.setting())
        print(ranking_table(results), flush=True)
        title = f"K = {setting['nodes']}, messages of {setting['message']}\n{setting['network']}"
        draw_ranking(with_its_folder(figure), title, results)
    elif args.search or args.place:
        found, outputs = _search(study, None if args.place else args.degree or USUAL_DEGREE, edges)
        draw_graph(with_its_folder(figure), found, args.tolerance)
    else:
        result = study.forecast()
        console.show_rows({"topology": result.name, **study.setting(), **graph_rows(result)})
        draw_graph(with_its_folder(figure), result, args.tolerance)
    console.show_remarks(study.notes, study.warnings)
    console.show_rows(outputs | {"figure": str(figure)})
    return SUCCESS


def _search(study: "TopologyStudy", degree: int | None, edges: Path) -> tuple["Forecast", dict[str, str]]:
    """Without a degree, for a placement. Returns what was found, and rows that say how to run it."""
    from runners.forecasting.choice import GraphChooser
    from runners.forecasting.forecast import in_order_of_time, ranking_table

    with console.Progress() as progress:
        chooser = GraphChooser(study, progress.show)
        findings, rivals = chooser.choose_placement() if degree is None else chooser.choose_graph(degree)
    kind = "placement" if degree is None else f"static, undirected graph of degree {degree} or less"
    verdict = f"no {kind} is faster" if findings[0].is_proved else f"there may be a faster {kind}"
    console.show_rows(study.setting() | {"search": verdict})
    print(ranking_table(in_order_of_time([*(each.forecast for each in findings), *rivals])), flush=True)
    rows = {}
    for forecast, _, edge_list, overrides in findings:
        if edge_list is not None:
            save_text(with_its_folder(edges), edge_list)
            rows["edge list"] = str(edges)
            overrides = ["topology.kind=file", f"topology.path={_quoted(str(edges))}", *overrides]
        rows[f"to run {forecast.name}"] = " ".join(f"--set {shlex.quote(override)}" for override in overrides)
    return findings[0].forecast, rows


def _check_search(args: argparse.Namespace, scenario: Scenario) -> None:
    nodes = scenario.topology.nodes
    if args.degree is not None and not args.search:
        raise InputError("--degree is the budget of --search; add that, or for a graph's own, --set topology.degree=")
    if not (args.search or args.place):
        if args.save_edges:
            raise InputError("--save-edges writes the graph that --search or --place finds; add one of those")
        return
    if not 2 <= nodes <= MAX_SEARCHED_NODES:
        raise InputError(f"a search takes 2 to {MAX_SEARCHED_NODES} nodes, not {nodes:,}")
    if args.degree is not None and args.degree < (least := min(2, nodes - 1)):
        raise InputError(f"--degree {args.degree} cannot join {nodes} nodes; allow {least} or more")
    if args.search and scenario.topology.weights == "optimal":
        raise InputError(
            "--search: optimal weights take too long to solve for each graph; search with "
            "--set topology.weights=best-constant, and give the graph that is found optimal ones"
        )
    if args.save_edges and args.save_edges.is_dir():
        raise InputError(f"--save-edges {args.save_edges} is a folder; name a file")


def _study(scenario: Scenario, message_bytes: int | None, tolerance: float) -> "TopologyStudy":
    """The data are read only if the message's size or the nodes' sites depend on them."""
    from runners.forecasting.forecast import TopologyStudy

    own, data = scenario.topology.mixing(scenario.seed), scenario.data.model_dump(mode="json") if scenario.data else {}
    names_nodes = data.get("silo") is not None or isinstance(data.get("path"), list)
    if message_bytes and not (names_nodes and scenario.network.fabric_file):
        return TopologyStudy(scenario, own, (), message_bytes, tolerance)
    task = scenario.definition(
        scenario.task_settings()._replace(names=own.names if scenario.topology.match_names else ())
    )
    if not message_bytes:
        if not task.model_bytes:
            raise InputError(f"{scenario.algorithm.name} gossips no model; give a size, as in --message-size 1MB")
        model = np.zeros(task.model_bytes // task.itemsize, f"f{task.itemsize}")
        message_bytes = scenario.full_size.magnifier(len(model)).size_of(model)
    return TopologyStudy(scenario, own, task.data_names, message_bytes, tolerance)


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
        if args.network.isidentifier() and args.network not in FABRIC_NAMES and not Path(args.network).exists():
            hint = suggest(args.network, [*PRESETS, *FABRIC_NAMES])
            raise InputError(f"--network: {args.network!r} is unknown; {hint}")
        yield f"network.fabric={_quoted(args.network)}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _parse_size(written: str) -> int:
    try:
        return math.ceil(SIZE.parse(written))
    except ValueError as error:
        raise InputError(f"--message-size: {error}") from None


if __name__ == "__main__":
    sys.exit(main())
